/* The depthwise engine's cost model: counts a tiling's steps, and prices each kind. Vector work is
 * counted in slots, the time of one vector FMA at the peak rate, and the rest in nanoseconds. The
 * coefficients are a least-squares fit to times on one core. */
#include "plan/cost.h"
#include "cpu/engines/depthwise/tiling.h"

#include <math.h>

FITTED(FMA_SLOTS, 0.83);       /* as the microkernel achieves it */
FITTED(READ_SLOTS, 0.6);       /* a vector of the ring buffer, for a tap group */
FITTED(SPLIT_READ_SLOTS, 1.1); /* the same, if it straddles two cache lines */
FITTED(ACC_UPDATE_SLOTS, 1.2); /* a tap's accumulator in the weight gradient */
FITTED(COPY_SLOTS, 5);         /* a vector between a tensor and the scratch */
FITTED(TRANSPOSE_SLOTS, 7.2);  /* the same, through a transposition */

FITTED(FAR_READ_NS, 0.08);     /* a cache line of the ring buffer or the weights that L1 has lost */
FITTED(TAP_GROUP_NS, 0.96);    /* starting one, in a microtile */
FITTED(MICROTILE_NS, 4.9);     /* starting and ending one */
FITTED(ELEMENT_NS, 0.72);      /* moving an element alone */
FITTED(CALL_NS, 39);           /* of a move or a microkernel */
FITTED(TASK_NS, 68);           /* starting a tile */
FITTED(LINE_NS, 0.63);         /* a cache line of a tensor */
FITTED(RUN_NS, 3.7);           /* starting a run of such lines */
FITTED(COLD_LINE_NS, 0.84);    /* more for a line that L3 is unlikely to hold */
FITTED(SCRATCH_LINE_NS, 0.33); /* a cache line of each task's scratch */

FITTED(COLD_RUN_LINES, 4); /* starting a cold run costs as much as this many lines */

/* What the fit takes a run to have of L1 and of L3. */
static const double L1_BYTES = 32 << 10;
static const double L3_BYTES = 24 << 20;

/* A mebibyte of scratch is this much slower, since a task rarely has the cache to itself. On a Xeon
 * twice as much chooses best, which is the root of its `l2_cost`. */
FITTED(CROWDING, 0.12);

typedef struct {
    double slots, ns;
} Cost;

static double up(double count, double unit)
{
    return ceil(count / unit);
}

/* Moving `pixels` pixels of `lanes` lanes, `times` times. */
static void count_moves(const Tiling *tiling, Cost *cost, int64_t lane_step, int64_t pixel_step,
                        double lanes, double pixels, double times)
{
    const double vector = tiling->lanes;
    const double blocks = up(lanes, vector) * times;
    cost->ns += CALL_NS * times;
    if (lane_step == 1 || lane_step == 0)
        cost->slots += COPY_SLOTS * blocks * pixels;
    else if (pixel_step == 1)
        cost->slots += TRANSPOSE_SLOTS * blocks * up(pixels, vector) * vector;
    else
        cost->ns += ELEMENT_NS * blocks * pixels * vector;
}

/* Moving `times` boxes of a tensor's rows and columns, each with the unit's lanes. */
static void count_image(const Tiling *tiling, Cost *cost, Role role, double rows, double columns,
                        double times)
{
    const int64_t *strides = tiling->problem.layouts[role].strides;
    if (tiling->columns)
        count_moves(tiling, cost, strides[SPATIAL + WIDTH], strides[SPATIAL + HEIGHT], columns,
                    rows, times);
    else
        count_moves(tiling, cost, strides[CHANNEL], strides[SPATIAL + WIDTH],
                    (double)tiling->unit_channels, columns, times * rows);
}

/* The source positions of an average tile that are not padding. */
static double filled(const Span *span)
{
    const double tile = (double)span->positions / (double)span->tiles;
    return fmin((tile - 1) * (double)span->stride + (double)span->reach, (double)span->source);
}

/* The share of the taps along an axis that meet no padding. */
static double share_inside(const Span *span)
{
    const double before = fmax(-(double)span->low, 0);
    const double after =
        fmax((double)(span_extent(span, span->positions) + span->low - span->source), 0);
    const double outside = (before * (before + 1) + after * (after + 1)) / 2 / (double)span->stride;
    return fmax(1 - outside / (double)span->reach / (double)span->positions, 0.1);
}

/* Whether most vectors of the source straddle two cache lines. */
static bool splits_reads(const Tiling *tiling)
{
    const int64_t pixel = tiling->spans[WIDTH].pitch * tiling->source_bytes;
    return tiling->lanes * tiling->real_bytes == LINE_BYTES &&
           (tiling->columns || (tiling->in_place && pixel % LINE_BYTES != 0));
}

static void count_kernels(const Tiling *tiling, Cost *cost)
{
    const Span *spans = tiling->spans;
    const int slide = tiling->slide;
    const bool is_weight_grad = result_role(&tiling->problem) == WEIGHT;
    double vectors[AXES] = {(double)spans[DEPTH].positions, (double)spans[HEIGHT].positions,
                            (double)spans[WIDTH].positions};
    if (tiling->columns)
        vectors[WIDTH] = up(vectors[WIDTH], tiling->lanes);
    const double tiles = (double)spans[slide].tiles;
    const double length = vectors[slide] / tiles;
    const double lines = (double)tiling->problem.batch * (double)tiling->units *
                         (double)tiling->unit_filters * vectors[DEPTH] *
                         vectors[slide == WIDTH ? HEIGHT : WIDTH] * tiles;
    const double microtiles = up(length, tiling->microtile);
    const double pixels = fmax(length + (is_weight_grad ? 0 : 1), MIN_MICROTILE);

    const double phases =
        spans[DEPTH].phase_count * spans[HEIGHT].phase_count * spans[WIDTH].phase_count;
    double taps = (double)(tiling->planes * tiling->taps) * share_inside(&spans[DEPTH]);
    if (!tiling->columns && has_zero_padding(tiling))
        taps *= share_inside(&spans[HEIGHT]) * share_inside(&spans[WIDTH]);
    const double along =
        fmax((double)tiling->problem.axes[slide].taps / spans[slide].phase_count, 1);
    const double tap_groups = tiling->sliding ? taps / along * tiling->group_step *
                                                    up(along / tiling->group_step, MAX_GROUP_TAPS)
                                              : taps;
    const double reads = lines * (tap_groups * pixels + (2 * taps - tap_groups) * microtiles);
    cost->slots += FMA_SLOTS * lines * taps * pixels;
    const bool split = splits_reads(tiling);
    cost->slots += (split ? SPLIT_READ_SLOTS : READ_SLOTS) * reads;
    cost->ns += TAP_GROUP_NS * lines * microtiles * tap_groups;
    if (is_weight_grad)
        cost->slots += ACC_UPDATE_SLOTS * lines * microtiles * taps;
    cost->ns += MICROTILE_NS * lines * microtiles * phases;

    const double bytes = (double)tiling->scratch.stage * tiling->real_bytes;
    const double rows = tiling->columns ? (double)tiling->problem.axes[WIDTH].taps : 1;
    if (tiling->in_place || bytes > L1_BYTES)
        cost->ns += FAR_READ_NS * reads / rows * tiling->lanes * tiling->source_bytes / LINE_BYTES;
}

/* The cache lines of a tensor that `times` depths of a tile touch. */
static void count_lines(const Tiling *tiling, Cost *cost, const Prefetch *box, double times)
{
    double runs = times;
    for (int level = 0; level < PREFETCH_LEVELS; level++)
        runs *= fmax((double)box->levels[level].count, 1);
    const double cold = fmax(1 - L3_BYTES / fal_problem_bytes(&tiling->problem), 0);
    cost->ns += RUN_NS * runs;
    cost->ns += LINE_NS * runs * (double)box->run_lines;
    cost->ns += COLD_LINE_NS * runs * ((double)box->run_lines + COLD_RUN_LINES) * cold;
}

static void count_tasks(const Tiling *tiling, Cost *cost)
{
    const Problem *problem = &tiling->problem;
    const Span *spans = tiling->spans;
    const double tiles = (double)tiling->units * (double)tiling->tiles;
    const double depths = tiles * (double)spans[DEPTH].positions / (double)spans[DEPTH].tiles;
    const double slices = tiles * filled(&spans[DEPTH]);
    const double planes = slices * (double)tiling->planes;
    if (!tiling->in_place)
        count_image(tiling, cost, tiling->source, filled(&spans[HEIGHT]), filled(&spans[WIDTH]),
                    planes);

    const fal_padding_mode mode = problem->padding_mode;
    if (tiling->columns && (mode == FAL_PAD_REFLECT || mode == FAL_PAD_SYMMETRIC)) {
        const Span *width = &spans[WIDTH];
        const int64_t mirrored = max64(span_extent(width, width->positions) - width->source, 0);
        cost->ns +=
            ELEMENT_NS * planes * filled(&spans[HEIGHT]) * (double)mirrored / (double)width->tiles;
    }

    const double filters = tiling->columns ? (double)tiling->filters : 1;
    const double rows = (double)spans[HEIGHT].target / (double)spans[HEIGHT].tiles;
    const double columns = (double)spans[WIDTH].target / (double)spans[WIDTH].tiles;
    const double results = depths * spans[DEPTH].phase_count * filters;
    if (tiling->staged)
        count_image(tiling, cost, tiling->target, rows, columns, results);
    if (problem->layouts[ADDEND].type && result_role(problem) != WEIGHT)
        count_image(tiling, cost, ADDEND, rows, columns, results);
    cost->ns += CALL_NS * (results * (tiling->slide == HEIGHT ? spans[HEIGHT].phase_count : rows) *
                               spans[WIDTH].phase_count +
                           depths);

    double loads = (double)tiling->work.items;
    if (result_role(problem) != WEIGHT)
        loads = fmin(loads, loads / (double)unit_run(tiling) + problem->threads - 1);
    const double weights = loads * (double)tiling->planes * filters;
    count_moves(tiling, cost, tiling->columns ? 0 : 2, 1,
                tiling->columns ? 1 : (double)tiling->unit_channels, (double)tiling->taps, weights);
    cost->ns += TASK_NS * tiles;
    cost->ns += SCRATCH_LINE_NS * tiles * (double)tiling->scratch.bytes / LINE_BYTES;
    count_lines(tiling, cost, &tiling->prefetch[0],
                slices / (double)min64(spans[DEPTH].stride, spans[DEPTH].reach));
    count_lines(tiling, cost, &tiling->prefetch[1], depths);
}

double fal_cpu_depthwise_seconds(const Tiling *tiling, Isa isa)
{
    Cost cost = {0};
    count_kernels(tiling, &cost);
    count_tasks(tiling, &cost);
    const IsaFacts *facts = fal_isa_facts(isa);
    const double seconds = cost.slots * facts->fma_seconds + cost.ns * 1e-9;
    const double crowding = CROWDING * sqrt(facts->l2_cost);
    return seconds * (1 + crowding * (double)tiling->scratch.bytes / (1 << 20));
}
