#include "cpu/stages/dense/tiling.h"

#include "cpu/stages/dense/microkernel.h"

#include <stdlib.h>

enum {
    LONGEST_TILE = 1 << 14, /* along an axis; it keeps every product of lengths from overflowing */
    LONGEST_WINDOW = 1 << 16, /* in all phases; it keeps a filter's offsets within 32 bits */
    COLLIDING_BYTES = 4 * LINE_BYTES, /* a stride that reaches only a quarter of a cache */
    FEW_TARGETS = 2,                  /* which leave a microtile short of rows */
    MANY_SOURCES = 8,                 /* which make a K long enough without the innermost taps */
    MOST_PARTIAL_BYTES = 14 << 20,
    ITEMS_PER_THREAD = 4, /* with as many, imbalance costs less than split-K */
    SPLITS_PER_THREAD = 16,
    LONG_SPLIT_K = 2048, /* beside which adding the split to the others costs little */
    SHORT_SPLIT_K = 512, /* at which it still costs less than many threads lose by waiting */
};

static const double MOST_PACKED_REALS = 0x1p40;

int64_t fal_plain_source_length(const Tiling *tiling, int a, int64_t positions, int64_t taps)
{
    const ShapeAxis *axis = &tiling->shape->axes[a];
    const SourceSteps *steps = &tiling->source_steps[a];
    const Winograd transform = tiling->method.transforms[a];
    if (transform.outputs > 1)
        return axis->stride *
               (round_up(positions, position_unit(tiling, a)) +
                (ceil_div(taps, tap_unit(tiling, a)) * transform.taps - 1) * axis->dilation);
    const int64_t border = taps > 1 ? ceil_div((taps - 1) * axis->dilation, axis->spacing) : 0;
    return (positions - 1) * steps->advance + border / steps->step + 1;
}

int64_t fal_source_length(const Tiling *tiling, int a, int64_t positions, int64_t taps)
{
    if (tiling->method.transforms[a].outputs == 1)
        return fal_plain_source_length(tiling, a, positions, taps);
    const SourceSteps *steps = &tiling->source_steps[a];
    return steps->advance * target_length(tiling, a, positions) +
           (ceil_div(taps, tap_unit(tiling, a)) - 1) * steps->shift;
}

int64_t fal_position_vectors(const Tiling *tiling, int64_t rows, int64_t columns)
{
    const int64_t pitch = tiling->tiles[SOURCE].strides[INNER - 1];
    return ceil_div((tiling->flat ? (rows - 1) * pitch : 0) + columns + tiling->overhang,
                    tiling->machine.lanes);
}

int fal_panel_width(const Machine *machine, int64_t rows, int64_t vectors)
{
    const int registers = fal_isa_facts(machine->isa)->registers;
    int widest = MAX_PANEL_VECTORS;
    /* A tile of fewer than 6 rows loads its vectors too often. */
    while (microtile_m(registers, widest) < min64(rows, vectors == widest ? 4 : 6))
        widest--;
    return (int)ceil_div(vectors, ceil_div(vectors, widest));
}

static SourceSteps make_source_steps(const ShapeAxis *axis, int64_t taps, Winograd transform)
{
    if (transform.outputs > 1)
        return (SourceSteps){1, axis->stride, axis->spacing, axis->dilation};
    if (taps == 1)
        return (SourceSteps){axis->stride, 1, 1, 0};
    const int64_t step = gcd64(axis->stride, axis->dilation);
    const int64_t common = gcd64(axis->spacing, axis->dilation);
    return (SourceSteps){step, axis->stride / step, axis->spacing / common,
                         axis->dilation / step / common};
}

/* An odd number of cache lines, so that tiles or planes in a row don't compete for cache sets. */
static int64_t staggered(const Tiling *tiling, int64_t reals)
{
    const int64_t line = LINE_BYTES / tiling->machine.real_bytes;
    return (ceil_div(reals, line) | 1) * line;
}

/* Lays out the axes around `inner` reals, and gives the size of all. */
static int64_t stack_axes(int64_t *strides, const int64_t lengths[GRID], int64_t inner)
{
    for (int a = INNER; a >= 0; a--) {
        strides[a] = inner;
        inner *= lengths[a];
    }
    return inner;
}

static bool has_channels_last(const Tiling *tiling, int factor, int channel)
{
    const Shape *shape = tiling->shape;
    const int64_t *strides = shape->views[factor].strides;
    const int64_t length = image_size(shape, factor, INNER);
    return strides[channel] != 0 &&
           (length == 1 || llabs(strides[channel]) < llabs(strides[INNER]));
}

/* The K of a weight gradient steps from pixel to pixel, and needs all sets of L1. It has them at
 * any pitch if each step loads all of a pixel's vectors. */
static bool pixels_collide(const Tiling *tiling, int64_t pitch, bool has_vectors)
{
    const Machine *machine = &tiling->machine;
    if (!tiling->shape->writes_filter || pitch * machine->real_bytes % COLLIDING_BYTES != 0)
        return false;
    const int64_t vectors = pitch / machine->lanes;
    return !has_vectors || fal_panel_width(machine, MAX_MICROTILE_M, vectors) < vectors;
}

/* A tile that gives scalars keeps the tensor's order, so that nothing is transposed for it. */
static Tile image_tile(const Tiling *tiling, int factor, const int64_t lengths[GRID], bool plain)
{
    const Along along = tiling->method.along;
    const int channel = factor == SOURCE ? SOURCES : TARGETS;
    const int64_t channels = tiling->sizes[factor == SOURCE ? SOURCE_CHANNELS : TARGET_CHANNELS];
    const bool has_vectors = along == (factor == SOURCE ? ALONG_SOURCES : ALONG_TARGETS);
    Tile tile = {.padded = tiling->points > 1 || has_vectors};
    if (tile.padded || (along != ALONG_POSITIONS && has_channels_last(tiling, factor, channel))) {
        tile.strides[channel] = 1;
        const int64_t pitch = tile.padded ? round_up(channels, tiling->machine.lanes) : channels;
        const bool collides = !plain && pixels_collide(tiling, pitch, has_vectors);
        tile.size = stack_axes(tile.strides, lengths, collides ? staggered(tiling, pitch) : pitch);
    } else {
        tile.strides[channel] = staggered(tiling, stack_axes(tile.strides, lengths, 1));
        tile.size = tile.strides[channel] * channels;
    }
    tile.size = staggered(tiling, tile.size);
    return tile;
}

/* The phases are interleaved as in the tensor. */
static Tile target_tile(const Tiling *tiling, const int64_t positions[GRID], bool plain)
{
    int64_t lengths[GRID];
    for (int a = 0; a < GRID; a++)
        lengths[a] = positions[a] * tiling->sizes[PHASES + a];
    Tile tile = image_tile(tiling, TARGET, lengths, plain);
    for (int a = 0; a < GRID; a++) {
        tile.phase_strides[a] = tile.strides[a];
        tile.strides[a] *= tiling->sizes[PHASES + a];
    }
    return tile;
}

/* Along positions each phase has planes of its own. Flat planes have the source's pitch: the lanes
 * between two rows are wasted, but no others. */
static Tile planar_target_tile(Tiling *tiling)
{
    const int64_t *positions = &tiling->sizes[POSITIONS];
    const int64_t rows = positions[INNER - 1];
    const int64_t pitch = tiling->tiles[SOURCE].strides[INNER - 1];
    if (tiling->sizes[TARGET_CHANNELS] <= FEW_TARGETS &&
        tiling->sizes[SOURCE_CHANNELS] >= MANY_SOURCES) {
        const SourceSteps *steps = &tiling->source_steps[INNER];
        tiling->overhang =
            (ceil_div(tiling->sizes[TAPS + INNER], steps->period) - 1) * steps->shift;
    }
    const int64_t row = round_up(positions[INNER] + tiling->overhang, tiling->machine.lanes);
    tiling->flat = tiling->source_steps[INNER - 1].advance == 1 &&
                   (pitch <= row || row < (int64_t)3 * tiling->machine.lanes) && pitch < 2 * row;
    Tile tile = {.strides = {[INNER - 1] = tiling->flat ? pitch : row, [INNER] = 1}};
    int64_t size = round_up(rows * tile.strides[INNER - 1], tiling->machine.lanes);
    for (int a = INNER - 2; a >= 0; a--) {
        tile.strides[a] = size;
        size *= positions[a];
    }
    size = stack_axes(tile.phase_strides, &tiling->sizes[PHASES], size);
    tile.strides[TARGETS] = staggered(tiling, size);
    tile.size = tile.strides[TARGETS] * tiling->sizes[TARGET_CHANNELS];
    return tile;
}

/* Whether the filter's tensor has the taps of a channel together. */
static bool has_taps_last(const Shape *shape)
{
    const int64_t *strides = shape->views[FILTER].strides;
    for (int a = INNER; a >= 0; a--)
        if (shape->axes[a].taps > 1)
            return llabs(strides[a]) < llabs(strides[SOURCES]);
    return false;
}

/* `width` of the `inner` channels lie together. Around them are the taps and `count` of the other
 * channels, in either order. */
static Tile filter_tile(const int64_t taps[GRID], int inner, int64_t width, int64_t count,
                        bool taps_last)
{
    const int outer = inner == TARGETS ? SOURCES : TARGETS;
    Tile tile = {0};
    const int64_t size = stack_axes(tile.strides, taps, taps_last ? width : width * count);
    tile.strides[inner] = 1;
    tile.strides[outer] = taps_last ? size : width;
    tile.size = taps_last ? size * count : size;
    return tile;
}

static void lay_out_filter(Tiling *tiling, const int64_t taps[GRID], int64_t rows)
{
    const Along along = tiling->method.along;
    const int64_t lanes = tiling->machine.lanes;
    const int64_t sources = tiling->sizes[SOURCE_CHANNELS];
    const int64_t targets = tiling->sizes[TARGET_CHANNELS];
    const bool taps_last = tiling->points == 1 && has_taps_last(tiling->shape);
    const int64_t vectors = ceil_div(along == ALONG_SOURCES ? sources : targets, lanes);
    const bool in_panels = has_panels(tiling);
    tiling->panel = fal_panel_width(&tiling->machine, rows, vectors);
    tiling->panel_stride = tiling->panel * lanes;

    Tile *tile = &tiling->tiles[FILTER];
    if (along == ALONG_SOURCES)
        *tile = filter_tile(taps, SOURCES, vectors * lanes, targets, true);
    else if (along == ALONG_POSITIONS)
        *tile = filter_tile(taps, TARGETS, targets, sources, taps_last);
    else
        *tile = filter_tile(taps, TARGETS, (in_panels ? tiling->panel : vectors) * lanes, sources,
                            taps_last);
    tile->padded = along != ALONG_POSITIONS;
    if (in_panels) {
        tiling->panel_stride = tile->size;
        tile->size *= ceil_div(vectors, tiling->panel);
    }
    tile->size = staggered(tiling, tile->size);
    tiling->plain[FILTER] = *tile;
}

/* With transforms, a filter passes through a stage: one vector of targets by some of the sources.
 */
static bool lay_out_stage(Tiling *tiling)
{
    const int64_t lanes = tiling->machine.lanes;
    int64_t taps[GRID];
    int64_t all_taps = 1;
    for (int a = 0; a < GRID; a++) {
        taps[a] = round_up(tiling->sizes[TAPS + a], tap_unit(tiling, a));
        all_taps *= taps[a];
    }
    const int64_t room = STAGE_VECTORS / all_taps;
    tiling->staged =
        min64(tiling->sizes[SOURCE_CHANNELS], room > lanes ? room / lanes * lanes : room);
    tiling->plain[FILTER] =
        filter_tile(taps, TARGETS, lanes, tiling->staged, has_taps_last(tiling->shape));
    tiling->plain[FILTER].padded = true;
    return room > 0;
}

static int64_t volume(const int64_t lengths[GRID])
{
    return lengths[0] * lengths[1] * lengths[2] * lengths[3];
}

/* The K of a block's longest GEMM. Each phase has a GEMM of its own, with only its own taps. Along
 * positions, the phases count together: they read the same vectors, which must stay in L1. */
static int64_t longest_k(const Tiling *tiling, const int64_t taps[GRID], int64_t positions)
{
    if (tiling->shape->writes_filter)
        return positions;
    int64_t k = tiling->sizes[SOURCE_CHANNELS];
    if (tiling->method.along == ALONG_POSITIONS)
        return k * volume(taps);
    for (int a = 0; a < GRID; a++)
        k *= ceil_div(taps[a], tiling->source_steps[a].period);
    return k;
}

static bool lay_out_tiles(Tiling *tiling)
{
    int64_t plain_source[GRID];
    int64_t plain_target[GRID];
    int64_t lengths[FACTORS][GRID];
    for (int a = 0; a < GRID; a++) {
        const int64_t positions = tiling->sizes[POSITIONS + a];
        const int64_t taps = tiling->sizes[TAPS + a];
        tiling->source_steps[a] =
            make_source_steps(&tiling->shape->axes[a], taps, tiling->method.transforms[a]);
        plain_source[a] = fal_plain_source_length(tiling, a, positions, taps);
        const Winograd transform = tiling->method.transforms[a];
        if (plain_source[a] > LONGEST_TILE ||
            (transform.taps != transform.outputs && taps > tap_unit(tiling, a)))
            return false;
        plain_target[a] = round_up(positions, position_unit(tiling, a));
        lengths[SOURCE][a] = fal_source_length(tiling, a, positions, taps);
        lengths[FILTER][a] = filter_length(tiling, a, taps);
        lengths[TARGET][a] = target_length(tiling, a, positions);
    }

    const Along along = tiling->method.along;
    const int64_t windows = volume(lengths[FILTER]) * tiling->sizes[SOURCE_CHANNELS];
    const int64_t positions = volume(lengths[TARGET]);
    const bool writes_filter = tiling->shape->writes_filter;
    const int64_t rows = along != ALONG_TARGETS ? tiling->sizes[TARGET_CHANNELS]
                         : writes_filter        ? windows
                                                : positions;
    if (rows > MAX_M || windows > LONGEST_WINDOW ||
        longest_k(tiling, lengths[FILTER], positions) > tiling->method.max_k ||
        (along == ALONG_POSITIONS && tiling->source_steps[INNER].advance > 1))
        return false;

    tiling->plain[SOURCE] = tiling->tiles[SOURCE] =
        image_tile(tiling, SOURCE, lengths[SOURCE], false);
    tiling->plain[TARGET] = tiling->tiles[TARGET] =
        along == ALONG_POSITIONS ? planar_target_tile(tiling)
                                 : target_tile(tiling, lengths[TARGET], false);
    lay_out_filter(tiling, lengths[FILTER], rows);
    if (tiling->points == 1)
        return true;
    tiling->plain[SOURCE] = image_tile(tiling, SOURCE, plain_source, true);
    tiling->plain[TARGET] = target_tile(tiling, plain_target, true);
    return lay_out_stage(tiling);
}

/* Split-K, for a filter with too few blocks for the threads. A long K is split further, so that
 * a thread that is ahead can help the others. */
static int64_t count_splits(const Tiling *tiling)
{
    const int64_t threads = tiling->machine.threads;
    if (!tiling->shape->writes_filter || tiling->method.stacked ||
        tiling->results >= ITEMS_PER_THREAD * threads)
        return 1;
    const int64_t bytes = tiling->results * tiles_size(tiling, FILTER) * tiling->machine.real_bytes;
    const int64_t most = max64(1, min64(tiling->k_blocks, MOST_PARTIAL_BYTES / bytes));
    double terms = 1;
    for (int a = 0; a < GRID; a++)
        terms *= (double)target_length(tiling, a, tiling->totals[POSITIONS + a]);
    const double least_k = threads > FEW_THREADS ? SHORT_SPLIT_K : LONG_SPLIT_K;
    int64_t splits = threads / gcd64(tiling->results, threads);
    while (threads > 1 && 2 * splits <= most && terms >= (double)(2 * splits) * least_k &&
           2 * splits * tiling->results <= SPLITS_PER_THREAD * threads)
        splits *= 2;
    return min64(splits, most);
}

static void count_blocks(Tiling *tiling)
{
    tiling->results = tiling->shape->groups;
    tiling->k_blocks = 1;
    for (int e = 0; e < EXTENTS; e++) {
        const int64_t total = tiling->totals[e];
        tiling->blocks[e] = total == tiling->sizes[e] ? 1 : ceil_div(total, tiling->sizes[e]);
        const bool of_filter = e >= SOURCE_CHANNELS;
        if (e == TARGET_CHANNELS || of_filter == tiling->shape->writes_filter)
            tiling->results *= tiling->blocks[e];
        else
            tiling->k_blocks *= tiling->blocks[e];
    }
    tiling->splits = count_splits(tiling);
    tiling->carries = tiling->k_blocks > (int64_t)2 * CARRY_ROUNDS * tiling->splits;
}

static void place_tiles(Tiling *tiling)
{
    Tile *tiles = tiling->tiles;
    const bool writes_filter = tiling->shape->writes_filter;
    int64_t end = round_up(tiling->overhang, LINE_BYTES / tiling->machine.real_bytes);
    if (tiling->points > 1)
        end = max64(tiling->plain[SOURCE].size, tiling->plain[TARGET].size);
    tiles[TARGET].at = end;
    bool in_order = true; /* whether the points are multiplied so */
    for (int a = 0; a < GRID; a++)
        in_order &= !has_short_subfilters(tiling, a);
    if (tiling->points > 1 && in_order && !writes_filter && tiling->k_blocks == 1 &&
        volume(&tiling->sizes[PHASES]) == 1) {
        /* The accumulators of each point take the place of the source of the point before. */
        tiles[SOURCE].size = tiles[TARGET].size = max64(tiles[SOURCE].size, tiles[TARGET].size);
        tiles[SOURCE].at = end + tiles[TARGET].size;
    } else {
        tiles[SOURCE].at = end + tiles_size(tiling, TARGET);
    }
    end = tiles[FILTER].at = tiles[SOURCE].at + tiles_size(tiling, SOURCE);
    end += tiling->method.prepacked ? 0 : tiles_size(tiling, FILTER);
    for (int factor = 0; factor < FACTORS && tiling->points == 1; factor++)
        tiling->plain[factor].at = tiles[factor].at;

    tiling->hot = tiling->totals_at = end;
    end += tiling->carries ? tiles_size(tiling, writes_filter ? FILTER : TARGET) : 0;
    /* Whole vectors are read past the end of the last tile. */
    tiling->scratch = end + LINE_BYTES / tiling->machine.real_bytes;
}

bool fal_tiling_lay_out(Tiling *tiling)
{
    tiling->overhang = 0;
    tiling->points = 1;
    for (int a = 0; a < GRID; a++)
        tiling->points *= point_count(tiling->method.transforms[a]);
    if (!lay_out_tiles(tiling))
        return false;
    count_blocks(tiling);
    place_tiles(tiling);
    const Method *method = &tiling->method;
    const double packed = (double)filter_blocks(tiling) * (double)tiles_size(tiling, FILTER);
    if (method->prepacked && packed > MOST_PACKED_REALS)
        return false;
    const int64_t reals = method->bounded ? tiling->scratch : tiling->hot;
    return reals * tiling->machine.real_bytes <= method->budget;
}
