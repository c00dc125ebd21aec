/* The GPU's engine for depthwise layers, channel multipliers and narrow groups: register tiles
 * and plain FMAs, in all four types and on any GPU. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/depthwise/borders.h"
#include "cuda/stages/pack.h"
#include "cuda/stages/sum_partials.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MAX_NARROW = 32,      /* channels in a group */
    MAX_REACH = 1 << 20,  /* keeps a kernel's constants within an int */
    MAX_TERMS = 1 << 15,  /* of a result's sum, which is serial */
    MAX_WEIGHTS = 1 << 28 /* keeps a packed weight's number within an int */
};

/* How far ahead of the running blocks the source is prefetched into L2: a microsecond of memory. */
enum { PREFETCH_BYTES = 3 << 20 };

/* A plan that mends its borders packs nothing. */
enum { BORDER_KERNEL = PACK_KERNEL };

/* A launch of that kernel. Without blocks there is none. */
typedef struct {
    Grid grid;
    unsigned tiles;
    Divisor digits[DIGITS];
    Border border;
} Mending;

typedef struct {
    Launches launches;
    DepthwisePass pass;
    int64_t first_weight;
    DepthwiseParams params;
    DepthwisePackLayout layout;
    Mending mendings[AXES];
} State;

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    const int64_t fewer = min64(problem->in_channels, problem->out_channels);
    const int64_t more = max64(problem->in_channels, problem->out_channels);
    if (fewer > 1 && (problem->groups == 1 || more > MAX_NARROW))
        return "the layer is neither depthwise nor in groups of up to 32 channels";
    if (has_input_norm(problem) && fal_type_size(problem->type) != 2)
        return "it normalises only 16-bit inputs";
    const int64_t taps = fal_problem_taps(problem);
    if (taps > MAX_TERMS / more || problem->groups > MAX_WEIGHTS / (taps * fewer * more))
        return "the filters are too large";
    for (const Axis *axis = problem->axes; axis < problem->axes + AXES; axis++)
        if (max64(axis_reach(axis), max64(axis->stride, axis->before)) > MAX_REACH)
            return "a stride, reach or padding exceeds 2^20";
    return NULL;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    DepthwisePass pass;
    fal_depthwise_pass(problem, chip_of(device), &pass);
    fal_depthwise_search(&pass, shortlist);
}

static const char *const *config_names(const Problem *problem)
{
#define FIELDS                                                                                     \
    "groups", "targets", "sources", "depth", "height", "width", "looped", "row", "warps",          \
        "blocks", "packed"
    static const char *const plain[] = {FIELDS, NULL};
    static const char *const with_borders[] = {FIELDS, "mends", NULL};
#undef FIELDS
    return may_mend_borders(problem) ? with_borders : plain;
}

/* The weights' strides for group, target, source and the taps as AxisMap counts them. Returns
 * the offset of the first. */
static int64_t weight_strides(const DepthwisePass *pass, int64_t strides[3 + AXES])
{
    const Problem *problem = &pass->problem;
    const int64_t *given = problem->layouts[WEIGHT].strides;
    int64_t first = 0;
    strides[0] = problem->out_channels * given[0];
    strides[1] = given[pass->backward];
    strides[2] = given[!pass->backward];
    for (int a = 0; a < AXES; a++) {
        strides[3 + a] = pass->backward ? -given[SPATIAL + a] : given[SPATIAL + a];
        first += pass->backward ? (problem->axes[a].taps - 1) * given[SPATIAL + a] : 0;
    }
    return first;
}

/* Whether a position, or an offset within a channel, may outgrow an int in a tile that
 * overhangs. */
static bool needs_wide_indices(const DepthwisePass *pass, const Tiling *tiling)
{
    double offset = 0;
    for (int a = 0; a < AXES; a++) {
        const AxisMap *map = &tiling->axes[a].map;
        const Axis *axis = &pass->problem.axes[a];
        const double positions = (double)axis->input + (double)axis->output * (double)axis->stride +
                                 (double)(axis_reach(axis) + axis->before) +
                                 (double)map->tile * map->spacing * map->scale;
        int64_t stride = 1;
        for (int form = 0; form < ROW_FORMS; form++)
            stride =
                max64(stride, llabs(pass->problem.layouts[pass->roles[form]].strides[SPATIAL + a]));
        offset += positions * (double)stride;
    }
    return offset > INT32_MAX;
}

static void print_geometry(const Tiling *tiling, Source *source)
{
    fal_source_print(source, "#define AXIS_MAP_VALUES {");
    for (int a = 0; a < AXES; a++) {
        const AxisMap *w = &tiling->axes[a].map;
        fal_source_print(source, "{%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d},", w->taps, w->scale,
                         w->dilation, w->start, w->divisor, w->tile, w->spacing, w->window_taps,
                         w->accumulates_borders, w->dynamic, w->low, w->unit, w->slots);
    }
    fal_source_print(source, "}\n#define ROW_FORM_VALUES {");
    for (const RowForm *f = tiling->forms; f < tiling->forms + ROW_FORMS; f++)
        fal_source_print(source, "{%d,%d,%d,%d,%d,%d,%d,%d,%d},", f->channels, f->low, f->unit,
                         f->slots, f->order, f->width, f->step, f->padding_mode, f->underhangs);
    fal_source_print(source, "}\n");
}

static void write_source(const DepthwisePass *pass, const Tiling *tiling, const Estimate *estimate,
                         bool borders_only, Source *source)
{
    const Problem *problem = &pass->problem;
    const int32_t *config = tiling->config.values;
    *source = (Source){.name = pass->weight_grad ? "depthwise_weight_grad" : "depthwise_forward"};
    const Constant shared[] = {
        {"TYPE", problem->type},
        {"RANK", pass->rank},
        {"WIDE", needs_wide_indices(pass, tiling)},
        {"CHANNELS_INNER", pass->channels_inner},
        {"GROUP_SOURCES", pass->sources},
        {"GROUP_TARGETS", pass->targets},
        {"C_TILES", tiling->c_tiles},
        {"GROUPS", config[FIELD_GROUPS]},
        {"TARGETS", config[FIELD_TARGETS]},
        {"SOURCES", config[FIELD_SOURCES]},
        {"SHIFTED", config[FIELD_ROW] == ROW_SHIFTED},
        {"THREADS", tiling->threads},
        {"BLOCKS", config[FIELD_BLOCKS]},
        {"AHEAD", estimate->ahead},
        {"PADDING_FILLED", problem->padding_filled},
    };
    fal_source_define_all(source, shared, COUNT_OF(shared));
    fal_source_define_input_norm(source, problem);
    print_geometry(tiling, source);
    if (pass->weight_grad) {
        fal_source_define(source, "REDUCER_C_TILES", estimate->reducer_c_tiles);
        return;
    }

    const Constant own[] = {
        {"PADDING", problem->padding_mode},
        {"SKIPS_ZERO_TAPS", problem->skips_zero_taps},
        {"PACKED", config[FIELD_PACKED]},
        {"BORDERS_ONLY", borders_only},
    };
    fal_source_define_all(source, own, COUNT_OF(own));
    fal_source_define_epilogue(source, problem);
    int64_t strides[3 + AXES];
    weight_strides(pass, strides);
    fal_source_print(source, "#define WEIGHT_STRIDES {");
    for (int i = 0; i < COUNT_OF(strides); i++)
        fal_source_print(source, "%" PRId64 ",", config[FIELD_PACKED] ? 0 : strides[i]);
    fal_source_print(source, "}\n");
}

static void plan_packing(const Tiling *tiling, State *state)
{
    const DepthwisePass *pass = &state->pass;
    const int32_t *config = tiling->config.values;
    const int64_t items = (int64_t)packed_bytes(pass, tiling) / pass->sum_bytes;
    fal_pack_describe(&state->launches, &pass->problem, pass->backward, items, &state->layout);
    state->layout = (DepthwisePackLayout){
        .c_tiles = fal_divisor(tiling->c_tiles),
        .c_tiles_per_group = fal_divisor(pass->targets / config[FIELD_TARGETS]),
        .chunks = fal_divisor(weight_chunks(pass, tiling)),
        .targets = fal_divisor(config[FIELD_TARGETS]),
        .groups = fal_divisor(config[FIELD_GROUPS]),
        .sources = fal_divisor(config[FIELD_SOURCES]),
        .flipped = pass->backward,
    };
    for (int a = 0; a < AXES; a++) {
        const AxisMap *map = &tiling->axes[a].map;
        state->layout.window_taps[a] = fal_divisor(map->window_taps);
        state->layout.windows[a] = fal_divisor(map->taps / map->window_taps);
    }
}

/* Only a dense source is worth it: any other span holds bytes that no block reads. */
static void plan_prefetch(State *state)
{
    const DepthwisePass *pass = &state->pass;
    const Layout *layout = &pass->problem.layouts[pass->roles[ROW_SOURCE]];
    int64_t shape[DIMS];
    fal_problem_shape(&pass->problem, pass->roles[ROW_SOURCE], shape);
    int64_t span = 1;
    int64_t count = 1;
    for (int dim = 0; dim < DIMS; dim++) {
        if (layout->strides[dim] < 0)
            return;
        span += (shape[dim] - 1) * layout->strides[dim];
        count *= shape[dim];
    }
    if (span != count || layout->alignment < MAX_ALIGNMENT)
        return;
    const int64_t bytes = span * pass->element_bytes;
    const int64_t share = round_up(ceil_div(bytes, state->launches.grid.blocks), MAX_ALIGNMENT);
    if (share > PREFETCH_BYTES)
        return;
    state->params.prefetch_end = bytes;
    state->params.prefetch_bytes = (unsigned)share;
    state->params.prefetch_lead = (unsigned)(PREFETCH_BYTES / share);
}

/* Leaves the first step as the state's pass. */
static void plan_mending(const Config *config, State *state, Source *source)
{
    const DepthwisePass *pass = &state->pass;
    const Tiling whole = fal_depthwise_border_tiling(pass, config);
    const Estimate estimate = fal_depthwise_estimate(pass, &whole);
    write_source(pass, &whole, &estimate, true, source);
    for (int a = 0; a < AXES; a++) {
        if (!fal_depthwise_accumulates_borders(pass, a))
            continue;
        Tiling part = whole;
        Mending *mending = &state->mendings[a];
        mending->border = fal_depthwise_narrow(pass, a, &part);
        mending->tiles = (unsigned)(part.tiles * part.c_tiles);
        mending->grid = (Grid){ceil_div(mending->tiles, part.threads), part.threads};
        for (int digit = 0; digit < DIGITS; digit++)
            mending->digits[digit] = fal_divisor(part.digits[digit]);
    }
    state->pass = fal_depthwise_interior(pass);
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    const DepthwisePass *pass = &state->pass;
    fal_depthwise_pass(plan->problem, chip_of(plan->device), &state->pass);
    const Config *config = &plan->candidate->config;
    Source sources[2];
    if (config->values[FIELD_MENDS])
        plan_mending(config, state, &sources[BORDER_KERNEL]);
    const Tiling tiling = fal_depthwise_tiling(pass, config);
    const Estimate estimate = fal_depthwise_estimate(pass, &tiling);

    DepthwiseParams *params = &state->params;
    state->launches.grid = (Grid){estimate.blocks, tiling.threads};
    params->tiles = (unsigned)(pass->weight_grad ? tiling.tiles : tiling.tiles * tiling.c_tiles);
    for (int digit = 0; digit < DIGITS; digit++)
        params->digits[digit] = fal_divisor(tiling.digits[digit]);
    for (int a = 0; a < AXES; a++) {
        params->source_size[a] = pass->source_size[a];
        params->target_size[a] = pass->target_size[a];
    }

    write_source(pass, &tiling, &estimate, false, &sources[MAIN_KERNEL]);
    if (pass->weight_grad) {
        /* The threads of a reducer then write neighbours. */
        state->launches.partials = fal_dense_partials(
            &pass->problem, estimate.splits, pass->channels_inner ? CHANNELS_INNER : TAPS_INNER);
        for (int dim = 0; dim < DIMS; dim++)
            params->partial_strides[dim] = state->launches.partials.strides[dim];
        params->split_stride = state->launches.partials.split_stride;
        params->splits = fal_divisor(estimate.splits);
        return fal_acquire_with_sum(plan, &sources[MAIN_KERNEL]);
    }
    int64_t strides[3 + AXES];
    state->first_weight = weight_strides(pass, strides) * pass->element_bytes;
    plan_packing(&tiling, state);
    plan_prefetch(state);
    TRY(fal_input_terms_prepare(plan));
    if (config->values[FIELD_PACKED])
        sources[PACK_KERNEL] = fal_pack_source("depthwise_pack", plan->problem);
    const int count = 1 + config->values[FIELD_PACKED] + config->values[FIELD_MENDS];
    return fal_kernels_acquire(plan->device, count, sources, state->launches.kernels);
}

static fal_status mend_borders(const State *state, DepthwiseParams *params, fal_stream stream)
{
    params->prefetch_end = 0;
    for (int a = 0; a < AXES; a++) {
        const Mending *mending = &state->mendings[a];
        if (mending->grid.blocks == 0)
            continue;
        params->tiles = mending->tiles;
        memcpy(params->digits, mending->digits, sizeof params->digits);
        params->borders[a] = mending->border;
        TRY(fal_kernel_launch(state->launches.kernels[BORDER_KERNEL], mending->grid,
                              (void *[]){params}, stream));
        params->borders[a] = (Border){0};
    }
    return FAL_OK;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const DepthwisePass *pass = &state->pass;
    DepthwiseParams params = state->params;
    TRY(fal_input_terms_launch(plan, operands, &params.input_norm));
    params.epilogue = fal_epilogue_params(&pass->problem, operands);
    params.source = fal_view(&pass->problem, operands, pass->roles[ROW_SOURCE]);
    params.target = fal_view(&pass->problem, operands, pass->roles[ROW_TARGET]);
    params.partials = operands->workspace;
    params.padding_value = operands->padding_value;
    if (!pass->weight_grad)
        params.weights = plan->candidate->packed
                             ? operands->packed
                             : (const char *)operands->data[WEIGHT] + state->first_weight;
    TRY(fal_launch_with_sum(plan, &pass->problem, (void *[]){&params}, operands));
    return mend_borders(state, &params, operands->stream);
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_STRICT |
                        CAN_PADDING_VALUE | CAN_SKIP_ZERO_TAPS | CAN_INPUT_NORM | CAN_WIDE_WEIGHTS},
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .pack = fal_pack,
    .run = run,
};

const Engine fal_gpu_depthwise = {
    .name = "depthwise",
    .passes = {&implementation, &implementation, &implementation},
};
