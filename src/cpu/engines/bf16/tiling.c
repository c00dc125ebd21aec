#include "cpu/engines/bf16/tiling.h"

enum { MAX_BOX_ROWS = 1 << 20 };

Tiling fal_bf16_tiling(const Shape *shape, const Method *method)
{
    Tiling tiling = {.shape = shape, .method = *method, .taps = 1, .phases = 1};
    for (int a = 0; a < GRID; a++) {
        tiling.totals[a] = ceil_div(shape->axes[a].target, shape->axes[a].spacing);
        tiling.sizes[a] = min64(tiling.totals[a], MAX_POSITIONS);
        tiling.taps *= separate_taps(&tiling, a);
        tiling.phases *= shape->axes[a].spacing;
    }
    tiling.totals[SOURCES] = shape->sources * (is_merged(&tiling) ? shape->axes[INNER].taps : 1);
    tiling.totals[TARGETS] = shape->targets;
    tiling.sizes[SOURCES] =
        min64(round_up(tiling.totals[SOURCES], SLAB), MAX_STEPS / tiling.taps * SLAB);
    tiling.sizes[TARGETS] = min64(round_up(shape->targets, PANEL), MAX_POSITIONS);
    return tiling;
}

/* An outer axis is unfolded where that is smaller, as under a wide dilation. */
static BoxAxis box_axis(const Tiling *tiling, int a)
{
    const ShapeAxis *axis = &tiling->shape->axes[a];
    const int64_t positions = tiling->sizes[a];
    const int64_t reach = source_span(axis, 1);
    const BoxAxis unfolded = {separate_taps(tiling, a), positions, .unfolded = true};
    const BoxAxis shifted = {.planes = min64(axis->stride, reach),
                             .length = positions + (reach - 1) / axis->stride};
    if (a == INNER)
        return tiling->method.inner_taps == SHIFTED ? shifted : unfolded;
    return unfolded.planes * positions < shifted.planes * shifted.length ? unfolded : shifted;
}

static bool lay_out_box(Tiling *tiling)
{
    int64_t rows = 1;
    double all = (double)tiling->slabs;
    tiling->flat = 1;
    tiling->parities = 1;
    for (int a = INNER; a >= 0; a--) {
        const ShapeAxis *axis = &tiling->shape->axes[a];
        BoxAxis *box = &tiling->axes[a];
        *box = box_axis(tiling, a);
        box->pitch = rows;
        all *= (double)box->planes * (double)box->length;
        if (all > 0x1p40)
            return false;
        tiling->flat += (tiling->sizes[a] - 1) * rows;
        if (box->length > tiling->sizes[a] && rows % 2 && (axis->stride > 1 || axis->dilation % 2))
            tiling->parities = 2;
        rows *= box->length;
    }
    rows = round_up(rows, 2);
    for (int a = INNER; a >= 0; a--) {
        tiling->axes[a].plane_pitch = rows;
        rows *= tiling->axes[a].planes;
    }
    /* The last tile may hang over the end. An odd count spreads the slabs over the cache's sets. */
    tiling->slab_rows = rows + SLAB + 1;
    return true;
}

static bool joins_rows(const Tiling *tiling)
{
    const Shape *shape = tiling->shape;
    const int64_t length = shape->axes[INNER].target;
    bool joins = tiling->phases == 1 && tiling->axes[INNER].length == length &&
                 tiling->sizes[INNER] == length;
    for (const View *view = &shape->views[TARGET]; view <= &shape->views[ADDEND] && joins; view++)
        joins = (view == &shape->views[ADDEND] && shape->writes_filter) ||
                view->strides[INNER - 1] == view->strides[INNER] * length;
    return joins;
}

/* An odd number of cache lines, so that a tile's rows fall into different sets. */
static int64_t spread_pitch(int64_t elements, int64_t line)
{
    return (ceil_div(elements, line) | 1) * line;
}

static int64_t stage_elements(const Tiling *tiling)
{
    const Shape *shape = tiling->shape;
    const int64_t channels = is_merged(tiling) ? shape->sources : tiling->sizes[SOURCES];
    const int64_t span =
        source_span(&shape->axes[INNER], tiling->axes[INNER].length) + shape->axes[INNER].stride;
    return stages_rows(tiling) ? span * channels : 0;
}

/* The sums are [outer phase][flat position][inner phase][target channel]. */
static void size_forward(Tiling *tiling, int64_t bytes[AREAS])
{
    const int64_t spacing = tiling->shape->axes[INNER].spacing;
    const int64_t planes = keeps_phases(tiling) ? tiling->phases / spacing : 1;
    tiling->results = tiling->shape->groups * tiling->blocks[TARGETS] * position_blocks(tiling);
    tiling->splits = 1;
    tiling->sums_pitch = spread_pitch(min64(tiling->sizes[TARGETS], tiling->totals[TARGETS]), TILE);
    tiling->sums_plane = (tiling->flat + TILE) * spacing * tiling->sums_pitch;
    bytes[SUMS] = tiling->sums_bytes = planes * tiling->sums_plane * (int64_t)sizeof(float);
    bytes[PAIRS] = tiling->method.prepacked ? 0 : filter_part_size(tiling) * 2;
}

/* One item for each thread. With vdpbf16ps, a small filter's partials cost so little beside its
 * products that it gets several, and a thread that is ahead can help the others. */
static int64_t wanted_splits(const Tiling *tiling)
{
    enum { SMALL_BYTES = 64 << 10, ITEMS_PER_THREAD = 4, LONG_K = 4096 };
    const int64_t splits = tiling->method.threads / tiling->results;
    double k = 1;
    for (int a = 0; a < GRID; a++)
        k *= (double)tiling->totals[a];
    const bool is_cheap = tiling->method.unit == BF16_VECTORS && tiling->method.threads > 1 &&
                          tiling->results == 1 && tiling->sums_bytes <= SMALL_BYTES &&
                          k >= (double)splits * ITEMS_PER_THREAD * LONG_K;
    return is_cheap ? splits * ITEMS_PER_THREAD : splits;
}

/* The sums are [tap][target channel][source channel]. */
static void size_weight_grad(Tiling *tiling, int64_t bytes[AREAS])
{
    const int64_t boxes = position_blocks(tiling);
    const int64_t targets = round_up(min64(tiling->sizes[TARGETS], tiling->totals[TARGETS]), TILE);
    tiling->results = tiling->shape->groups * tiling->blocks[TARGETS] * tiling->blocks[SOURCES];
    tiling->sums_pitch = tiling->sizes[SOURCES] + (tiling->slabs > 1 ? TILE : 0);
    tiling->sums_plane = spread_pitch(targets * tiling->sums_pitch, TILE);
    tiling->sums_bytes = (tiling->taps * tiling->sums_plane + TILE) * (int64_t)sizeof(float);
    tiling->splits = max64(min64(boxes, wanted_splits(tiling)), ceil_div(boxes, MAX_ROUNDS));
    tiling->gradient_pitch = spread_pitch(tiling->flat + 1, SLAB);
    bytes[SUMS] = tiling->splits > 1 ? 0 : tiling->sums_bytes;
    bytes[PAIRS] = tiling->parities * tiling->slab_rows * SLAB * 2;
    bytes[GRADIENT] = targets * tiling->gradient_pitch * 2;
}

bool fal_bf16_lay_out(Tiling *tiling)
{
    for (int e = 0; e < BOX_DIMS; e++)
        tiling->blocks[e] = ceil_div(tiling->totals[e], tiling->sizes[e]);
    tiling->slabs = tiling->sizes[SOURCES] / SLAB;
    tiling->scratch = INT64_MAX;
    if (!lay_out_box(tiling))
        return false;
    const double sums = (double)tiling->flat * (double)(tiling->phases * tiling->sizes[TARGETS]);
    if (sums > 0x1p56)
        return false;
    tiling->joined = joins_rows(tiling);

    int64_t bytes[AREAS] = {
        [BOX] = tiling->slabs * tiling->slab_rows * SLAB * 2, [STAGE] = stage_elements(tiling) * 2};
    bytes[BLANKS] = skips_blanks(tiling) ? tiling->slabs * tiling->slab_rows : 0;
    (tiling->shape->writes_filter ? size_weight_grad : size_forward)(tiling, bytes);
    tiling->scratch = 0;
    for (int area = 0; area < AREAS; area++) {
        tiling->areas[area] = tiling->scratch;
        tiling->scratch += round_up(bytes[area], LINE_BYTES);
    }
    return tiling->flat <= MAX_POSITIONS && tiling->slabs * tiling->slab_rows <= MAX_BOX_ROWS;
}

int fal_bf16_cover(const Tiling *tiling, const Block *block, int length, int alignment,
                   int32_t *starts)
{
    const BoxAxis *axes = tiling->axes;
    int count = 0;
    int64_t covered = 0;
    for (int64_t i = 0; i < block->count[0]; i++) {
        for (int64_t j = 0; j < block->count[1]; j++) {
            for (int64_t k = 0; k < block->count[2]; k++) {
                const int64_t row = i * axes[0].pitch + j * axes[1].pitch + k * axes[2].pitch;
                covered = max64(covered, row & -(int64_t)alignment);
                for (; covered < row + block->count[INNER]; covered += length)
                    starts[count++] = (int32_t)covered;
            }
        }
    }
    return count;
}
