#include "cpu/stages/epilogue.h"

/* The vectors here are doubles in plain C, whatever the tensors' type and the processor. */
#define SIMD_DOUBLE

#include "base/integers.h"
#include "cpu/stages/vector_epilogue.h"

enum { PIECE = 128 }; /* elements that are converted together, on the stack */

/* Fills up the last vector with zeros. False if the problem has no such tensor. */
static bool load_operand(const Problem *problem, const Operands *operands, Role role,
                         const Line *line, double values[PIECE])
{
    if (!problem->layouts[role].type)
        return false;
    const Strip strip = line_strip(problem, operands, role, line);
    vec_store(values + (int64_t)(strip.count - 1) / LANES * LANES, vec_zero());
    fal_load_doubles(&strip, values);
    return true;
}

typedef struct {
    double bias[PIECE], addend[PIECE], scale[PIECE], activation_weight[PIECE], result[PIECE];
} Piece;

INLINE void apply_at(const Epilogue *epilogue, Vector acc, Piece *piece, int i)
{
    const EpilogueInputs inputs = {
        .bias = epilogue->has_bias ? vec_load(piece->bias + i) : vec_zero(),
        .addend = epilogue->has_addend ? vec_load(piece->addend + i) : vec_zero(),
        .scale = epilogue->has_scale ? vec_load(piece->scale + i) : vec_zero(),
        .activation_weight =
            has_activation_weight(epilogue) ? vec_load(piece->activation_weight + i) : vec_zero(),
    };
    vec_store(piece->result + i, vec_epilogue(epilogue, acc, &inputs));
}

INLINE void apply(const Epilogue epilogue, const double *sums, Piece *piece, int count)
{
    int i = 0;
    for (; i + LANES <= count; i += LANES)
        apply_at(&epilogue, vec_load(sums + i), piece, i);
    if (i < count)
        apply_at(&epilogue, vec_load_part(sums + i, count - i), piece, i);
}

static void write_piece(const Problem *problem, const Operands *operands, const Line *line,
                        const double *sums)
{
    Epilogue epilogue = make_epilogue(operands, problem->activation);
    Piece piece;
    epilogue.has_bias = load_operand(problem, operands, BIAS, line, piece.bias);
    epilogue.has_addend = load_operand(problem, operands, ADDEND, line, piece.addend);
    epilogue.has_scale = load_operand(problem, operands, SCALE, line, piece.scale);
    load_operand(problem, operands, ACTIVATION_WEIGHT, line, piece.activation_weight);
    if (is_scaling(&epilogue))
        apply((Epilogue){.alpha = epilogue.alpha}, sums, &piece, line->count);
    else
        apply(epilogue, sums, &piece, line->count);
    const Strip result = line_strip(problem, operands, result_role(problem), line);
    fal_store_doubles(&result, piece.result);
}

void fal_write_result(const Problem *problem, const Operands *operands, const Line *line,
                      const double *sums)
{
    Line piece = *line;
    for (int done = 0; done < line->count; done += piece.count) {
        piece.index[line->dim] = line->index[line->dim] + done * line->step;
        piece.count = (int)min64(PIECE, line->count - done);
        write_piece(problem, operands, &piece, sums + done);
    }
}
