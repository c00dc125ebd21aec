/* The cost model. */
#include "cpu/engines/bf16/tiling.h"
#include "cpu/runtime/cpu.h"

#include <math.h>
#include <stdlib.h>

/* What one item does, in units that each have a cost. A line is 64 bytes. */
typedef enum {
    TILE_PRODUCTS,
    STORED_TILES,
    ADDED_TILES,
    GEMMS,
    COPIED_LINES,
    TRANSPOSED_LINES,
    GATHERED_ELEMENTS,
    COPIES,
    ROUNDED_LINES,
    STORES,
    IMAGE_LINES, /* these two come from a shared cache, or go there */
    FILTER_LINES,
    ITEMS,
    UNITS
} Unit;

/* A least-squares fit to 2,000 timings on 16 cores of an Emerald Rapids, with an error of 26%. */
static const double NANOSECONDS[UNITS] = {
    [TILE_PRODUCTS] = 17, [STORED_TILES] = 10,    [ADDED_TILES] = 45,      [GEMMS] = 100,
    [COPIED_LINES] = 2,   [TRANSPOSED_LINES] = 4, [GATHERED_ELEMENTS] = 1, [COPIES] = 28,
    [ROUNDED_LINES] = 4,  [STORES] = 30,          [IMAGE_LINES] = 6,       [FILTER_LINES] = 11,
    [ITEMS] = 700,
};

/* The other engines' models give about this share of their times on that machine. */
static const double COMMON_SCALE = 0.6;

/* A vdpbf16ps as the GEMM achieves it on Zen 5, beside the FMAs of the other engines. */
static const double DOT_SLOTS = 1.08;

typedef struct {
    double of[UNITS];
} Counts;

static double parts_of(int64_t count, int64_t part)
{
    return (double)ceil_div(count, part);
}

static double seconds_of(const Tiling *tiling, Counts counts)
{
    double seconds = 0;
    if (tiling->method.unit == BF16_VECTORS) {
        const double dot = fal_isa_facts(ISA_AVX512)->fma_seconds * fal_isa_dot_cost();
        seconds = counts.of[TILE_PRODUCTS] * TILE * TILE * dot * DOT_SLOTS;
        counts.of[TILE_PRODUCTS] = 0;
    }
    for (int unit = 0; unit < UNITS; unit++)
        seconds += counts.of[unit] * NANOSECONDS[unit] * COMMON_SCALE * 1e-9;
    return seconds;
}

/* The channels of an average block. */
static int64_t channels(const Tiling *tiling, int e)
{
    return ceil_div(tiling->totals[e], tiling->blocks[e]);
}

static void count_copies(Counts *counts, double copies, int64_t rows, int64_t row_stride,
                         int64_t columns, int64_t column_stride)
{
    counts->of[COPIES] += copies;
    if (column_stride == 1 || columns == 1)
        counts->of[COPIED_LINES] += copies * (double)rows * parts_of(columns, SLAB);
    else if (row_stride == 1)
        counts->of[TRANSPOSED_LINES] +=
            copies * (double)round_up(rows, TILE) * parts_of(columns, SLAB);
    else
        counts->of[GATHERED_ELEMENTS] += copies * (double)rows * (double)columns;
}

/* The cache lines of a block of an image. A run that ends within its tensor shares a line. */
static double image_lines(const Tiling *tiling, int factor)
{
    const Shape *shape = tiling->shape;
    const View *view = &shape->views[factor];
    const int e = factor == SOURCE ? SOURCES : TARGETS;
    const int64_t count = e == SOURCES && is_merged(tiling) ? shape->sources : channels(tiling, e);
    const bool last = view->strides[e] == 1;
    double elements = (double)count;
    double run = last ? elements : 1;
    for (int a = INNER; a >= 0; a--) {
        const BoxAxis *box = &tiling->axes[a];
        const int64_t length = factor == TARGET ? tiling->sizes[a] * shape->axes[a].spacing
                               : a == INNER     ? source_span(&shape->axes[a], tiling->sizes[a])
                                                : box->planes * box->length;
        const double used = (double)min64(length, image_size(shape, factor, a));
        elements *= used;
        run *= (double)view->strides[a] == run ? used : 1;
    }
    return elements / SLAB + elements / run;
}

static void count_source(const Tiling *tiling, double boxes, Counts *counts)
{
    const Shape *shape = tiling->shape;
    const int64_t *strides = shape->views[SOURCE].strides;
    const BoxAxis *inner = &tiling->axes[INNER];
    double rows = boxes;
    for (int a = 0; a < INNER; a++)
        rows *= (double)(tiling->axes[a].planes * tiling->axes[a].length);
    count_copies(counts, rows, source_span(&shape->axes[INNER], tiling->sizes[INNER]),
                 strides[INNER], is_merged(tiling) ? shape->sources : channels(tiling, SOURCES),
                 strides[SOURCES]);
    counts->of[COPIES] += shape->axes[INNER].before > 0 ? rows : 0;
    if (stages_rows(tiling))
        count_copies(counts, rows * (double)inner->planes, inner->length, 0,
                     channels(tiling, SOURCES), 1);
    counts->of[COPIED_LINES] += boxes * (double)(tiling->slabs * tiling->slab_rows);
    counts->of[IMAGE_LINES] += boxes * image_lines(tiling, SOURCE);
}

/* About what fal_bf16_cover gives. */
static int64_t covering_runs(const Tiling *tiling, int length)
{
    int64_t runs = ceil_div(tiling->sizes[INNER], length);
    int64_t flat = tiling->sizes[INNER];
    for (int a = INNER - 1; a >= 0; a--) {
        flat += (tiling->sizes[a] - 1) * tiling->axes[a].pitch;
        runs = min64(runs * tiling->sizes[a], ceil_div(flat, length));
    }
    return runs;
}

/* The share of the steps that are not skipped as blank, which only whole strips are. The weight
 * gradient gets no such credit: with it, it was chosen over faster engines. */
static double share_kept(const Tiling *tiling)
{
    enum { MOST_TAPS = 8 }; /* more take too long to count */
    double share = 1;
    for (int a = 0; a < GRID && skips_blanks(tiling); a++) {
        const ShapeAxis *axis = &tiling->shape->axes[a];
        if (axis->taps > MOST_TAPS || separate_taps(tiling, a) == 1 ||
            (a == INNER && axis->before < STRIP / 2))
            continue;
        const int64_t total = tiling->totals[a];
        const double ragged =
            fmin(STRIP / (double)tiling->axes[a].pitch, (double)tiling->sizes[a] / 2);
        double skipped = 0;
        for (int64_t tap = 0; tap < axis->taps; tap++) {
            const Inside inside = positions_inside(axis, tap_offset(axis, tap), 0, total);
            skipped += fmax((double)inside.first - ragged, 0) +
                       fmax((double)(total - inside.end) - ragged, 0);
        }
        share *= 1 - skipped / (double)(axis->taps * total);
    }
    return share;
}

/* `gemms` of them have `steps` in all, and the first `fresh` do not accumulate. */
static void count_gemms(Counts *counts, int64_t m_tiles, int64_t n_tiles, double steps,
                        double gemms, double fresh)
{
    const double tiles = (double)m_tiles * (double)n_tiles;
    counts->of[TILE_PRODUCTS] += tiles * steps;
    counts->of[STORED_TILES] += tiles * gemms;
    counts->of[ADDED_TILES] += tiles * (gemms - fresh);
    counts->of[GEMMS] += gemms * parts_of(n_tiles, 2);
}

static void count_stores(Counts *counts, double stores, int64_t lines, int64_t length,
                         int64_t along)
{
    counts->of[STORES] += stores;
    counts->of[ROUNDED_LINES] += stores * (double)lines * parts_of(length, PANEL);
    if (along != 1)
        counts->of[TRANSPOSED_LINES] +=
            stores * (double)round_up(length, TILE) * parts_of(lines, SLAB);
}

/* The rows of a block of the target, and their length. */
static int64_t target_rows(const Tiling *tiling)
{
    return tiling->sizes[0] * tiling->sizes[1] * (tiling->joined ? 1 : tiling->sizes[2]);
}

static int64_t row_length(const Tiling *tiling)
{
    return tiling->sizes[INNER] * (tiling->joined ? tiling->sizes[2] : 1);
}

static void count_filter_parts(const Tiling *tiling, double parts, Counts *counts)
{
    const int64_t *strides = tiling->shape->views[FILTER].strides;
    const double slabs = parts * (double)tiling->slabs;
    const double lines = slabs * (double)tiling->taps * SLAB;
    if (strides[TARGETS] == 1 || llabs(strides[SOURCES]) <= tiling->taps)
        count_copies(counts, slabs * (double)tiling->taps, SLAB, 1, PANEL, strides[TARGETS]);
    else
        count_copies(counts, slabs * SLAB, tiling->taps, 1, PANEL, strides[TARGETS]);
    counts->of[COPIED_LINES] += 2 * lines;
    counts->of[FILTER_LINES] += lines;
}

static void count_forward(Tiling *tiling, Counts *item, Counts *filter)
{
    const Shape *shape = tiling->shape;
    const int64_t spacing = shape->axes[INNER].spacing;
    const int64_t targets = channels(tiling, TARGETS);
    const double k_blocks = (double)tiling->blocks[SOURCES];
    const double phases = (double)tiling->phases;
    const double steps = (double)tiling->taps * parts_of(tiling->totals[SOURCES], SLAB);
    const double products =
        tiling->method.unit == BF16_VECTORS
            ? (double)tiling->taps * parts_of(tiling->totals[SOURCES], 2) * 2 / SLAB
            : steps;
    const double gemms =
        k_blocks * phases * parts_of(tiling->taps * tiling->slabs, tiling->phases * MAX_GEMM_STEPS);
    if (reads_in_place(tiling)) {
        item->of[COPIED_LINES] += (double)(tiling->slabs * tiling->flat);
        item->of[IMAGE_LINES] += image_lines(tiling, SOURCE);
    } else {
        count_source(tiling, k_blocks, item);
    }
    count_gemms(item, covering_runs(tiling, TILE), ceil_div(targets, TILE),
                products * share_kept(tiling), gemms, phases);
    count_stores(item, (double)target_rows(tiling) * phases / (double)spacing,
                 row_length(tiling) * spacing, targets, shape->views[TARGET].strides[TARGETS]);
    item->of[IMAGE_LINES] += image_lines(tiling, TARGET);

    tiling->filter_work.items = tiling->method.prepacked ? filter_parts(tiling) : 0;
    if (!tiling->method.prepacked) {
        count_filter_parts(tiling, k_blocks * parts_of(targets, PANEL), item);
        return;
    }
    count_filter_parts(tiling, (double)filter_parts(tiling), filter);
    /* A thread's next item has the same target channels, and may find their weights in its cache.
     */
    const double lines = steps * parts_of(targets, PANEL) * SLAB;
    const bool stay =
        lines * LINE_BYTES + (double)tiling->scratch < 0.7 * (double)tiling->method.cache_bytes;
    const int64_t uses =
        min64(position_blocks(tiling), ceil_div(tiling->results, tiling->method.threads));
    item->of[FILTER_LINES] += lines / (stay ? (double)uses : 1);
}

static void count_weight_grad(Tiling *tiling, Counts *item, Counts *filter)
{
    const Shape *shape = tiling->shape;
    const int64_t *strides = shape->views[TARGET].strides;
    const int64_t targets = channels(tiling, TARGETS);
    const int64_t sources = channels(tiling, SOURCES);
    const int64_t steps = covering_runs(tiling, SLAB);
    const double boxes = parts_of(position_blocks(tiling), tiling->splits);
    const double taps = (double)tiling->taps;
    count_source(tiling, boxes, item);
    count_copies(item, boxes * (double)target_rows(tiling), targets, strides[TARGETS],
                 row_length(tiling), strides[INNER]);
    item->of[COPIED_LINES] +=
        boxes * (double)(targets * steps + tiling->parities * tiling->slabs * tiling->slab_rows);
    item->of[IMAGE_LINES] += boxes * image_lines(tiling, TARGET);
    count_gemms(item, ceil_div(targets, TILE), ceil_div(sources, TILE),
                boxes * taps * (double)steps, boxes * taps * parts_of(steps, MAX_GEMM_STEPS), taps);

    const bool split = tiling->splits > 1;
    const double results = split ? (double)tiling->results : 1;
    const double lines = results * taps * (double)targets * parts_of(sources, SLAB);
    const int64_t along = shape->views[FILTER].strides[SOURCES];
    Counts *storing = split ? filter : item;
    if (along == 1)
        count_stores(storing, results * taps, targets, sources, 1);
    else
        count_stores(storing, results * (double)targets, tiling->taps, sources, along);
    storing->of[FILTER_LINES] += lines * (split ? 1 + 2 * (double)tiling->splits : 1);
    item->of[FILTER_LINES] += split ? 2 * lines / results : 0;
    tiling->filter_work.items = split ? tiling->results * reduction_slices(tiling) : 0;
}

double fal_bf16_estimate(Tiling *tiling)
{
    Counts item = {.of[ITEMS] = 1};
    Counts filter = {0};
    (tiling->shape->writes_filter ? count_weight_grad : count_forward)(tiling, &item, &filter);
    tiling->work.items = tiling->results * tiling->splits;
    tiling->work.seconds = seconds_of(tiling, item) * (double)tiling->work.items;
    tiling->filter_work.seconds = seconds_of(tiling, filter);
    return fal_cpu_spread_seconds(tiling->method.threads, tiling->work) +
           fal_cpu_spread_seconds(tiling->method.threads, tiling->filter_work);
}
