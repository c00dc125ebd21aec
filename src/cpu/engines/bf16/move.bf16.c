/* Packing and storing. What is transposed passes through squares of 32 by 32 values. */
#include "cpu/engines/bf16/kernels.h"

#include "cpu/simd/pairs.h"
#include "cpu/stages/vector_epilogue.h"

INLINE int part(int64_t left)
{
    return (int)min64(left, SLAB);
}

/* `rows` neighbours from each of `columns` places become rows of `width` values, ending in zeros.
 */
INLINE void transpose(const uint16_t *from, int64_t stride, int rows, int columns, uint16_t *to,
                      int64_t pitch, int width)
{
    for (int half = 0; half * LANES < rows; half++) {
        const int count = (int)min64(LANES, rows - half * LANES);
        const uint16_t *column = from + (int64_t)half * LANES;
        Vector square[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++, column += 2 * stride) {
            const Pairs first = 2 * i < columns ? pairs_load_half(column, count) : (Pairs){0};
            const Pairs second =
                2 * i + 1 < columns ? pairs_load_half(column + stride, count) : (Pairs){0};
            square[i] = (Vector)pairs_zip(first, second, 0);
        }
        vec_transpose(square);
        UNROLL
        for (int i = 0; i < LANES; i++, to += pitch)
            if (i < count)
                pairs_store(to, (Pairs)square[i], width);
    }
}

static void transpose_square(const uint16_t *from, int64_t stride, int rows, int columns,
                             uint16_t *to, int64_t pitch, int width)
{
    if (rows == SLAB && columns == SLAB)
        transpose(from, stride, SLAB, SLAB, to, pitch, SLAB);
    else if (columns == SLAB)
        transpose(from, stride, rows, SLAB, to, pitch, SLAB);
    else
        transpose(from, stride, rows, columns, to, pitch, width);
}

static void copy_transposed(const Copy copy)
{
    for (int64_t column = 0; column < copy.columns; column += SLAB) {
        const int columns = part(copy.columns - column);
        for (int64_t row = 0; row < copy.rows; row += SLAB)
            transpose_square(copy.from + row + column * copy.column_stride, copy.column_stride,
                             part(copy.rows - row), columns,
                             copy.to + row * copy.pitch + column / SLAB * copy.slab_pitch,
                             copy.pitch, copy.padded ? SLAB : columns);
    }
}

typedef enum { ZEROS, DENSE, STRIDED } Reading;

INLINE Pairs read_slab(const Copy *copy, Reading reading, int64_t offset, int count)
{
    if (reading == DENSE)
        return pairs_load(copy->from + offset, count);
    Pairs values = {0};
    for (int i = 0; i < count && reading == STRIDED; i++)
        values[i] = copy->from[offset + i * copy->column_stride];
    return values;
}

INLINE void copy_rows(const Copy copy, Reading reading)
{
    const int64_t whole = copy.columns / SLAB;
    const int rest = (int)(copy.columns % SLAB);
    const int width = copy.padded ? SLAB : rest;
    const int64_t advance = reading == STRIDED ? SLAB * copy.column_stride : SLAB;
    for (int64_t row = 0; row < copy.rows; row++) {
        int64_t offset = row * copy.row_stride;
        uint16_t *to = copy.to + row * copy.pitch;
        for (int64_t slab = 0; slab < whole; slab++, offset += advance, to += copy.slab_pitch)
            pairs_store(to, read_slab(&copy, reading, offset, SLAB), SLAB);
        if (rest > 0)
            pairs_store(to, read_slab(&copy, reading, offset, rest), width);
    }
}

static void copy_any(const Copy *given)
{
    Copy copy = *given;
    const bool dense = copy.column_stride == 1 || copy.columns == 1;
    if (dense && !copy.padded && copy.row_stride == copy.columns && copy.pitch == copy.columns &&
        copy.slab_pitch == SLAB) {
        copy.columns *= copy.rows;
        copy.rows = 1;
    }
    if (!copy.from)
        copy_rows(copy, ZEROS);
    else if (dense)
        copy_rows(copy, DENSE);
    else if (copy.row_stride == 1)
        copy_transposed(copy);
    else
        copy_rows(copy, STRIDED);
}

static void zip_rows(const Zip *given)
{
    const Zip zip = *given;
    for (int64_t row = 0; row < 2 * zip.pairs; row += 2) {
        const uint16_t *from = zip.from + row * zip.pitch;
        const Pairs first = row < zip.rows ? pairs_load(from, PANEL) : (Pairs){0};
        const Pairs second = row + 1 < zip.rows ? pairs_load(from + zip.pitch, PANEL) : (Pairs){0};
        pairs_store(zip.to + row * TILE, pairs_zip(first, second, 0), PAIRED);
        pairs_store(zip.to + row * TILE + zip.half, pairs_zip(first, second, 1), PAIRED);
    }
}

/* Doubling drops the sign, and subtracting one makes a zero the largest. */
static Magnitudes measure(const uint16_t *values, int64_t slabs)
{
    Pairs below = ~(Pairs){0};
    Pairs doubled = {0};
    for (int64_t slab = 0; slab < slabs; slab++) {
        Pairs sizes = pairs_load(values + slab * SLAB, SLAB);
        sizes += sizes;
        below = pairs_least(below, sizes - 1);
        doubled = pairs_most(doubled, sizes);
    }
    uint16_t least = 2 * 0x7f80 - 1; /* an infinity */
    uint16_t most = 0;
    for (int i = 0; i < PAIRED; i++) {
        least = below[i] < least ? below[i] : least;
        most = doubled[i] > most ? doubled[i] : most;
    }
    return (Magnitudes){(least + 1) / 2, most / 2};
}

/* ---- Storing --------------------------------------------------------------------------------- */

typedef struct {
    Epilogue epilogue;
    EpilogueInputs inputs[2];
} PanelEpilogue;

INLINE PanelEpilogue load_epilogue(const Rect *rect, const Operands *operands, int64_t first,
                                   bool has_bias)
{
    const Access *bias = &rect->tensors[MOVED_BIAS];
    PanelEpilogue panel = {.epilogue = {.alpha = (float)operands->alpha, .has_bias = has_bias}};
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int64_t at = first + (int64_t)half * LANES;
        if (has_bias && at < rect->length)
            panel.inputs[half].bias = vec_load_as(bias->type, bias->data, bias->offset + at,
                                                  (int)min64(LANES, rect->length - at));
    }
    return panel;
}

INLINE void store_lines(const PanelEpilogue *panel, const float *from, int64_t pitch, int64_t lines,
                        uint16_t *to, int64_t across, int count)
{
    for (int64_t line = 0; line < lines; line++, from += pitch, to += across) {
        const Vector second = count > LANES ? vec_load(from + LANES) : vec_zero();
        const Pairs rounded =
            pairs_round(vec_epilogue(&panel->epilogue, vec_load(from), &panel->inputs[0]),
                        vec_epilogue(&panel->epilogue, second, &panel->inputs[1]));
        pairs_store(to, rounded, count);
    }
}

INLINE void store_as(const Rect rect, const Operands *operands, bool has_bias)
{
    const Access result = rect.tensors[MOVED];
    _Alignas(Vector) uint16_t square[SLAB * PANEL];
    for (int64_t line = 0; line < rect.lines; line += SLAB) {
        const int lines = part(rect.lines - line);
        for (int64_t first = 0; first < rect.length; first += PANEL) {
            const PanelEpilogue panel = load_epilogue(&rect, operands, first, has_bias);
            const int count = part(rect.length - first);
            const float *from = (const float *)rect.tile + line * rect.pitch + first;
            uint16_t *to = (uint16_t *)result.data + result.offset + line * result.across +
                           first * result.along;
            store_lines(&panel, from, rect.pitch, lines, rect.transposed ? square : to,
                        rect.transposed ? PANEL : result.across, count);
            if (rect.transposed)
                transpose_square(square, PANEL, count, lines, to, result.along, lines);
        }
    }
}

static void store(const Rect *rect, const Operands *operands)
{
    if (rect->tensors[MOVED_BIAS].type)
        store_as(*rect, operands, true);
    else
        store_as(*rect, operands, false);
}

const MoveKernels BF16_NAME(fal_bf16_move) = {copy_any, zip_rows, measure, store};
