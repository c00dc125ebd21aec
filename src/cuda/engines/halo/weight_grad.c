/* The host side of weight_grad.cu. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/engines/halo/params.h"
#include "cuda/engines/halo/passes.h"
#include "cuda/engines/halo/weight_grad_tiling.h"
#include "cuda/stages/sum_partials.h"

typedef struct {
    Launches launches;
    TmaOperand operands[2]; /* A and B */
    HaloWeightGradParams params;
} State;

static const char *check_limits(const Problem *problem, const Device *device)
{
    const char *reason = fal_halo_check_limits(problem);
    if (reason)
        return reason;
    WeightGradTiling tiling;
    if (!fal_halo_weight_grad_tile(problem, chip_of(device), &fal_halo_smallest_weight_grad,
                                   &tiling))
        return "a tile with its border, or its accumulators, do not fit in a block";
    return NULL;
}

CONFIG_NAMES("staged", "a_block", "b_block", "planes", "rows", "columns")

static void write_source(const Problem *problem, const WeightGradConfig *config,
                         const WeightGradTiling *tiling, Source *source)
{
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"TAPS_D", problem->axes[DEPTH].taps},
        {"TAPS_H", problem->axes[HEIGHT].taps},
        {"TAPS_W", problem->axes[WIDTH].taps},
        {"DILATION_H", problem->axes[HEIGHT].dilation},
        {"DILATION_W", problem->axes[WIDTH].dilation},
        {"A_ORDER", tiling->a.box.order},
        {"B_ORDER", tiling->b.box.order},
        {"A_BLOCK", config->a_block},
        {"B_BLOCK", config->b_block},
        {"PLANES", config->planes},
        {"TILE_H", config->rows},
        {"TILE_W", config->columns},
        {"RUNS", tiling->runs},
        {"A_COLUMNS", tiling->a.box.columns},
        {"A_LEAD", tiling->a_lead},
        {"B_ROWS", tiling->b.box.rows},
        {"CONSUMERS", tiling->consumers},
        {"CONSUMER_REGISTERS", tiling->registers.consumer},
        {"PRODUCER_REGISTERS", tiling->registers.producer},
        {"BATCH", tiling->batch},
        {"A_PLANE_BYTES", tiling->a_plane_bytes},
        {"STAGE_BYTES", tiling->stage_bytes},
        {"STAGES", tiling->stages},
    };
    *source =
        (Source){.name = "halo_weight_grad", .shared_bytes = tiling->shared_bytes, .awaits = true};
    fal_source_define_all(source, constants, COUNT_OF(constants));
    fal_source_define_wgmma(source, tiling->n);
}

/* The layout of the partials: see HaloWeightGradParams. */
static Partials locate_partials(const Problem *problem, const WeightGradTiling *tiling,
                                size_t workspace)
{
    static const int order[DIMS] = {DIM_OUT, DIM_HEIGHT, DIM_IN, DIM_WIDTH, DIM_DEPTH};
    Problem padded = *problem;
    padded.in_channels = tiling->a.blocks * tiling->a.box.channels;
    padded.out_channels = tiling->b.blocks * tiling->b.box.channels;
    const int64_t splits = (int64_t)(workspace / sizeof(float)) / tiling->split_size;
    Partials partials = fal_dense_partials(&padded, splits, order);
    fal_flip_partials(&partials, problem, HEIGHT);
    return partials;
}

static fal_status prepare(const Prepared *plan)
{
    const Problem *problem = plan->problem;
    const WeightGradConfig config = {.config = plan->candidate->config};
    WeightGradTiling tiling;
    fal_halo_weight_grad_tile(problem, chip_of(plan->device), &config, &tiling);
    const Partials partials = locate_partials(problem, &tiling, plan->candidate->workspace);

    HaloWeightGradParams params = {
        .split_stride = partials.split_stride,
        .a_blocks = (int)tiling.a.blocks,
        .b_blocks = (int)tiling.b.blocks,
        .splits = (int)partials.splits,
        .depth_dilation = (int)problem->axes[DEPTH].dilation,
        .tile_count = (int)tiling.tile_count,
    };
    for (int i = 0; i < AXES; i++) {
        params.start[i] = (int)tiling.start[i];
        params.tiles[i] = (int)tiling.tiles[i];
    }
    State *state = plan->state;
    *state = (State){
        .launches.grid = {tiling.work_tiles * partials.splits, (tiling.consumers + 1) * WARPGROUP},
        .operands = {fal_box_operand(problem, INPUT, &tiling.a.box),
                     fal_box_operand(problem, OUTPUT, &tiling.b.box)},
        .params = params,
        .launches.partials = partials,
    };

    Source source;
    write_source(problem, &config, &tiling, &source);
    return fal_acquire_with_sum(plan, &source);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    HaloWeightGradParams params = state->params;
    params.partials = operands->workspace;
    CUtensorMap maps[2];
    for (int i = 0; i < COUNT_OF(maps); i++)
        TRY(fal_tensor_map(plan->problem, operands, &state->operands[i], &maps[i]));
    return fal_launch_with_sum(plan, plan->problem, (void *[]){&params, &maps[0], &maps[1]},
                               operands);
}

const Implementation fal_halo_weight_grad = {
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = fal_halo_weight_grad_propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .run = run,
};
