/* The forward pass and the input gradient. M is target pixels, N is target channels, and K is
 * (tap, source channel). With ALONG_POSITIONS, M and N change places.
 *
 * For each K block, the source is packed once, with its halo. Then each phase of the stride gets
 * one GEMM, over the taps that meet that phase. Under Winograd it gets one at each point. */
#include "cpu/stages/dense/worker.h"

#include <string.h>

typedef struct {
    const Worker *worker;
    const Block *result;
    Block block; /* the present K block, without the taps and positions that don't matter */
    Image source, target;
    const char *filter;
    Accumulator acc;
    int64_t first_acc; /* of the block's first position */
    bool adds;
    Prefetch prefetch[PREFETCH_STREAMS];
    int m;
    Pair m_offsets[MAX_M];
    Pair k_offsets[MAX_K];
} WorkTile;

/* Whether the tap meets one of the block's phases, and there anything but zero padding. */
static bool tap_matters(const Tiling *tiling, const Block *block, int a, int64_t tap)
{
    const Shape *shape = tiling->shape;
    const ShapeAxis *axis = &shape->axes[a];
    const int64_t lands = landing(tiling, block, a, tap);
    const int64_t first = ceil_div(lands, axis->spacing);
    const int64_t last = first + (block->count[POSITIONS + a] - 1) * axis->stride;
    return first * axis->spacing - lands < block->count[PHASES + a] &&
           (!pads_with_zeros(shape) || (last >= 0 && first < axis->source));
}

/* Drops the taps at both ends that don't matter, and gives where the first other one lies in the
 * filter's tile; or -1 if none is left. */
static int64_t trim_taps(const Tiling *tiling, Block *block)
{
    int64_t offset = 0;
    for (int a = 0; a < GRID; a++) {
        if (tiling->method.transforms[a].outputs > 1)
            continue;
        int64_t *first = &block->first[TAPS + a];
        int64_t *count = &block->count[TAPS + a];
        for (; *count > 0 && !tap_matters(tiling, block, a, *first); ++*first, --*count)
            offset += tiling->tiles[FILTER].strides[a];
        if (*count == 0)
            return -1;
        while (!tap_matters(tiling, block, a, *first + *count - 1))
            --*count;
    }
    return offset;
}

static void list_m_offsets(WorkTile *work)
{
    const Tiling *tiling = work->worker->tiling;
    const int64_t *target = work->target.strides;
    const int64_t *counts = work->block.count;
    work->m_offsets[0] = (Pair){0, 0};
    work->m = 1;
    if (tiling->method.along == ALONG_POSITIONS) {
        work->m = repeat_pairs(work->m_offsets, 1, counts[TARGET_CHANNELS], 1, target[TARGETS]);
        return;
    }
    for (int a = INNER; a >= 0; a--) {
        const int64_t length = target_length(tiling, a, counts[POSITIONS + a]);
        const int64_t advance = length > 1 ? tiling->source_steps[a].advance : 0;
        work->m = repeat_pairs(work->m_offsets, work->m, length, advance * work->source.strides[a],
                               target[a]);
    }
}

/* The taps that meet a phase along one axis, out of `count`, as indices of the two tiles. */
typedef struct {
    int64_t count, source, filter;
} Taps;

static Taps find_taps(const Tiling *tiling, const Block *block, int a, int64_t phase, int64_t count)
{
    const ShapeAxis *axis = &tiling->shape->axes[a];
    if (axis->spacing == 1)
        return (Taps){count, 0, 0};
    const int64_t start = landing(tiling, block, a, block->first[TAPS + a]);
    for (int64_t tap = 0; tap < count; tap++) {
        const int64_t lands = start + phase + tap * axis->dilation;
        if (lands % axis->spacing == 0)
            return (Taps){ceil_div(count - tap, tiling->source_steps[a].period),
                          lands / axis->spacing - ceil_div(start, axis->spacing), tap};
    }
    return (Taps){0};
}

static int repeat_k_offsets(WorkTile *work, int count, int64_t times, int64_t source,
                            int64_t filter)
{
    if (work->worker->tiling->method.along == ALONG_POSITIONS)
        return repeat_pairs(work->k_offsets, count, times, filter, source);
    return repeat_pairs(work->k_offsets, count, times, source, filter);
}

/* K runs in the order of the filter's tile. Returns its length. With an overhang, this also
 * lists M. */
static int list_k_offsets(WorkTile *work, const int64_t phase[GRID], const Points *points)
{
    const Tiling *tiling = work->worker->tiling;
    const int64_t *source = work->source.strides;
    const int64_t *filter = tiling->tiles[FILTER].strides;
    Taps taps[GRID];
    int32_t source_start = 0;
    int32_t filter_start = 0;
    for (int a = 0; a < GRID; a++) {
        taps[a] = find_taps(tiling, &work->block, a, phase[a], points->subfilters[a]);
        source_start += (int32_t)(taps[a].source * source[a]);
        filter_start += (int32_t)(taps[a].filter * filter[a]);
        if (taps[a].count == 0)
            return 0;
    }
    if (tiling->overhang > 0) {
        const SourceSteps *steps = &tiling->source_steps[INNER];
        list_m_offsets(work);
        work->m = repeat_pairs(work->m_offsets, work->m, taps[INNER].count,
                               steps->period * filter[INNER], -steps->shift);
        taps[INNER].count = 1;
    }
    work->k_offsets[0] = tiling->method.along == ALONG_POSITIONS
                             ? (Pair){filter_start, source_start}
                             : (Pair){source_start, filter_start};
    const int64_t channels = work->block.count[SOURCE_CHANNELS];
    const int64_t inner = filter[SOURCES] < filter[INNER] ? channels : 1;
    int count = repeat_k_offsets(work, 1, inner, source[SOURCES], filter[SOURCES]);
    for (int a = INNER; a >= 0; a--)
        if (taps[a].count > 1)
            count = repeat_k_offsets(work, count, taps[a].count,
                                     tiling->source_steps[a].shift * source[a],
                                     tiling->source_steps[a].period * filter[a]);
    return repeat_k_offsets(work, count, channels / inner, source[SOURCES], filter[SOURCES]);
}

/* K starts with the source channels, which may be neighbours in both operands. */
static int strip_length(const WorkTile *work)
{
    const Tiling *tiling = work->worker->tiling;
    const int channels = (int)work->block.count[SOURCE_CHANNELS];
    const int64_t width = filter_width(tiling);
    if (!has_panels(tiling) || work->source.strides[SOURCES] != 1 ||
        tiling->tiles[FILTER].strides[SOURCES] != width || channels % K_UNROLL != 0)
        return 0;
    return channels;
}

static void multiply_along_positions(const WorkTile *work, Gemm gemm)
{
    const Worker *worker = work->worker;
    const Tiling *tiling = worker->tiling;
    const Tile *source = &tiling->tiles[SOURCE];
    const int64_t *counts = &work->block.count[POSITIONS];
    const int outer = tiling->flat ? INNER - 1 : INNER;
    const char *acc = gemm.acc;
    gemm.scalars = work->filter;
    gemm.n_vectors = (int)fal_position_vectors(tiling, counts[INNER - 1], counts[INNER]);
    gemm.panel = fal_panel_width(&tiling->machine, gemm.m, gemm.n_vectors);
    gemm.panel_stride = (int64_t)gemm.panel * tiling->machine.lanes;
    int64_t index[GRID] = {0};
    do {
        int64_t offset = 0;
        for (int a = 0; a < outer; a++)
            offset += index[a] * tiling->source_steps[a].advance * source->strides[a];
        gemm.vectors = reals_at(worker, work->source.data, offset);
        gemm.acc = reals_at(worker, acc, index_offset(index, tiling->tiles[TARGET].strides, outer));
        microkernels(worker)->multiply(&gemm);
    } while (next_index(index, counts, outer));
}

static void multiply_phase(WorkTile *work, const int64_t phase[GRID])
{
    const Tiling *tiling = work->worker->tiling;
    const Skip weights =
        tiling->method.along == ALONG_POSITIONS ? SKIP_ZERO_SCALARS : SKIP_ZERO_VECTORS;
    const int64_t offset = index_offset(phase, work->target.phase_strides, GRID);
    if (transforms_by_phase(tiling))
        fal_transform_image(work->worker, SOURCE, &work->block, phase);
    Points points;
    for (int box = 0; fal_find_points(tiling, &work->block, phase, box, &points); box++) {
        const int k = list_k_offsets(work, phase, &points);
        const Gemm gemm = {
            .scalars = work->source.data,
            .vectors = work->filter,
            .acc = reals_at(work->worker, work->target.data, work->first_acc + offset),
            .bias = work->target.bias,
            .m_offsets = work->m_offsets,
            .k_offsets = work->k_offsets,
            .m = work->m,
            .k = k,
            .panel = tiling->panel,
            .panel_stride = tiling->panel_stride,
            .strip = strip_length(work),
            .adds = work->adds,
            .skips = tiling->shape->skips_zero_taps ? weights : SKIP_NOTHING,
            .prefetch = work->prefetch,
        };
        if (gemm.adds && gemm.k == 0)
            continue;
        if (tiling->method.along == ALONG_POSITIONS)
            multiply_along_positions(work, gemm);
        else
            fal_multiply_points(work->worker, &work->block, &points, gemm);
    }
}

static bool has_same_positions(const Block *block, const Block *other)
{
    return memcmp(&block->count[POSITIONS], &other->count[POSITIONS], GRID * sizeof(int64_t)) == 0;
}

static Image tile_image(const Worker *worker, int factor)
{
    const Tile *tile = &worker->tiling->tiles[factor];
    Image image = {.data = tile_memory(worker, tile)};
    memcpy(image.strides, tile->strides, sizeof image.strides);
    memcpy(image.phase_strides, tile->phase_strides, sizeof image.phase_strides);
    return image;
}

/* Makes `trimmed` the present block, finds or packs its source, and lists M if that has changed. */
static void take_block(WorkTile *work, const Block *trimmed)
{
    const Worker *worker = work->worker;
    const Image before = work->source;
    if (!fal_place_source(worker, trimmed, &work->source)) {
        work->source = tile_image(worker, SOURCE);
        work->source.data = fal_load_source(worker, trimmed);
    }
    const bool listed = work->m > 0 && has_same_positions(&work->block, trimmed) &&
                        memcmp(before.strides, work->source.strides, sizeof before.strides) == 0;
    work->block = *trimmed;
    if (!listed)
        list_m_offsets(work);
}

static void add_k_block(WorkTile *work, int64_t k_block)
{
    const Worker *worker = work->worker;
    const Tiling *tiling = worker->tiling;
    const Block *block = &work->block;
    Block trimmed = *work->result;
    take_extents(tiling, SOURCE_CHANNELS, EXTENTS, k_block, &trimmed);
    const int64_t offset = trim_taps(tiling, &trimmed);
    const int64_t position = offset < 0 ? -1 : trim_positions(tiling, &trimmed);
    if (position < 0)
        return;
    if (has_same_positions(&trimmed, work->result))
        fal_place_target(worker, &trimmed, &work->target);
    take_block(work, &trimmed);
    work->first_acc = position;
    work->adds = work->acc.rounds > 0;
    if (!work->adds && (tiling->overhang > 0 || !has_same_positions(block, work->result))) {
        memset(work->acc.tiles, 0, (size_t)(work->acc.size * tiling->machine.real_bytes));
        work->adds = true;
    }
    if (tiling->method.prepacked) {
        const int64_t targets = block->group * tiling->blocks[TARGET_CHANNELS] +
                                block->first[TARGET_CHANNELS] / tiling->sizes[TARGET_CHANNELS];
        const int64_t number = targets * tiling->k_blocks + k_block;
        work->filter =
            reals_at(worker, worker->packed, number * tiles_size(tiling, FILTER) + offset);
    } else {
        char *tiles = tile_memory(worker, &tiling->tiles[FILTER]);
        fal_move_filter(worker, block, tiles);
        work->filter = tiles;
    }
    int64_t phase[GRID] = {0};
    do
        multiply_phase(work, phase);
    while (next_index(phase, &block->count[PHASES], GRID));
    fal_accumulator_count_round(worker, &work->acc);
}

/* While a K block is multiplied, the next one's source is prefetched. The last also prefetches
 * the result, or the next one if it writes this one in place. */
static void start_prefetch(WorkTile *work, int64_t k_block, const Block *next)
{
    const Worker *worker = work->worker;
    const bool last = k_block + 1 == worker->tiling->k_blocks;
    Block block = last && next ? *next : *work->result;
    take_extents(worker->tiling, SOURCE_CHANNELS, EXTENTS, last ? 0 : k_block + 1, &block);
    work->prefetch[0] = last && !next ? (Prefetch){0} : fal_block_prefetch(worker, SOURCE, &block);
    const Block *target = fal_writes_in_place(worker->tiling) ? next : work->result;
    work->prefetch[1] = last && target ? fal_block_prefetch(worker, TARGET, target) : (Prefetch){0};
}

static bool transform_target(const WorkTile *work)
{
    Block block = *work->result;
    take_extents(work->worker->tiling, SOURCE_CHANNELS, EXTENTS, 0, &block);
    bool finite = true;
    int64_t phase[GRID] = {0};
    do
        finite &= fal_transform_image(work->worker, TARGET, &block, phase);
    while (next_index(phase, &block.count[PHASES], GRID));
    return finite;
}

Summed fal_sum_target(const Worker *worker, const Block *result, const Block *next)
{
    const Tiling *tiling = worker->tiling;
    WorkTile work; /* its tables are too large to clear */
    work.worker = worker;
    work.result = result;
    work.block = *result;
    work.acc =
        (Accumulator){tile_memory(worker, &tiling->tiles[TARGET]), tiles_size(tiling, TARGET), 0};
    work.source = tile_image(worker, SOURCE);
    work.target = tile_image(worker, TARGET);
    work.m = 0;
    for (int64_t k_block = 0; k_block < tiling->k_blocks; k_block++) {
        start_prefetch(&work, k_block, next);
        add_k_block(&work, k_block);
    }
    if (work.target.in_place)
        return STORED;
    fal_accumulator_finish(worker, &work.acc);
    return tiling->points == 1 || transform_target(&work) ? IN_TILE : NEEDS_REPAIR;
}
