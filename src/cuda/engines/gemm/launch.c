#include "cuda/engines/gemm/launch.h"

#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/gemm/params.h"

enum {
    MOST_STEPS = 32,    /* rows for one thread, which share the cost of its inner Coords */
    BLOCKS_TO_FILL = 8, /* a multiprocessor */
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
    const int64_t wanted = (int64_t)chip_of(runner->plan->device)->multiprocessors * BLOCKS_TO_FILL;
    const int64_t steps = max64(
        1, min64(inner_tiles * ceil_div(rows, thread_rows) / wanted, min64(MOST_STEPS, lanes)));
    *tiling = (MoveTiling){(unsigned)lanes, (unsigned)(thread_rows * steps), (unsigned)inner_tiles};
    return (Grid){inner_tiles * ceil_div(rows, tiling->rows), MOVE_THREADS};
}

/* Whether the innermost digit goes through whole, aligned vectors of `length` at this coordinate.
 */
static bool has_vectors(const Move *move, int coord, int64_t length)
{
    const Side *inner = &move->inner;
    if (inner->count == 0 || inner->steps[0].at[coord] != 1)
        return false;
    i64 bits = inner->sizes[0] | move->outer.origin.at[coord];
    for (int i = 1; i < inner->count; i++)
        bits |= inner->steps[i].at[coord];
    for (int i = 0; i < move->outer.count; i++)
        bits |= move->outer.steps[i].at[coord];
    return bits % length == 0;
}

/* Makes the inner side count vectors of `length` elements, if the tensor has those. */
static bool use_vectors(Move *move, const void *tensor, int64_t length)
{
    Side *inner = &move->inner;
    if (!has_vectors(move, AT_TENSOR, length) || (uintptr_t)tensor % VECTOR_BYTES != 0)
        return false;
    i64 bits = 0;
    for (int a = 0; a < AXES; a++) {
        if (inner->steps[0].at[AT_AXIS + a] != 0)
            return false;
        bits |= move->padding_mode == PAD_ZEROS ? 0 : move->axes[a].tensor_step;
    }
    if (bits % length != 0)
        return false;
    inner->total /= (unsigned)length;
    inner->sizes[0] /= (unsigned)length;
    for (int coord = 0; coord < COORDS; coord++)
        inner->steps[0].at[coord] *= length;
    return true;
}

fal_status fal_gemm_launch_gather(const Runner *runner, const Move *move, const void *tensor,
                                  void *matrix)
{
    const GemmState *state = runner->plan->state;
    const int64_t length = VECTOR_BYTES / (int64_t)fal_type_size(runner->schedule->operand_type);
    GemmGatherParams params = {.move = *move, .tensor = tensor, .matrix = matrix};
    params.vectors = use_vectors(&params.move, tensor, length);
    params.runs = (unsigned)(round_up(move->inner.total, ROW_MULTIPLE) /
                             (params.vectors ? length : min64(length, GATHER_RUN)));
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
    };
    const EpilogueChain *chain = &params.epilogue.chain;
    const int64_t run = VECTOR_BYTES / staged_result_bytes(runner->schedule);
    params.runs = fal_type_size((fal_type)chain->result_type) == 2 && !chain->has_addend &&
                  !chain->activation && !runner->schedule->col2im && move->splits == 1 &&
                  has_vectors(move, AT_MATRIX, run) &&
                  use_vectors(&params.move, params.epilogue.out.data, run);
    const Grid grid =
        choose_tiling(runner, params.move.inner.total, move->outer.total, &params.tiling);
    return fal_kernel_launch(state->kernels[EPILOGUE], grid, (void *[]){&params},
                             runner->operands->stream);
}
