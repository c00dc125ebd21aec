/* The host side of forward.cu, and of pack.cu. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/implicit/forward_tiling.h"
#include "cuda/engines/implicit/passes.h"
#include "cuda/stages/pack.h"

typedef struct {
    Launches launches;
    ImplicitForwardParams params;
    ImplicitPackLayout layout;
    TmaOperand source;
    Tiles weights;
} State;

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    ImplicitPass pass;
    const char *reason = fal_implicit_pass(problem, false, &pass);
    return reason && fal_implicit_pass(problem, true, &pass) ? reason : NULL;
}

CONFIG_NAMES_WITH_MOMENTS("staged", "block_n", "block_k", "consumers", "subtiles", "pingpong",
                          "slide", "resident", "multicast", "split_k")

static Source main_source(const ImplicitPass *pass, const ImplicitConfig *config,
                          const ImplicitTiling *tiling)
{
    const Problem *problem = pass->problem;
    const Axis *width = &problem->axes[WIDTH];
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"BACKWARD", pass->backward},
        {"HAS_SCRATCH", has_scratch(pass)},
        {"OUTPUT_FIRST", pass->output_first},
        {"OUTPUT_VECTOR", pass->output_vector},
        {"ADDEND_LAST", problem->layouts[ADDEND].strides[CHANNEL] == 1},
        {"BLOCK_N", config->block_n},
        {"SUBTILES", tiling->subtiles},
        {"PHASES_IN_N", pass->phases_in_n},
        {"MULTICAST", config->multicast},
        {"SPLIT_K", config->split_k},
        {"TRIMS", pass->axes[DEPTH].taps * pass->axes[HEIGHT].taps > 1},
        {"INPUT_FIRST", pass->input_first},
        {"AXES", pass->input_first ? 1 : fal_im2col_axes(pass->axes)},
        {"BLOCK_K", config->block_k},
        {"CONSUMERS", config->consumers},
        {"PINGPONG", config->pingpong},
        {"RESIDENT", config->resident},
        {"SLIDE", pass->slide},
        {"SLIDE_DILATION", config->slide ? width->dilation : 1},
        {"SLIDE_START", modulo(-width->before, pass->phases_in_n)},
        {"GROUP", tiling->group},
        {"WEIGHT_LINE", weight_line(config)},
        {"INPUT_BYTES", tiling->input_bytes},
        {"INPUT_PITCH", tiling->input_pitch},
        {"STAGES", tiling->stages},
        {"INPUTS", tiling->inputs},
        {"INPUTS_AT", tiling->inputs_at},
        {"WEIGHTS_AT", tiling->weights_at},
        {"BARRIERS_AT", tiling->barriers_at},
        {"CONSUMER_REGISTERS", tiling->registers.consumer},
        {"PRODUCER_REGISTERS", tiling->registers.producer},
    };
    Source source = {
        .name = "implicit_forward", .shared_bytes = tiling->shared_bytes, .awaits = true};
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_source_define_epilogue(&source, problem);
    fal_source_define_cluster(&source, tiling->cluster * config->split_k);
    fal_source_define_wgmma(&source, config->block_n);
    return source;
}

static ImplicitForwardParams params_of(const ImplicitPass *pass, const ImplicitTiling *tiling)
{
    const int64_t wave = ceil_div(tiling->clusters, tiling->n_blocks);
    ImplicitForwardParams params = {
        .pitch = fal_divisor(tiling->pitch),
        .pixels = (int)(tiling->pitch * pass->problem->batch),
        .channels = (int)pass->result_channels,
        .k_blocks = (int)tiling->k_blocks,
        .n_blocks = fal_divisor(tiling->n_blocks),
        .tile_phases = fal_divisor(pass->tile_phases),
        .wave = fal_divisor(wave),
        .skew = (int)modulo(1 - wave, pass->tile_phases),
        .work_tiles = (int)tiling->work_tiles,
    };
    for (int i = 0; i < AXES; i++)
        params.axes[i] = fal_implicit_axis(pass, i);
    return params;
}

static void describe_packing(const ImplicitPass *pass, State *state)
{
    const Problem *problem = pass->problem;
    fal_pack_describe(&state->launches, problem, pass->k_major,
                      (int64_t)(pass->packed / MAX_ALIGNMENT), &state->layout);
    state->layout = (ImplicitPackLayout){
        .quads = fal_divisor(round_up(inner_channels(pass), PACKED_LINE) / vector_of(problem) / 4),
        .neighbours = fal_divisor(
            state->launches.pack.weight.strides[0] == 1 ? gcd64(outer_channels(pass), 8) : 1),
    };
    for (int i = 0; i < AXES; i++)
        state->layout.taps[i] = fal_divisor(problem->axes[i].taps);
}

static void describe_loads(const ImplicitPass *pass, const ImplicitConfig *config,
                           const ImplicitTiling *tiling, State *state)
{
    const Axis *axes = pass->axes;
    const int64_t *strides = pass->problem->layouts[pass->source].strides;
    state->source.role = pass->source;
    if (pass->input_first)
        state->source.tiles = (Tiles){
            .rank = 3,
            .sizes = {axes[DEPTH].input * axes[HEIGHT].input * axes[WIDTH].input,
                      pass->source_channels, pass->problem->batch},
            .strides = {1, strides[CHANNEL], strides[BATCH]},
            .box = {WGMMA_M, config->block_k, 1},
            .swizzled = true,
        };
    else
        state->source.im2col =
            (Im2col){{axes[DEPTH], axes[HEIGHT], axes[WIDTH]}, config->block_k, tiling->input_rows};
    state->weights = fal_implicit_weights(pass);
    state->weights.box[0] = transposes_weights(pass) ? weight_line(config) : config->block_k;
    state->weights.box[1] = transposes_weights(pass) ? config->block_k : config->block_n;
    state->weights.box[2] = 1;
}

static fal_status prepare(const Prepared *plan)
{
    const ImplicitConfig config = {.config = plan->candidate->config};
    ImplicitPass pass;
    ImplicitTiling tiling;
    fal_implicit_pass(plan->problem, config.slide, &pass);
    fal_implicit_tile(&pass, chip_of(plan->device), &config, &tiling);

    State *state = plan->state;
    state->params = params_of(&pass, &tiling);
    describe_packing(&pass, state);
    describe_loads(&pass, &config, &tiling, state);
    state->launches.grid = (Grid){tiling.clusters * tiling.cluster * config.split_k,
                                  (config.consumers + 1) * WARPGROUP};

    TRY(fal_moments_prepare(plan, moments_walk(&config, &tiling), &state->params.moments));
    Source sources[] = {
        [MAIN_KERNEL] = main_source(&pass, &config, &tiling),
        [PACK_KERNEL] = fal_pack_source("implicit_pack", plan->problem),
    };
    return fal_kernels_acquire(plan->device, pass.packed ? 2 : 1, sources, state->launches.kernels);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    ImplicitForwardParams params = state->params;
    params.epilogue = fal_epilogue_params(plan->problem, operands);
    params.moments.data = operands->workspace;
    CUtensorMap source;
    CUtensorMap weights;
    TRY(fal_tensor_map(plan->problem, operands, &state->source, &source));
    TRY(fal_tiles_map(&state->weights,
                      plan->candidate->packed ? operands->packed : operands->data[WEIGHT],
                      &weights));
    TRY(launch_main(plan, (void *[]){&params, &source, &weights}, operands->stream));
    return fal_moments_finish(plan, &params.moments, operands);
}

const Implementation fal_implicit_forward = {
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = fal_implicit_forward_propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .pack = fal_pack,
    .run = run,
};
