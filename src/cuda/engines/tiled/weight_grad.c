/* The host side of weight_grad.cu. */
#include "base/integers.h"
#include "cuda/engines/tiled/engine.h"
#include "cuda/engines/tiled/weight_grad_tiling.h"
#include "cuda/stages/sum_partials.h"

typedef struct {
    Launches launches;
    Problem arranged;
    TiledWeightGradParams params;
} State;

enum {
    UNROLLED_MMAS = 128, /* enough for a strip's reads to overlap its neighbour's MMAs */
};

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    const char *reason = fal_tiled_check_limits(problem);
    if (reason)
        return reason;
    if (fal_weight_elements(problem) > INT32_MAX / 2)
        return "there are 2^30 weights or more";
    return NULL;
}

CONFIG_NAMES("staged", "swap", "bundles", "channels_m", "block_n", "taps", "height_in_warp",
             "warps_m", "warps_n", "warps_k", "depth", "height", "width")

static void define_operand(const Problem *problem, Role role, SliceOperand operand, Source *source)
{
    const char *name = role == INPUT ? "TileA" : "TileB";
    fal_tile_lay_out(&operand.tile, problem, role);
    if (operand.form == FORM_CELLS)
        fal_tile_define(source, name, &operand.tile);
    else
        fal_lines_define(source, name, &operand.tile, &operand.lines);
}

static void write_source(const Problem *problem, const SliceConfig *config,
                         const SliceTiling *tiling, Source *source)
{
    const Slicing *slicing = &tiling->slicing;
    const int mmas =
        tiling->rows * slicing->fragments_m * slicing->warp_taps_h * slicing->fragments_n;
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"TAPS_D", problem->axes[DEPTH].taps},
        {"TAPS_H", problem->axes[HEIGHT].taps},
        {"TAPS_W", problem->axes[WIDTH].taps},
        {"A_CHANNELS", problem->in_channels},
        {"B_CHANNELS", problem->out_channels},
        {"A_FORM", tiling->a.form},
        {"B_FORM", tiling->b.form},
        {"MERGED", slicing->merged},
        {"BUNDLES", config->bundles},
        {"WARPS_M", config->warps_m},
        {"WARPS_N", config->warps_n},
        {"WARPS_K", config->warps_k},
        {"FRAGMENTS_M", slicing->fragments_m},
        {"FRAGMENTS_N", slicing->fragments_n},
        {"WARP_TAPS_H", slicing->warp_taps_h},
        {"TILE_D", config->extents[DEPTH]},
        {"TILE_H", config->extents[HEIGHT]},
        {"TILE_W", config->extents[WIDTH]},
        {"HALVED", tiling->halved},
        {"STRIPS_UNROLLED", min64(max64(UNROLLED_MMAS / mmas, 1), 4)},
        {"A_BYTES", tiling->a.bytes},
        {"STAGE_BYTES", tiling->a.bytes + tiling->b.bytes},
        {"STAGES", tiling->stages},
        {"RESIDENT", tiling->resident},
    };
    *source = (Source){.name = "tiled_weight_grad", .shared_bytes = tiling->shared_bytes};
    fal_source_define_all(source, constants, COUNT_OF(constants));
    define_operand(problem, INPUT, tiling->a, source);
    define_operand(problem, OUTPUT, tiling->b, source);
}

/* Where the kernel leaves each weight's partials: see TiledWeightGradParams. */
static Partials locate_partials(const Problem *problem, bool swap, size_t workspace)
{
    static const int swapped[DIMS] = {DIM_IN, DIM_OUT, DIM_WIDTH, DIM_HEIGHT, DIM_DEPTH};
    const int64_t splits = (int64_t)(workspace / sizeof(float)) / fal_weight_elements(problem);
    Partials partials = fal_dense_partials(problem, splits, swap ? swapped : CHANNELS_INNER);
    for (int i = 0; swap && i < AXES; i++)
        fal_flip_partials(&partials, problem, i);
    return partials;
}

static TiledWeightGradParams make_params(const Problem *oriented, const SliceTiling *tiling,
                                         const Partials *partials)
{
    const Operands none = {0};
    TiledWeightGradParams params = {
        .a = fal_tile_tensor(oriented, &none, INPUT),
        .b = fal_tile_tensor(oriented, &none, OUTPUT),
        .step = {(unsigned)partials->splits},
        .tile_count = (int)tiling->tile_count,
        .run_tiles = (int)tiling->run_tiles,
        .slices = (int)tiling->slicing.count,
        .splits = (int)partials->splits,
        .split_stride = (int)partials->split_stride,
    };
    for (int i = WIDTH; i >= DEPTH; i--) {
        params.before[i] = oriented->axes[i].before;
        params.tiles[1 + i] = (unsigned)tiling->tiles[i];
        params.step[1 + i] = params.step[0] % params.tiles[1 + i];
        params.step[0] /= params.tiles[1 + i];
    }
    return params;
}

static fal_status prepare(const Prepared *plan)
{
    const SliceConfig config = {.config = plan->candidate->config};
    State *state = plan->state;
    state->arranged = fal_tiled_arrange(plan->problem);
    const Problem oriented = config.swap ? fal_tiled_swap(&state->arranged) : state->arranged;
    SliceTiling tiling;
    fal_tiled_slice(&oriented, &config, &tiling);
    fal_tiled_slice_tile(&oriented, chip_of(plan->device), &config, &tiling);
    state->launches.partials =
        locate_partials(&state->arranged, config.swap, plan->candidate->workspace);
    state->params = make_params(&oriented, &tiling, &state->launches.partials);
    state->launches.grid =
        (Grid){tiling.slicing.count * state->launches.partials.splits, tiling.slicing.warps * WARP};

    Source source;
    write_source(&oriented, &config, &tiling, &source);
    return fal_acquire_with_sum(plan, &source);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const SliceConfig config = {.config = plan->candidate->config};
    TiledWeightGradParams params = state->params;
    params.a.data = operands->data[config.swap ? OUTPUT : INPUT];
    params.b.data = operands->data[config.swap ? INPUT : OUTPUT];
    params.partials = operands->workspace;
    return fal_launch_with_sum(plan, &state->arranged, (void *[]){&params}, operands);
}

const Implementation fal_tiled_weight_grad = {
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = fal_tiled_weight_grad_propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .run = run,
};
