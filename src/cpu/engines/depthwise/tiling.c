#include "cpu/engines/depthwise/tiling.h"

#include "base/integers.h"
#include "shared/filter.h"

#include <math.h>

enum {
    MAX_TILE = 256,              /* vectors along an axis; longer runs gain nothing */
    MAX_SCRATCH_BYTES = 8 << 20, /* of a thread; far more than its cache */
    IN_PLACE_KIB = 256,    /* of the source that a tile keeps using, if there is no ring buffer */
    SHORT_ROW = 24,        /* pixels; an image with longer ones does better row by row */
    WHOLE_IMAGE_KIB = 128, /* and so does a larger one */
    ROW_END_BYTES = 256,   /* that memory streams in the time that it takes to start a long row */
    L1_WAY_BYTES = 4096,   /* addresses this far apart share a cache set */
    TASKS_PER_THREAD = 4,  /* evens out their ends */
    TAPS_PER_BORDER = 256, /* beside as many, it costs little to copy a border of the tile's size */
};

static void exchange_axes(Problem *problem, int a, int b)
{
    const Axis axis = problem->axes[a];
    problem->axes[a] = problem->axes[b];
    problem->axes[b] = axis;
    for (int role = 0; role < ROLES; role++) {
        int64_t *strides = problem->layouts[role].strides + SPATIAL;
        const int64_t stride = strides[a];
        strides[a] = strides[b];
        strides[b] = stride;
    }
}

/* An image with one channel has only its own axes to fill vectors with, so their order counts. */
static void arrange_single_channel(Tiling *tiling)
{
    if (tiling->problem.pass != FAL_FORWARD || tiling->problem.in_channels > 1)
        return;
    const Problem filter = fal_arrange_filter(&tiling->problem);
    if (is_single_channel(&filter)) {
        tiling->problem = filter;
        tiling->pixel = tiling->columns ? fal_interleave_pixels(&tiling->problem) : 1;
        tiling->long_rows = tiling->columns;
    }
}

/* The sum treats all axes alike. Unit axes move outwards. */
static void arrange_axes(Problem *problem)
{
    for (int round = 1; round < AXES; round++)
        for (int axis = WIDTH; axis > DEPTH; axis--)
            if (axis_is_unit(&problem->axes[axis]))
                exchange_axes(problem, axis, axis - 1);
}

/* With channels in the lanes an image's height becomes the depth, so that the ring buffer holds
 * single rows. A small image with channels first stays whole instead: its rows are too short to
 * stream from memory. */
static bool goes_by_rows(const Tiling *tiling, int ring_kib)
{
    const Axis *axes = tiling->problem.axes;
    if (tiling->columns || !axis_is_unit(&axes[DEPTH]))
        return false;
    double bytes = (double)tiling->planes * (double)tiling->unit_channels * tiling->real_bytes;
    for (int axis = HEIGHT; axis < AXES; axis++)
        bytes *= (double)(tiling->source == INPUT ? axes[axis].input : axes[axis].output) +
                 (double)axis_reach(&axes[axis]);
    return tiling->problem.layouts[tiling->source].strides[CHANNEL] == 1 ||
           axes[WIDTH].input > SHORT_ROW || bytes > (double)min64(ring_kib, WHOLE_IMAGE_KIB) * 1024;
}

static void span_forward(Span *span, const Axis *axis)
{
    span->source = axis->input;
    span->target = axis->output;
    span->stride = axis->stride;
    span->dilation = axis->dilation;
    span->tap_step = 1;
    span->low = -axis->before;
    span->reach = axis_reach(axis);
    span->phase_count = 1;
    span->phases[0].taps = (int32_t)axis->taps;
}

static void span_backward(Span *span, const Axis *axis)
{
    const Phases phases = fal_axis_phases(axis);
    span->source = axis->output;
    span->target = axis->input;
    span->stride = 1;
    span->dilation = phases.dilation;
    span->tap_step = phases.tap_step;
    span->phase_count = (int)axis->stride;
    span->low = -phases.before;
    span->reach = phases.reach;
    for (int p = 0; p < span->phase_count; p++)
        span->phases[p] = phases.each[p];
}

int64_t fal_depthwise_padded(const Tiling *tiling, int axis, int64_t count)
{
    if (axis == WIDTH && tiling->columns) {
        const int64_t spare = tiling->slide == WIDTH ? MIN_MICROTILE * tiling->lanes : 0;
        return round_up(count, tiling->lanes) + spare;
    }
    return axis == tiling->slide ? round_up(count, MIN_MICROTILE) : count;
}

static int64_t padded_extent(const Tiling *tiling, int axis)
{
    const Span *span = &tiling->spans[axis];
    return span_extent(span, fal_depthwise_padded(tiling, axis, span->tile));
}

static double ring_bytes(const Tiling *tiling)
{
    const double lanes = tiling->columns ? 1 : (double)(tiling->unit_filters * tiling->lanes);
    return (double)tiling->spans[DEPTH].reach * (double)padded_extent(tiling, HEIGHT) *
           (double)padded_extent(tiling, WIDTH) * (double)tiling->planes * lanes *
           tiling->source_bytes;
}

/* The positions that microkernels take at once. */
static int64_t granule(const Tiling *tiling, int axis)
{
    if (axis == WIDTH && tiling->columns)
        return (int64_t)tiling->lanes * (tiling->slide == WIDTH ? 2 * MIN_MICROTILE : 1);
    return axis == tiling->slide ? 2 * MIN_MICROTILE : 1;
}

/* Tiles become as equal as their granule allows. */
static void limit_tile(Tiling *tiling, int axis, int64_t limit)
{
    Span *span = &tiling->spans[axis];
    const int64_t even = ceil_div(span->positions, ceil_div(span->positions, limit));
    span->tile = min64(round_up(even, granule(tiling, axis)), span->positions);
    span->tiles = ceil_div(span->positions, span->tile);
    tiling->tiles = tiling->problem.batch;
    for (int a = 0; a < AXES; a++)
        tiling->tiles *= tiling->spans[a].tiles;
}

/* Halves the tile where that adds least border, along an axis from `outermost` on, unless the tile
 * is under `least_ratio` times its border. A row's ends count as border too, since they interrupt
 * the stream from memory. */
static bool halve_tile(Tiling *tiling, int outermost, double least_ratio)
{
    int best = NO_AXIS;
    double best_ratio = 0;
    const int64_t row_end = tiling->long_rows ? ROW_END_BYTES / tiling->real_bytes : 0;
    for (int axis = outermost; axis < AXES; axis++) {
        const Span *span = &tiling->spans[axis];
        const int64_t least = granule(tiling, axis);
        const int64_t border = span->reach + (axis == WIDTH ? max64(least, row_end) : 0);
        const double ratio = (double)(span->tile * span->stride) / (double)border;
        if (span->tile >= 2 * least && ratio >= least_ratio && ratio > best_ratio) {
            best = axis;
            best_ratio = ratio;
        }
    }
    if (best != NO_AXIS)
        limit_tile(tiling, best, ceil_div(tiling->spans[best].tile, 2));
    return best != NO_AXIS;
}

static bool is_balanced(int64_t tasks, int threads)
{
    return (threads <= FEW_THREADS && tasks % threads == 0) ||
           tasks >= (int64_t)TASKS_PER_THREAD * threads;
}

static void choose_tiles(Tiling *tiling, double ring_limit)
{
    const int threads = tiling->problem.threads;
    const bool wide = tiling->long_rows || (tiling->columns && tiling->slide == WIDTH);
    limit_tile(tiling, DEPTH, tiling->spans[DEPTH].positions);
    limit_tile(tiling, HEIGHT, MAX_TILE);
    limit_tile(tiling, WIDTH, (int64_t)MAX_TILE * (wide ? tiling->lanes : 1));
    while (ring_bytes(tiling) > ring_limit && halve_tile(tiling, HEIGHT, 1))
        continue;
    const double least_ratio = fmin(1, (double)TAPS_PER_BORDER / (double)tiling->taps);
    while (!is_balanced(tiling->units * tiling->tiles, threads) &&
           halve_tile(tiling, DEPTH, least_ratio))
        continue;

    tiling->splits = 1;
    while (tiling->splits < tiling->tiles && !is_balanced(tiling->units * tiling->splits, threads))
        tiling->splits++;
}

/* An odd number of vectors, so that like places of neighbours fall in different cache sets. */
static int64_t staggered(int64_t reals, int64_t lanes)
{
    return (ceil_div(reals, lanes) | 1) * lanes;
}

static void lay_out_scratch(Tiling *tiling)
{
    const int64_t lanes = tiling->lanes;
    const bool columns = tiling->columns;
    const int64_t blocks = columns ? 1 : tiling->unit_filters;
    Span *spans = tiling->spans;
    Scratch *scratch = &tiling->scratch;

    /* Rows of columns start so that the source's first is aligned, and loads may overrun them. */
    const int64_t width = padded_extent(tiling, WIDTH);
    scratch->ring = columns ? modulo(spans[WIDTH].low, lanes) : 0;
    spans[WIDTH].pitch = columns ? 1 : lanes;
    spans[HEIGHT].pitch = staggered(columns ? width + lanes - 1 : width * lanes, lanes);
    scratch->plane = staggered(spans[HEIGHT].pitch * padded_extent(tiling, HEIGHT), lanes);
    scratch->block = columns ? lanes : staggered(scratch->plane * tiling->planes, lanes);
    spans[DEPTH].pitch = columns ? scratch->plane * tiling->planes : scratch->block * blocks;

    /* A filter ends with its channel's terms of the epilogue. With columns, a weight gradient has a
     * second set of accumulators, for the vector that is only partly filled. */
    const Layout *layouts = tiling->problem.layouts;
    const bool is_weight_grad = result_role(&tiling->problem) == WEIGHT;
    const int terms = 1 + (layouts[SCALE].type != 0) + (layouts[ACTIVATION_WEIGHT].type != 0);
    scratch->filter = filter_reals(tiling) + terms * lanes;
    scratch->weights = tiling->in_place ? 0 : spans[DEPTH].pitch * spans[DEPTH].reach + lanes;
    for (int axis = 0; axis < AXES && tiling->in_place; axis++)
        spans[axis].pitch = tiling->problem.layouts[tiling->source].strides[SPATIAL + axis];
    const int64_t sets = tiling->unit_filters * (columns && is_weight_grad ? 2 : 1);
    scratch->stage = scratch->weights + sets * scratch->filter;

    const int64_t row = spans[WIDTH].tile * spans[WIDTH].phase_count;
    scratch->stage_step = columns ? staggered(row, lanes) : lanes;
    scratch->stage_block = columns ? lanes : staggered(row * lanes, lanes);
    int64_t stage =
        columns ? scratch->stage_step * spans[HEIGHT].tile : scratch->stage_block * blocks;
    if (tiling->in_place && !tiling->staged)
        stage = 0;
    scratch->addend = scratch->stage + stage;

    const int64_t reals = scratch->addend + (is_weight_grad ? sets * scratch->filter : stage);
    const int64_t tap_groups = tiling->planes * tiling->taps * (int64_t)sizeof(TapGroup);
    scratch->unit = (size_t)round_up(reals * tiling->real_bytes, SCRATCH_ALIGNMENT);
    scratch->prefetch = scratch->unit + SCRATCH_ALIGNMENT;
    scratch->tap_groups =
        scratch->prefetch + (size_t)round_up(sizeof tiling->prefetch, SCRATCH_ALIGNMENT);
    scratch->totals = scratch->tap_groups + (size_t)round_up(tap_groups, SCRATCH_ALIGNMENT);
    const size_t end = scratch->totals + (is_weight_grad ? totals_bytes(tiling) : 0);
    scratch->bytes = (size_t)round_up((int64_t)end, SCRATCH_ALIGNMENT);
}

static bool kernels_take(const Tiling *tiling, const Layout *layout)
{
    return (int)fal_type_size(layout->type) == tiling->real_bytes ||
           (layout->type == FAL_BFLOAT16 && tiling->kernels->forward_narrow && !tiling->columns);
}

/* Microkernels can work on a tensor whose lanes are neighbours and need no more work. */
static bool needs_stage(const Tiling *tiling)
{
    const Problem *problem = &tiling->problem;
    const Layout *layout = &problem->layouts[tiling->target];
    const bool stores_directly =
        result_role(problem) == WEIGHT || (!problem->layouts[ADDEND].type && !problem->activation);
    return !stores_directly || !kernels_take(tiling, layout) ||
           layout->strides[tiling->columns ? SPATIAL + WIDTH : CHANNEL] != 1;
}

/* A plain depthwise layer with channels last. */
static bool reads_in_place(const Tiling *tiling)
{
    const Problem *problem = &tiling->problem;
    const Layout *layout = &problem->layouts[tiling->source];
    double span = 0; /* of a window, which tap groups count in 32 bits */
    for (int axis = 0; axis < AXES; axis++)
        span += (double)tiling->spans[axis].reach * fabs((double)layout->strides[SPATIAL + axis]);
    return !tiling->columns && tiling->planes == 1 && tiling->filters == 1 &&
           has_zero_padding(tiling) && layout->strides[CHANNEL] == 1 &&
           kernels_take(tiling, layout) &&
           (problem->groups % tiling->lanes == 0 || tiling->kernels->masks_loads) &&
           span < INT32_MAX;
}

/* Whether all pixels of a microtile share a set of L1, which has too few ways for a long one. A
 * long filter gains more from its length than it loses, and a pair of blocks has half the pixels.
 */
static bool pixels_collide(const Tiling *tiling)
{
    const int64_t step = tiling->problem.layouts[tiling->source].strides[SPATIAL + WIDTH];
    return tiling->in_place && !tiling->pairs && result_role(&tiling->problem) != WEIGHT &&
           tiling->taps <= MAX_GROUP_TAPS && step * tiling->source_bytes % L1_WAY_BYTES == 0;
}

static void choose_microkernel(Tiling *tiling)
{
    const DepthwiseKernels *kernels = tiling->kernels;
    const Layout *layouts = tiling->problem.layouts;
    tiling->source_bytes =
        tiling->in_place ? (int)fal_type_size(layouts[tiling->source].type) : tiling->real_bytes;
    tiling->target_bytes =
        tiling->staged ? tiling->real_bytes : (int)fal_type_size(layouts[tiling->target].type);
    const bool narrow = tiling->source_bytes < tiling->real_bytes;
    const bool is_weight_grad = result_role(&tiling->problem) == WEIGHT;
    if (tiling->columns)
        tiling->microkernel =
            is_weight_grad ? kernels->weight_grad_columns : kernels->forward_columns;
    else if (narrow)
        tiling->microkernel =
            is_weight_grad ? kernels->weight_grad_narrow : kernels->forward_narrow;
    else
        tiling->microkernel = is_weight_grad ? kernels->weight_grad : kernels->forward;
}

static bool choose_units(Tiling *tiling, int64_t blocks)
{
    const int64_t channels = tiling->problem.groups * tiling->filters;
    if (tiling->columns) {
        tiling->unit_channels = tiling->unit_filters = tiling->filters;
        tiling->units = tiling->problem.groups;
        return tiling->filters <= MAX_UNIT_LANES;
    }
    const int64_t all_blocks = ceil_div(channels, tiling->lanes);
    tiling->units = ceil_div(all_blocks, blocks);
    tiling->unit_filters = ceil_div(all_blocks, tiling->units);
    if (tiling->pairs)
        tiling->unit_filters = round_up(tiling->unit_filters, 2);
    tiling->unit_channels = tiling->unit_filters * tiling->lanes;
    tiling->units = ceil_div(channels, tiling->unit_channels);
    return blocks < 2 * all_blocks &&
           tiling->unit_channels <= (tiling->in_place ? MAX_IN_PLACE_LANES : MAX_UNIT_LANES);
}

/* Taps share their loads if they lie as far apart as the pixels of a microtile. */
static void choose_sliding(Tiling *tiling, bool along_rows)
{
    const Span *span = &tiling->spans[tiling->slide];
    tiling->group_step = 1;
    if (tiling->columns && tiling->slide == WIDTH) {
        tiling->sliding = along_rows;
        tiling->group_step = along_rows ? tiling->lanes : 1;
    } else if (!tiling->columns && span->dilation == 1 && span->stride < span->phases[0].taps) {
        tiling->sliding = true;
        tiling->group_step = (int)span->stride;
    } else {
        tiling->sliding = span->stride == span->dilation;
    }
}

/* Small groups pay only in a tile that is long enough for medium microtiles to fill most of it. */
static int choose_group_taps(const Tiling *tiling)
{
    const int slide = tiling->slide;
    const int64_t pixels = tiling->spans[slide].tile / (slide == WIDTH ? tiling->lanes : 1);
    const bool medium = tiling->weight_lanes == 1 && tiling->microtile == MIN_MICROTILE &&
                        tiling->problem.axes[slide].taps >= MAX_GROUP_TAPS &&
                        pixels > (int64_t)4 * MIN_MICROTILE;
    if (!tiling->sliding)
        return 1;
    if (tiling->weight_lanes == 1 && tiling->microtile > MIN_MICROTILE)
        return LONG_GROUP_TAPS;
    return medium ? MEDIUM_GROUP_TAPS : MAX_GROUP_TAPS;
}

static bool has_narrow_filter(const Tiling *tiling)
{
    return !tiling->columns && result_role(&tiling->problem) != WEIGHT &&
           tiling->problem.axes[WIDTH].taps <= NARROW_FILTER_TAPS &&
           tiling->spans[WIDTH].tile > (int64_t)2 * MIN_MICROTILE;
}

bool fal_cpu_depthwise_tiling(const Problem *problem, Isa isa, const Config *config, Tiling *tiling)
{
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    const bool columns = config->values[CONFIG_COLUMNS];
    const int ring_kib = config->values[CONFIG_RING_KIB];
    *tiling = (Tiling){
        .problem = *problem,
        .source = source_role(problem),
        .target = backward ? INPUT : OUTPUT,
        .planes = source_channels(problem),
        .filters = result_channels(problem),
        .taps = fal_problem_taps(problem),
        .kernels = SIMD_PICK(fal_depthwise_kernels, isa, problem->type),
        .moves = SIMD_PICK(fal_depthwise_moves, isa, problem->type),
        .lanes = isa_lanes(isa, problem->type),
        .weight_lanes =
            columns && result_role(problem) != WEIGHT ? 1 : isa_lanes(isa, problem->type),
        .real_bytes = real_bytes(problem->type),
        .microtile = fal_isa_facts(isa)->registers >= 32 ? 2 * MIN_MICROTILE : MIN_MICROTILE,
        .pixel = 1,
        .columns = columns,
        .in_place = ring_kib == 0,
    };
    tiling->pairs = tiling->in_place && problem->layouts[tiling->source].type == FAL_BFLOAT16 &&
                    result_role(problem) != WEIGHT;
    arrange_single_channel(tiling);
    arrange_axes(&tiling->problem);
    const Axis *axes = tiling->problem.axes;
    if ((columns && axes[WIDTH].stride > 1) || !choose_units(tiling, config->values[CONFIG_BLOCKS]))
        return false;
    if (goes_by_rows(tiling, ring_kib))
        exchange_axes(&tiling->problem, DEPTH, HEIGHT);
    for (int axis = 0; axis < AXES; axis++) {
        Span *span = &tiling->spans[axis];
        (backward ? span_backward : span_forward)(span, &axes[axis]);
        span->positions = ceil_div(span->target, span->phase_count);
    }
    const bool along_rows = config->values[CONFIG_COLUMNS] == ALONG_ROWS;
    if (along_rows && !(is_single_channel(&tiling->problem) && axes[WIDTH].dilation == 1 &&
                        axes[WIDTH].taps > tiling->lanes))
        return false;
    tiling->slide = columns && !along_rows && !axis_is_unit(&axes[HEIGHT]) ? HEIGHT : WIDTH;
    choose_sliding(tiling, along_rows);
    tiling->staged = needs_stage(tiling);
    if (tiling->in_place && !reads_in_place(tiling))
        return false;
    choose_microkernel(tiling);
    if (pixels_collide(tiling))
        tiling->microtile = MIN_MICROTILE;

    choose_tiles(tiling, (tiling->in_place ? IN_PLACE_KIB : ring_kib) * 1024.0);
    if (ring_bytes(tiling) > MAX_SCRATCH_BYTES)
        return false;
    tiling->group_taps = choose_group_taps(tiling);
    if (has_narrow_filter(tiling) && tiling->microtile == MIN_MICROTILE && !pixels_collide(tiling))
        tiling->microtile = NARROW_FILTER_MICROTILE;
    lay_out_scratch(tiling);
    fal_depthwise_plan_prefetch(tiling, isa);
    const bool is_weight_grad = result_role(problem) == WEIGHT;
    tiling->work.items = tiling->units * (is_weight_grad ? tiling->splits : tiling->tiles);
    tiling->work.seconds = fal_cpu_depthwise_seconds(tiling, isa);
    /* Most of the room for tap groups stays unused, and the filter's room bounds it. */
    const Scratch *scratch = &tiling->scratch;
    return scratch->bytes - (scratch->totals - scratch->tap_groups) <= MAX_SCRATCH_BYTES;
}

/* Room to align it, each thread's scratch, and then the totals of the splits. */
size_t fal_cpu_depthwise_workspace(const Tiling *tiling)
{
    const bool is_split = result_role(&tiling->problem) == WEIGHT && tiling->splits > 1;
    return SCRATCH_ALIGNMENT + (size_t)tiling->problem.threads * tiling->scratch.bytes +
           (is_split ? (size_t)tiling->work.items * totals_bytes(tiling) : 0);
}
