/* The host side of forward.cu and pack.cu. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/tiled/engine.h"
#include "cuda/engines/tiled/forward_tiling.h"
#include "cuda/stages/borders.h"
#include "cuda/stages/pack.h"

typedef struct {
    Launches launches;
    TiledPass pass;
    TiledForwardParams params;
    TiledPackLayout layout;
    bool starts_late;
} State;

enum {
    MAX_K = 1 << 17,     /* tensor cores truncate as they add, so longer sums would drift */
    UNROLLED_MMAS = 200, /* more would only take longer to compile */
};

/* Blocks that start early crowd onto the multiprocessors that packing leaves idle. That evens out
 * over a few waves, and costs a short kernel less than it saves. */
enum { EVEN_WAVES = 2 };
static const double SHORT_SECONDS = 25e-6;

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    const char *reason = fal_tiled_check_limits(problem);
    if (reason)
        return reason;
    if (problem->layouts[result_role(problem)].type != problem->type && has_epilogue(problem))
        return "a float32 result takes no epilogue";
    if (has_moments(problem) && problem->layouts[ADDEND].type)
        return "it gives no moments beside an addend";
    if (has_input_norm(problem) && problem->in_channels % CELL != 0)
        return "it normalises only groups that have a multiple of 8 channels";
    if (source_channels(problem) * fal_problem_taps(problem) > MAX_K)
        return "a sum has too many terms to keep in the tensor cores";
    for (int i = 0; i < AXES && problem->pass == FAL_INPUT_GRAD; i++)
        if (problem->axes[i].stride > MAX_PHASES)
            return "the stride has too many phases";
    return NULL;
}

CONFIG_NAMES_WITH_MOMENTS("depth", "height", "width", "mmas_m", "mmas_n", "bundles", "warps_n",
                          "n_tiles", "k_cells", "phases_in_n", "spread")

/* All that a plan's config leads to. */
typedef struct {
    const TiledPass *pass;
    TiledConfig config;
    PassAxis axes[AXES];
    TiledTiling tiling;
} Design;

/* The taps along the width that the innermost loop takes at a time. */
static int unrolled_taps(const Design *design)
{
    const TiledConfig *config = &design->config;
    const Tile *tile = &design->tiling.tile;
    if (!config->phases_in_n && design->axes[WIDTH].phases > 1)
        return 1;
    const int64_t mmas = max64(config->bundles, 1) * ceil_div(tile->bundle_cells, 2) *
                         config->mmas_m * config->mmas_n *
                         (design->tiling.height_inside ? tile->axes[HEIGHT].taps : 1);
    int taps = (int)max64(1, min64(tile->axes[WIDTH].taps, UNROLLED_MMAS / mmas));
    while (tile->axes[WIDTH].taps % taps != 0)
        taps--;
    return taps;
}

static bool has_structural_zeros(const Design *design)
{
    const PassAxis *axes = design->axes;
    const bool gaps = axes[DEPTH].gaps || axes[HEIGHT].gaps || axes[WIDTH].gaps;
    return design->pass->merged > 1 || (design->config.phases_in_n && gaps);
}

static void define_axes(Source *source, const char *name, int depth, int height, int width)
{
    fal_source_print(source, "constexpr int %s_D = %d, %s_H = %d, %s_W = %d;\n", name, depth, name,
                     height, name, width);
}

static Source main_source(const Design *design)
{
    const Problem *problem = &design->pass->problem;
    const TiledConfig *config = &design->config;
    const TiledTiling *tiling = &design->tiling;
    const ResultBox *box = &tiling->box;
    const PassAxis *axes = design->axes;
    const bool has_addend = problem->layouts[ADDEND].type != 0;
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"MMAS_M", config->mmas_m},
        {"MMAS_N", config->mmas_n},
        {"BUNDLES", max64(config->bundles, 1)},
        {"SHARED_BUNDLE", config->bundles == 0},
        {"WARPS_N", config->warps_n},
        {"N_TILES", config->n_tiles},
        {"PHASES_IN_N", config->phases_in_n != 0},
        {"STRUCTURAL_ZEROS", has_structural_zeros(design)},
        {"MANY_K_TILES", tiling->k_tiles > 1},
        {"TRIMS", tiling->trims},
        {"HEIGHT_INSIDE", tiling->height_inside},
        {"UNROLLED_TAPS", unrolled_taps(design)},
        {"AHEAD", tiling->ahead},
        {"RESIDENT", tiling->resident},
        {"ADDEND_ALIKE", has_addend && box->addend_alike},
        {"BOX_AT", tiling->box_at},
        {"BOX_BUNDLE", box->bundle_channels},
        {"BOX_C", box->sizes[0]},
        {"PITCH_C", box->pitches[0]},
        {"CHANNELS_INNER", box->channels_inner},
        {"FLAT", box->flat},
        {"STAGE_MATRICES", box->matrices},
        {"VECTOR", box->vector},
        {"REPEATS", box->repeats},
        {"REPEATED", box->repeated},
    };
    Source source = {.name = "tiled_forward",
                     .shared_bytes = tiling->shared_bytes,
                     .awaits = true,
                     .reads_early = true};
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_source_define_epilogue(&source, problem);
    fal_source_define_input_norm(&source, problem);
    define_axes(&source, "BOX", box->sizes[1], box->sizes[2], box->sizes[3]);
    define_axes(&source, "PITCH", box->pitches[1], box->pitches[2], box->pitches[3]);
    define_axes(&source, "PHASES", axes[0].phases, axes[1].phases, axes[2].phases);
    define_axes(&source, "TAP_STEP", axes[0].pack.tap_step, axes[1].pack.tap_step,
                axes[2].pack.tap_step);
    fal_tile_define(&source, "S", &tiling->tile);
    return source;
}

static TiledForwardParams forward_params(const Design *design)
{
    const TiledPass *pass = design->pass;
    const TiledTiling *tiling = &design->tiling;
    TiledForwardParams params = {
        .set_bytes = tiling->set_bytes,
        .n_blocks = fal_divisor(tiling->n_blocks),
        .bundle_blocks = fal_divisor(tiling->bundle_blocks),
        .channels = (int)pass->problem.groups * pass->result_channels,
        .source_channels = pass->merged * pass->source_channels,
        .result_channels = pass->merged * pass->result_channels,
        .k_tiles = tiling->k_tiles,
    };
    for (int i = 0; i < AXES; i++) {
        params.sizes[i] = pass->sizes[i];
        params.before[i] = design->axes[i].axis.before;
        params.tiles[i] = fal_divisor(tiling->tiles[i]);
        params.ranges[i] = design->axes[i].ranges;
    }
    return params;
}

static int step_cells(const TiledTiling *tiling)
{
    return tiling->tile.bundle_cells > 1 ? 2 : 1;
}

static void define_tap_maps(const Design *design, Source *source)
{
    static const char *const names[] = {"dilation", "per_tap",  "per_phase",    "phases",
                                        "total",    "tap_step", "serial_phases"};
    int values[COUNT_OF(names)][AXES];
    for (int a = 0; a < AXES; a++) {
        const TiledTapMap *map = &design->axes[a].pack;
        const int total = a == WIDTH && design->tiling.tile.unfold ? 1 : map->total;
        const int own[] = {map->dilation,
                           map->per_tap,
                           map->per_phase,
                           map->phases,
                           total,
                           map->tap_step,
                           design->axes[a].phases / map->phases};
        for (int i = 0; i < COUNT_OF(names); i++)
            values[i][a] = own[i];
    }
    for (int i = 0; i < COUNT_OF(names); i++)
        fal_source_define_list(source, names[i], values[i], AXES);
}

static Source pack_source(const Design *design, const Problem *problem)
{
    const TiledConfig *config = &design->config;
    const TiledTiling *tiling = &design->tiling;
    /* The fragments of N that a lane loads at once. */
    const int64_t vector = gcd64(config->mmas_n, 4 / step_cells(tiling));
    const Constant constants[] = {
        {"MERGED", design->pass->merged},
        {"BUNDLES", max64(config->bundles, 1)},
        {"CELLS", tiling->tile.bundle_cells},
        {"VECTOR", vector},
        {"VECTORS", config->mmas_n / vector},
        {"HEIGHT_INSIDE", tiling->height_inside},
        {"HEIGHT_PERIOD", tiling->tile.axes[HEIGHT].period},
        {"UNFOLDED_TAPS", tiling->tile.unfolded_taps},
    };
    Source source = fal_pack_source("tiled_pack", problem);
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    define_tap_maps(design, &source);
    return source;
}

static TiledPackLayout pack_layout(const Design *design)
{
    const TiledConfig *config = &design->config;
    const TiledTiling *tiling = &design->tiling;
    const int64_t bundle_sets = (int64_t)config->n_tiles * config->warps_n * tiling->n_blocks;
    TiledPackLayout layout = {
        .result_channels = fal_divisor(design->pass->result_channels),
        .source_channels = fal_divisor(design->pass->source_channels),
        .bundle_sets = fal_divisor(config->bundles ? 1 : bundle_sets),
        .k_tiles = fal_divisor(tiling->k_tiles),
    };
    for (int i = 0; i < AXES; i++) {
        layout.offsets[i] = design->axes[i].pack.offset;
        layout.ranges[i] = design->axes[i].ranges;
    }
    return layout;
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    state->pass = fal_tiled_pass(plan->problem);
    Design design = {.pass = &state->pass, .config.config = plan->candidate->config};
    for (int i = 0; i < AXES; i++)
        design.axes[i] =
            fal_tiled_pass_axis(design.pass, i, phases_along(design.config.phases_in_n, i));
    fal_tiled_forward_tile(design.pass, design.axes, chip_of(plan->device), &design.config,
                           &design.tiling);
    state->launches.grid = (Grid){design.tiling.work_tiles, design.tiling.threads};
    const int64_t wave = (int64_t)chip_of(plan->device)->multiprocessors * design.tiling.resident;
    state->starts_late =
        design.tiling.work_tiles < EVEN_WAVES * wave && plan->candidate->seconds > SHORT_SECONDS;
    state->params = forward_params(&design);
    state->layout = pack_layout(&design);
    fal_pack_describe(&state->launches, &state->pass.problem, state->pass.backward,
                      design.tiling.packed_words / step_cells(&design.tiling), &state->layout);

    TRY(fal_moments_prepare(plan, moments_walk(&design.tiling), &state->params.moments));
    TRY(fal_input_terms_prepare(plan));
    const Source source = main_source(&design);
    const Source packing = pack_source(&design, plan->problem);
    return fal_acquire_with_borders(plan, &source, &packing);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const TiledPass *pass = &state->pass;
    TiledForwardParams params = state->params;
    TRY(fal_input_terms_launch(plan, operands, &params.input_norm));
    params.source = fal_tile_tensor(&pass->problem, operands, pass->source);
    params.weights = operands->packed;
    params.moments.data = operands->workspace;
    if (state->starts_late)
        fal_kernel_follow_caller();
    TRY(fal_launch_with_borders(plan, &pass->problem, &params.epilogue, operands));
    return fal_moments_finish(plan, &params.moments, operands);
}

const Implementation fal_tiled_forward = {
    .can = {CAN_16_BIT | CAN_STRICT | CAN_GEOMETRY | CAN_EPILOGUE | CAN_MOMENTS | CAN_WIDE_RESULT |
                CAN_INPUT_NORM | CAN_WIDE_WEIGHTS,
            .min_arch = 80},
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = fal_tiled_forward_propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .pack = fal_pack,
    .run = run,
};
