/* The host side of forward.cu and pack.cu. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/halo/forward_tiling.h"
#include "cuda/engines/halo/passes.h"
#include "cuda/stages/pack.h"

#include <stdlib.h>

typedef struct {
    Launches launches;
    TmaOperand source;
    HaloForwardParams params;
    HaloPackLayout layout;
} State;

static const char *check_limits(const Problem *problem, const Device *device)
{
    const char *reason = fal_halo_check_limits(problem);
    if (reason)
        return reason;
    const Forward pass = fal_halo_forward_of(problem);
    const ForwardConfig smallest = fal_halo_smallest_forward(&pass);
    ForwardTiling tiling;
    if (pass.in_channels * fal_problem_taps(problem) > max_mma_k(problem))
        return "a sum has too many terms to keep in the tensor cores";
    if (!fal_halo_forward_tile(&pass, chip_of(device), &smallest, &tiling))
        return "a tile with its border and weights does not fit in shared memory";
    return NULL;
}

CONFIG_NAMES_WITH_MOMENTS("staged", "block_n", "block_k", "depth_in_n", "resident", "consumers",
                          "patches", "patches_w")

static void write_source(const Problem *problem, const Forward *pass, const ForwardConfig *config,
                         const ForwardTiling *tiling, Source *source)
{
    const bool has_addend = problem->layouts[ADDEND].type != 0;
    const bool addend_alike = has_addend && pass->output_width == VECTOR &&
                              fal_vector_order(problem, ADDEND) == pass->output_order;
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"TAPS_D", pass->axes[DEPTH].taps},
        {"TAPS_H", pass->axes[HEIGHT].taps},
        {"TAPS_W", pass->axes[WIDTH].taps},
        {"DILATION_D", pass->axes[DEPTH].dilation},
        {"DILATION_H", pass->axes[HEIGHT].dilation},
        {"DILATION_W", pass->axes[WIDTH].dilation},
        {"INPUT_ORDER", pass->input_order},
        {"OUTPUT_ORDER", pass->output_order},
        {"OUTPUT_WIDTH", pass->output_width},
        {"LINEAR", pass->linear},
        {"ADDEND_ORDER", addend_alike ? pass->output_order : ORDER_ANY},
        {"BLOCK_N", config->block_n},
        {"BLOCK_K", config->block_k},
        {"DEPTH_IN_N", config->depth_in_n},
        {"RESIDENT", config->resident},
        {"CONSUMERS", config->consumers},
        {"PATCHES", config->patches},
        {"PATCHES_W", config->patches_w},
        {"ROWS", tiling->rows},
        {"COLUMNS", tiling->columns},
        {"BOX_COLUMNS", tiling->box.columns},
        {"BOX_LEAD", tiling->box_lead},
        {"BOX_BYTES", fetched_bytes(tiling)},
        {"INPUT_BYTES", tiling->input_bytes},
        {"WEIGHT_BYTES", tiling->weight_bytes},
        {"STAGE_BYTES", tiling->stage_bytes},
        {"SCRATCH_BYTES", tiling->scratch_bytes},
        {"STAGES", tiling->stages},
        {"BOXES", tiling->boxes},
        {"WEIGHTS_AT", tiling->weights_at},
        {"BOXES_AT", tiling->boxes_at},
        {"SCRATCH_AT", tiling->scratch_at},
        {"SPARE_AT", tiling->spare_at},
        {"BARRIERS_AT", tiling->barriers_at},
        {"CONSUMER_REGISTERS", tiling->registers.consumer},
        {"PRODUCER_REGISTERS", tiling->registers.producer},
    };
    *source =
        (Source){.name = "halo_forward", .shared_bytes = tiling->shared_bytes, .awaits = true};
    fal_source_define_all(source, constants, COUNT_OF(constants));
    fal_source_define_epilogue(source, problem);
    fal_source_define_input_norm(source, problem);
    fal_source_define_wgmma(source, tiling->n);
}

static HaloForwardParams forward_params(const Forward *pass, const ForwardTiling *tiling)
{
    HaloForwardParams params = {
        .channels = (int)pass->out_channels,
        .input_depth = (int)pass->axes[DEPTH].input,
        .input_height = (int)pass->axes[HEIGHT].input,
        .input_width = (int)pass->axes[WIDTH].input,
        .k_blocks = (int)tiling->k_blocks,
        .n_blocks = (int)tiling->n_blocks,
        .slab = (int)tiling->slab,
        .work_tiles = (int)tiling->work_tiles,
    };
    for (int i = 0; i < AXES; i++) {
        params.size[i] = (int)pass->axes[i].output;
        params.before[i] = (int)pass->axes[i].before;
        params.tiles[i] = (int)tiling->tiles[i];
    }
    return params;
}

/* The digits are ordered by the weight's strides, so that neighbouring threads read neighbours. */
static HaloPackLayout pack_layout(const Problem *problem, const Forward *pass,
                                  const ForwardConfig *config, const ForwardTiling *tiling,
                                  const i64 *strides)
{
    HaloPackLayout layout = {
        .block_n = fal_divisor(config->block_n),
        .block_k = fal_divisor(config->block_k / vector_of(problem)),
        .k_blocks = (int)tiling->k_blocks,
        .depth_in_n = tiling->n / config->block_n,
        .permute = stores_vectors(pass, config) && pass->output_order == ORDER_LAST,
        .flip = problem->pass == FAL_INPUT_GRAD,
    };
    const int64_t sizes[DIMS] = {tiling->n_blocks * config->block_n / 2,
                                 tiling->k_blocks * layout.block_k.value, pass->axes[DEPTH].taps,
                                 pass->axes[HEIGHT].taps, pass->axes[WIDTH].taps};
    for (int dim = 0; dim < DIMS; dim++) {
        int64_t place = 1;
        for (int other = 0; other < DIMS; other++)
            if (llabs(strides[other]) < llabs(strides[dim]) + (other > dim))
                place *= sizes[other];
        layout.places[dim] = fal_divisor(place);
        layout.sizes[dim] = fal_divisor(sizes[dim]);
    }
    return layout;
}

static fal_status prepare(const Prepared *plan)
{
    const Problem *problem = plan->problem;
    const Forward pass = fal_halo_forward_of(problem);
    const ForwardConfig config = {.config = plan->candidate->config};
    ForwardTiling tiling;
    fal_halo_forward_tile(&pass, chip_of(plan->device), &config, &tiling);

    State *state = plan->state;
    state->launches.grid = (Grid){tiling.grid, (config.consumers + 1) * WARPGROUP};
    state->source = fal_box_operand(problem, pass.source, &tiling.box);
    state->params = forward_params(&pass, &tiling);
    fal_pack_describe(&state->launches, problem, problem->pass == FAL_INPUT_GRAD,
                      (int64_t)(tiling.packed / MAX_ALIGNMENT), &state->layout);
    state->layout =
        pack_layout(problem, &pass, &config, &tiling, state->launches.pack.weight.strides);

    TRY(fal_moments_prepare(plan, moments_walk(&config, &tiling), &state->params.moments));
    TRY(fal_input_terms_prepare(plan));
    Source sources[] = {[PACK_KERNEL] = fal_pack_source("halo_pack", problem)};
    write_source(problem, &pass, &config, &tiling, &sources[MAIN_KERNEL]);
    return fal_kernels_acquire(plan->device, COUNT_OF(sources), sources, state->launches.kernels);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    HaloForwardParams params = state->params;
    TRY(fal_input_terms_launch(plan, operands, &params.input_norm));
    params.epilogue = fal_epilogue_params(plan->problem, operands);
    params.weights = operands->packed;
    params.moments.data = operands->workspace;
    CUtensorMap input;
    TRY(fal_tensor_map(plan->problem, operands, &state->source, &input));
    TRY(launch_main(plan, (void *[]){&params, &input}, operands->stream));
    return fal_moments_finish(plan, &params.moments, operands);
}

const Implementation fal_halo_forward = {
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = fal_halo_forward_propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .pack = fal_pack,
    .run = run,
};
