#include "cuda/engines/gemm/launch.h"

#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/gemm/params.h"

enum {
    MOST_STEPS = 32,    /* rows for one thread, which share the cost of its inner Coords */
    FEW_STEPS = 8,      /* below which those take longer than its copies */
    BLOCKS_TO_FILL = 8, /* a multiprocessor */
    FEWEST_BLOCKS = 2,  /* that keep one busy */
    IDLE_SHARE = 8,     /* one in this many lanes may be past the end of a row */
};

/* Whether positions, and the reflections of them, may need more than 32 bits. */
static bool is_wide(const Problem *problem)
{
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        if (axis->before + axis->input + axis->output * axis->stride + axis_reach(axis) > 1 << 29)
            return true;
    }
    return false;
}

static int64_t staged_result_bytes(const Schedule *schedule)
{
    return (int64_t)fal_type_size(schedule->storage[result_role(&schedule->problem)].type);
}

fal_status fal_gemm_acquire_kernels(const Prepared *plan)
{
    const Problem *problem = plan->problem;
    GemmState *state = plan->state;
    const Schedule *schedule = &state->schedule;
    Source sources[KERNELS] = {[GATHER].name = "gemm_gather", [EPILOGUE].name = "gemm_epilogue"};
    /* Gathering only copies, so both 16-bit types share a kernel. */
    fal_source_define(&sources[GATHER], "TYPE",
                      problem->type == FAL_BFLOAT16 ? FAL_FLOAT16 : problem->type);
    fal_source_define(&sources[GATHER], "WIDE", is_wide(problem));
    fal_source_define(&sources[GATHER], "ZEROS", problem->padding_mode == FAL_PAD_ZEROS);
    fal_source_define(&sources[EPILOGUE], "TYPE", problem->type);
    fal_source_define(&sources[EPILOGUE], "WIDE", schedule->col2im && is_wide(problem));
    fal_source_define(&sources[EPILOGUE], "COL2IM", schedule->col2im);
    fal_source_define(&sources[EPILOGUE], "ROUNDED", staged_result_bytes(schedule) == 2);

    bool needed[KERNELS] = {false};
    for (Role role = 0; role <= OUTPUT; role++)
        needed[role == result_role(&schedule->problem) ? EPILOGUE : GATHER] |=
            schedule->storage[role].staged;
    const int first = needed[GATHER] ? GATHER : EPILOGUE;
    return fal_kernels_acquire(plan->device, needed[GATHER] + needed[EPILOGUE], sources + first,
                               state->kernels + first);
}

static Grid choose_tiling(const Runner *runner, int64_t runs, int64_t rows, MoveTiling *tiling)
{
    int64_t lanes = MOVE_THREADS;
    while (lanes / 2 >= runs || (lanes > WARP && round_up(runs, lanes) - runs > runs / IDLE_SHARE))
        lanes /= 2;
    const int64_t thread_rows = MOVE_THREADS / lanes;
    const int64_t inner_tiles = ceil_div(runs, lanes);
    const int64_t rounds =
        inner_tiles * ceil_div(rows, thread_rows) / chip_of(runner->plan->device)->multiprocessors;
    const int64_t wanted = max64(rounds / BLOCKS_TO_FILL, min64(rounds / FEWEST_BLOCKS, FEW_STEPS));
    const int64_t steps = max64(1, min64(wanted, min64(MOST_STEPS, lanes)));
    *tiling = (MoveTiling){(unsigned)lanes, (unsigned)(thread_rows * steps), (unsigned)inner_tiles};
    return (Grid){inner_tiles * ceil_div(rows, tiling->rows), MOVE_THREADS};
}

/* The longest vectors, of up to `most` elements, that are whole and aligned at this coordinate
 * while the innermost digit goes through them. */
static int64_t vector_at(const Move *move, int coord, int64_t most)
{
    const Side *inner = &move->inner;
    if (inner->count == 0 || inner->steps[0].at[coord] != 1)
        return 1;
    i64 bits = most | inner->sizes[0] | move->outer.origin.at[coord];
    for (int i = 1; i < inner->count; i++)
        bits |= inner->steps[i].at[coord];
    for (int i = 0; i < move->outer.count; i++)
        bits |= move->outer.steps[i].at[coord];
    return bits & -bits;
}

/* The same for the tensor, in which a vector must also be all padding or none. */
static int64_t tensor_vector(const Move *move, int64_t most)
{
    i64 bits = vector_at(move, AT_TENSOR, most);
    for (int a = 0; a < AXES; a++) {
        bits |= move->inner.steps[0].at[AT_AXIS + a] != 0;
        bits |= move->padding_mode == PAD_ZEROS ? 0 : move->axes[a].tensor_step;
    }
    return bits & -bits;
}

/* The results that the epilogue stores at once, or 0 if it takes its general way. */
static int64_t epilogue_run(const Schedule *schedule, const Move *move)
{
    const Problem *problem = &schedule->problem;
    const Role role = result_role(problem);
    if (fal_type_size(problem->layouts[role].type) != 2 || problem->layouts[ADDEND].type ||
        problem->activation || schedule->col2im || move->splits > 1)
        return 0;
    const int64_t most =
        min64(problem->layouts[role].alignment / 2, VECTOR_BYTES / staged_result_bytes(schedule));
    return tensor_vector(move, vector_at(move, AT_MATRIX, most));
}

/* Makes the inner side count vectors of `length` elements. */
static void count_vectors(Side *inner, int64_t length)
{
    inner->total /= (unsigned)length;
    inner->sizes[0] /= (unsigned)length;
    for (int coord = 0; coord < COORDS; coord++)
        inner->steps[0].at[coord] *= length;
}

fal_status fal_gemm_launch_gather(const Runner *runner, const Move *move, const void *tensor,
                                  void *matrix)
{
    const GemmState *state = runner->plan->state;
    const int64_t element = (int64_t)fal_type_size(runner->schedule->operand_type);
    const int64_t alignment = gcd64((int64_t)((uintptr_t)tensor % VECTOR_BYTES), VECTOR_BYTES);
    const int64_t length = tensor_vector(move, alignment / element);
    GemmGatherParams params = {
        .move = *move, .tensor = tensor, .matrix = matrix, .unit_bytes = (int)(length * element)};
    count_vectors(&params.move.inner, length);
    params.runs = (unsigned)(round_up(move->inner.total, ROW_MULTIPLE) /
                             min64(VECTOR_BYTES / element, GATHER_RUN * length));
    const Grid grid = choose_tiling(runner, params.runs, move->outer.total, &params.tiling);
    return fal_kernel_launch(state->kernels[GATHER], grid, (void *[]){&params},
                             runner->operands->stream);
}

fal_status fal_gemm_launch_epilogue(const Runner *runner, const Move *move, const void *matrix)
{
    const GemmState *state = runner->plan->state;
    GemmEpilogueParams params = {
        .move = *move,
        .epilogue = fal_epilogue_params(runner->plan->problem, runner->operands),
        .matrix = matrix,
        .run = (int)epilogue_run(runner->schedule, move),
    };
    count_vectors(&params.move.inner, max64(params.run, 1));
    const Grid grid =
        choose_tiling(runner, params.move.inner.total, move->outer.total, &params.tiling);
    return fal_kernel_launch(state->kernels[EPILOGUE], grid, (void *[]){&params},
                             runner->operands->stream);
}
