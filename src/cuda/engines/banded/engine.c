/* Depthwise layers with large filters, as MMAs with banded (Toeplitz) matrices: the host side of
 * forward.cu and weight_grad.cu. */
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/banded/params.h"
#include "cuda/engines/banded/tiling.h"
#include "cuda/stages/sum_partials.h"

enum { MAX_SIZE = 1 << 29 }; /* coordinates have 32 bits, and tiles overhang */

/* Beyond these, no tile fits. */
static const int64_t MAX_REACH[AXES] = {16, 128, 512};

typedef struct {
    Launches launches;
    Problem problem; /* arranged */
    BandedPass pass;
    BandedParams params;
} State;

static const char *check_limits(const Problem *given, const Device *device)
{
    const Problem arranged = fal_banded_arrange(given);
    const Problem *problem = &arranged;
    if (problem->in_channels != 1 || problem->out_channels != 1)
        return "it needs one input and one output channel in each group";
    if (max64(problem->batch, problem->groups) > MAX_SIZE)
        return "there are more than 2^29 samples or channels";
    if (problem->axes[DEPTH].dilation > 1)
        return "it has no dilation along the depth";
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        if (axis_reach(axis) > MAX_REACH[i])
            return "the filter reaches too far";
        if (max64(max64(axis->input, axis->output), axis->before) > MAX_SIZE)
            return "an axis has more than 2^29 positions";
    }
    const BandedPass pass = fal_banded_pass(problem);
    if (!fal_banded_search(&pass, chip_of(device), NULL))
        return "a tile with its border does not fit in a block, or spans 2^31 bytes";
    return NULL;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Problem arranged = fal_banded_arrange(problem);
    const BandedPass pass = fal_banded_pass(&arranged);
    fal_banded_search(&pass, chip_of(device), shortlist);
}

CONFIG_NAMES("channels", "warps", "strips_w", "strip_h", "height_parts")

static void write_source(const Problem *problem, const BandedPass *pass, const BandedConfig *config,
                         const BandedTiling *tiling, Source *source)
{
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"FILTER_H", pass->axes[HEIGHT].taps},
        {"TAPS_D", tiling->taps[DEPTH]},
        {"TAPS_H", tiling->taps[HEIGHT]},
        {"TAPS_W", tiling->taps[WIDTH]},
        {"DILATION_H", pass->axes[HEIGHT].dilation},
        {"DILATION_W", pass->axes[WIDTH].dilation},
        {"LEAD", tiling->lead},
        {"SPAN", tiling->span},
        {"CHANNELS", config->channels},
        {"WARPS", config->warps},
        {"RESIDENT", tiling->resident},
        {"STRIPS_W", config->strips_w},
        {"STRIP_H", config->strip_h},
        {"FLAT", pass->flat},
        {"TILE_H", tiling->output.height},
        {"TILE_W", tiling->output.width},
        {"INPUT_ORDER", pass->input.order},
        {"INPUT_VECTOR", tiling->input.vector},
        {"INPUT_PITCH", tiling->input.pitch},
        {"OUTPUT_ORDER", pass->output.order},
        {"OUTPUT_VECTOR", tiling->output.vector},
        {"OUTPUT_PITCH", tiling->output.pitch},
        {"OUTPUT_AT", tiling->input.bytes},
        {"BANDS_AT", tiling->input.bytes + tiling->output.bytes},
    };
    *source = (Source){.name = pass->weight_grad ? "banded_weight_grad" : "banded_forward",
                       .shared_bytes = tiling->shared_bytes};
    fal_source_define_all(source, constants, COUNT_OF(constants));
    if (!pass->weight_grad)
        fal_source_define_epilogue(source, problem);
}

static BandedParams params_of(const BandedPass *pass, const BandedTiling *tiling)
{
    BandedParams params = {
        .channels = (int)pass->channels,
        .tile_depth = (int)tiling->tile_depth,
        .work_tiles = (int)tiling->work_tiles,
        .channel_blocks = (int)tiling->channel_blocks,
        .workers = (int)tiling->workers,
    };
    for (int i = 0; i < AXES; i++) {
        params.input_size[i] = (int)pass->axes[i].input;
        params.output_size[i] = (int)pass->axes[i].output;
        params.before[i] = (int)pass->axes[i].before;
        params.tiles[i] = (int)tiling->tiles[i];
    }
    return params;
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    state->problem = fal_banded_arrange(plan->problem);
    const BandedPass pass = fal_banded_pass(&state->problem);
    const BandedConfig config = {.config = plan->candidate->config};
    BandedTiling tiling;
    fal_banded_tile(&pass, chip_of(plan->device), &config, &tiling);
    fal_banded_schedule(&pass, chip_of(plan->device), &config, &tiling);

    const int64_t splits = pass.weight_grad ? tiling.workers * tiling.warps_per_channel : 0;
    state->launches.grid =
        (Grid){tiling.channel_blocks * config.height_parts * tiling.workers, WARP * config.warps};
    state->launches.partials = fal_dense_partials(&state->problem, splits, TAPS_INNER);
    state->pass = pass;
    state->params = params_of(&pass, &tiling);
    Source source;
    write_source(&state->problem, &pass, &config, &tiling, &source);
    return fal_acquire_with_sum(plan, &source);
}

static View view_of(const Prepared *plan, const Operands *operands, Role role)
{
    const State *state = plan->state;
    View view = fal_view(&state->problem, operands, role);
    if (state->pass.samples_as_depth)
        view.strides[SPATIAL + DEPTH] = view.strides[BATCH];
    return view;
}

/* The input gradient reads the taps backwards. */
static View weight_of(const Problem *problem, const Operands *operands)
{
    View view = fal_view(problem, operands, WEIGHT);
    for (int i = 0; i < AXES && problem->pass == FAL_INPUT_GRAD; i++) {
        view.data = (uint16_t *)view.data + (problem->axes[i].taps - 1) * view.strides[SPATIAL + i];
        view.strides[SPATIAL + i] *= -1;
    }
    return view;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    BandedParams params = state->params;
    params.input = view_of(plan, operands, state->pass.input.role);
    params.output = view_of(plan, operands, state->pass.output.role);
    params.weight = weight_of(&state->problem, operands);
    params.epilogue = fal_epilogue_params(&state->problem, operands);
    params.epilogue.addend = view_of(plan, operands, ADDEND);
    params.partials = operands->workspace;
    return fal_launch_with_sum(plan, &state->problem, (void *[]){&params}, operands);
}

static const Implementation implementation = {
    .can = {.features = CAN_16_BIT | CAN_GROUPS | CAN_DILATION | CAN_EPILOGUE, .min_arch = 80},
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .run = run,
};

const Engine fal_gpu_banded = {
    .name = "banded",
    .passes = {&implementation, &implementation, &implementation},
};
