/* The host side of forward.cu and pack.cu. */
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/portable/engine.h"
#include "cuda/engines/portable/forward_tiling.h"
#include "cuda/stages/arrange.h"
#include "cuda/stages/borders.h"
#include "cuda/stages/pack.h"

typedef struct {
    Launches launches;
    PortablePass pass;
    PortableForwardParams params;
    PortablePackLayout layout;
} State;

CONFIG_NAMES(PORTABLE_CONFIG_NAMES, "phases_in_n")

static bool result_channels_inner(const PortablePass *pass)
{
    return fal_channels_inner(&pass->problem.layouts[result_role(&pass->problem)]);
}

/* Whether two neighbours along N are always one aligned store. */
static bool stores_pairs(const PortablePass *pass)
{
    const Problem *problem = &pass->problem;
    const Role role = result_role(problem);
    const PhasedAxis *width = &pass->axes[WIDTH];
    if (problem->layouts[role].type != sum_type(problem))
        return false;
    if (result_channels_inner(pass))
        return fal_portable_vector(problem, role, CHANNEL) > 1;
    return width->phases_in_n % 2 == 0 && width->each[0].start % 2 == 0 &&
           fal_portable_vector(problem, role, SPATIAL + WIDTH) > 1;
}

static Source main_source(const PortablePass *pass, const PortableTiling *tiling)
{
    const Problem *problem = &pass->problem;
    int phases[PIXEL_DIMS] = {1};
    int phases_in_n[PIXEL_DIMS] = {1};
    bool empty = false;
    for (int i = 0; i < AXES; i++) {
        const PhasedAxis *axis = &pass->axes[i];
        phases[1 + i] = axis->phases;
        phases_in_n[1 + i] = axis->phases_in_n;
        for (int phase = 0; phase < axis->serial_phases; phase++)
            empty = empty || axis->each[phase].taps == 0;
    }
    const Constant constants[] = {
        {"HAS_EMPTY_PHASES", empty},
        {"STRUCTURAL_ZEROS", pass->structural_zeros},
        {"RESULT_CHANNELS_INNER", result_channels_inner(pass)},
        {"PAIRS", stores_pairs(pass)},
    };
    Source source = fal_portable_source("portable_forward", tiling);
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_source_define_epilogue(&source, problem);
    fal_source_define_list(&source, "phases", phases, PIXEL_DIMS);
    fal_source_define_list(&source, "phases_in_n", phases_in_n, PIXEL_DIMS);
    return source;
}

static Source pack_source(const PortableTiling *tiling)
{
    Source source = fal_pack_source("portable_pack", tiling->operand->problem);
    fal_source_define(&source, "SPLIT_FLOAT32", tiling->split_float32);
    fal_source_define(&source, "ROUND_TO_TF32", tiling->round_to_tf32);
    return source;
}

static PortableForwardParams forward_params(const PortablePass *pass,
                                            const PortableForwardTiling *forward)
{
    const Problem *problem = &pass->problem;
    const BoxTile *tile = &forward->tiling.tile;
    const PortableTensor result = fal_portable_tensor(problem, result_role(problem));
    PortableForwardParams params = {
        .source = fal_portable_tensor(problem, pass->operand.role),
        .channels = fal_divisor(pass->channels),
        .n_blocks = fal_divisor(forward->n_blocks),
        .groups = fal_divisor(problem->groups),
        .c_blocks = (int)forward->c_blocks,
        .work_tiles = (unsigned)forward->work_tiles,
    };
    for (int dim = 0; dim < PIXEL_DIMS; dim++) {
        params.sizes[dim] = result.sizes[dim];
        params.tiles[dim] = fal_divisor(ceil_div(pass->operand.dims[dim].outputs, tile->box[dim]));
    }
    for (int i = 0; i < AXES; i++) {
        for (int phase = 0; phase < pass->axes[i].serial_phases; phase++) {
            const SerialPhase *taps = &pass->axes[i].each[phase];
            const int tap_blocks = taps->taps / tile->tap_block[1 + i];
            params.serial_phases[i][phase] =
                (PortablePhase){taps->before, taps->start, params.tap_blocks[i], tap_blocks};
            params.tap_blocks[i] += tap_blocks;
        }
    }
    return params;
}

static PortablePackLayout pack_layout(const PortablePass *pass,
                                      const PortableForwardTiling *forward,
                                      const PortableForwardParams *main_params)
{
    const PortableTiling *tiling = &forward->tiling;
    PortablePackLayout params = {
        .stage_quads = fal_divisor((int64_t)2 * tiling->steps),
        .column_pairs = fal_divisor(tiling->config.block_n / 2),
        .c_blocks = fal_divisor(forward->c_blocks),
        .n_blocks = main_params->n_blocks,
        .block_c = fal_divisor(tiling->config.block_c),
        .phases_in_n = fal_divisor(pass->phases_in_n),
        .result_channels = main_params->channels,
        .channels_inner = result_channels_inner(pass),
    };
    for (int i = 0; i < AXES; i++) {
        const PhasedAxis *axis = &pass->axes[i];
        params.axes[i] = (PortablePackAxis){
            .tap_blocks = fal_divisor(main_params->tap_blocks[i]),
            .tap_block = fal_divisor(tiling->tile.tap_block[1 + i]),
            .phases_in_n = fal_divisor(axis->phases_in_n),
            .tap_step = axis->tap_step,
            .serial_phases = axis->serial_phases,
        };
        for (int phase = 0; phase < axis->serial_phases; phase++) {
            params.axes[i].first_blocks[phase] = main_params->serial_phases[i][phase].first_block;
            params.axes[i].first_taps[phase] = axis->each[phase].first_tap;
        }
    }
    return params;
}

static fal_status prepare(const Prepared *plan)
{
    const PortableConfig config = {.config = plan->candidate->config};
    State *state = plan->state;
    const PortablePass *pass = &state->pass;
    PortableForwardTiling forward;
    fal_portable_pass(plan->problem, chip_of(plan->device), config.phases_in_n, &state->pass);
    fal_portable_forward_tile(pass, chip_of(plan->device), &config, &forward);
    state->launches.grid = (Grid){forward.grid, config.warps * WARP};
    state->params = forward_params(pass, &forward);
    state->layout = pack_layout(pass, &forward, &state->params);
    const size_t quad_bytes =
        QUAD * sum_size(plan->problem) * (forward.tiling.split_float32 ? 2 : 1);
    fal_pack_describe(&state->launches, &pass->problem, plan->problem->pass == FAL_INPUT_GRAD,
                      (int64_t)(forward.packed / quad_bytes), &state->layout);

    const Source sources[] = {main_source(pass, &forward.tiling), pack_source(&forward.tiling)};
    return fal_acquire_with_borders(plan, &sources[MAIN_KERNEL], &sources[PACK_KERNEL]);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const PortablePass *pass = &state->pass;
    PortableForwardParams params = state->params;
    params.source.data = operands->data[pass->operand.role];
    params.weights = operands->packed;
    return fal_launch_with_borders(plan, &pass->problem, &params.epilogue, operands);
}

const Implementation fal_portable_forward = {
    .can = {.features = PORTABLE_FEATURES | CAN_WIDE_RESULT | CAN_WIDE_WEIGHTS},
    .state_size = sizeof(State),
    .check_limits = fal_portable_check_limits,
    .propose = fal_portable_forward_propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .pack = fal_pack,
    .run = run,
};
