/* The weight and bias gradients. K is target pixels. For each K block, the source and the target
 * are packed, and their product is added to the filter's tile.
 *
 * With ALONG_TARGETS, M is (tap, source channel) and N is target channels. With ALONG_SOURCES, M
 * is target channels, N is source channels, and each tap has its own GEMM. */
#include "cpu/stages/dense/worker.h"

/* The most terms of one serial sum. A gradient's terms often have one sign, and with all of a K
 * block in a row its error is several times that of PyTorch's. The parts cost no measurable time.
 */
enum { SERIAL_K = 128 };

typedef struct {
    const Worker *worker;
    Block block;
    const char *source, *target;
    Accumulator acc;
    int m, listed_box; /* the points for which `m_offsets` are */
    Pair m_offsets[MAX_M];
    Pair k_offsets[MAX_K];
} WorkTile;

static int list_m_offsets(WorkTile *work, const Points *points)
{
    const Tiling *tiling = work->worker->tiling;
    const int64_t *source = tiling->tiles[SOURCE].strides;
    const int64_t *filter = tiling->tiles[FILTER].strides;
    const int64_t *counts = work->block.count;
    work->m_offsets[0] = (Pair){0, 0};
    if (tiling->method.along == ALONG_SOURCES)
        return repeat_pairs(work->m_offsets, 1, counts[TARGET_CHANNELS],
                            tiling->tiles[TARGET].strides[TARGETS], filter[TARGETS]);

    /* Rows that are neighbours in the source's tile share its cache lines. */
    const int64_t inner = source[SOURCES] == 1 ? counts[SOURCE_CHANNELS] : 1;
    int count = repeat_pairs(work->m_offsets, 1, inner, source[SOURCES], filter[SOURCES]);
    for (int a = INNER; a >= 0; a--)
        count = repeat_pairs(work->m_offsets, count, points->subfilters[a],
                             tiling->source_steps[a].shift * source[a], filter[a]);
    return repeat_pairs(work->m_offsets, count, counts[SOURCE_CHANNELS] / inner, source[SOURCES],
                        filter[SOURCES]);
}

static int list_k_offsets(WorkTile *work)
{
    const Tiling *tiling = work->worker->tiling;
    work->k_offsets[0] = (Pair){0, 0};
    int count = 1;
    for (int a = INNER; a >= 0; a--) {
        const int64_t length = target_length(tiling, a, work->block.count[POSITIONS + a]);
        if (length == 1)
            continue;
        const int64_t source = tiling->source_steps[a].advance * tiling->tiles[SOURCE].strides[a];
        const int64_t target = tiling->tiles[TARGET].strides[a];
        count = tiling->method.along == ALONG_SOURCES
                    ? repeat_pairs(work->k_offsets, count, length, target, source)
                    : repeat_pairs(work->k_offsets, count, length, source, target);
    }
    return count;
}

static void multiply_along_sources(const WorkTile *work, Gemm gemm)
{
    const Worker *worker = work->worker;
    const Tiling *tiling = worker->tiling;
    const Tile *source = &tiling->tiles[SOURCE];
    gemm.scalars = work->target;
    gemm.n_vectors = (int)ceil_div(work->block.count[SOURCE_CHANNELS], tiling->machine.lanes);
    int64_t tap[GRID] = {0};
    do {
        int64_t offset = 0;
        for (int a = 0; a < GRID; a++)
            offset += tap[a] * tiling->source_steps[a].shift * source->strides[a];
        gemm.vectors = reals_at(worker, work->source, offset);
        gemm.acc = reals_at(worker, work->acc.tiles,
                            index_offset(tap, tiling->tiles[FILTER].strides, GRID));
        microkernels(worker)->multiply(&gemm);
    } while (next_index(tap, &work->block.count[TAPS], GRID));
}

static void multiply_in_parts(const WorkTile *work, const Points *points, Gemm gemm)
{
    const int k = gemm.k;
    for (int parts = (int)ceil_div(k, SERIAL_K), done = 0; parts > 0; parts--) {
        gemm.k = (k - done) / parts;
        gemm.k_offsets = work->k_offsets + done;
        if (work->worker->tiling->method.along == ALONG_SOURCES)
            multiply_along_sources(work, gemm);
        else
            fal_multiply_points(work->worker, &work->block, points, gemm);
        gemm.adds = true;
        done += gemm.k;
    }
}

static void add_k_block(WorkTile *work, int64_t k_block)
{
    const Worker *worker = work->worker;
    const Tiling *tiling = worker->tiling;
    take_extents(tiling, POSITIONS, SOURCE_CHANNELS, k_block, &work->block);
    if (trim_positions(tiling, &work->block) < 0)
        return;
    work->source = fal_load_source(worker, &work->block);
    work->target = fal_load_target(worker, &work->block);
    Block next = work->block;
    take_extents(tiling, POSITIONS, SOURCE_CHANNELS, k_block + 1, &next);
    Prefetch prefetch[PREFETCH_STREAMS] = {fal_block_prefetch(worker, SOURCE, &next),
                                           fal_block_prefetch(worker, TARGET, &next)};
    Gemm gemm = {
        .scalars = work->source,
        .vectors = work->target,
        .acc = work->acc.tiles,
        .m_offsets = work->m_offsets,
        .k_offsets = work->k_offsets,
        .k = list_k_offsets(work),
        .panel = tiling->panel,
        .panel_stride = tiling->panel_stride,
        .adds = work->acc.rounds > 0,
        .prefetch = prefetch,
    };
    Points points;
    for (int box = 0; fal_find_points(tiling, &work->block, NULL, box, &points); box++) {
        if (box != work->listed_box)
            work->m = list_m_offsets(work, &points);
        work->listed_box = box;
        gemm.m = work->m;
        multiply_in_parts(work, &points, gemm);
    }
    fal_accumulator_count_round(worker, &work->acc);
}

void fal_sum_filter(const Worker *worker, const Block *result, int64_t split, char *tiles)
{
    const Tiling *tiling = worker->tiling;
    WorkTile work; /* its tables are too large to clear */
    work.worker = worker;
    work.block = *result;
    work.acc = (Accumulator){tiles, tiles_size(tiling, FILTER), 0};
    work.listed_box = -1;
    const int64_t end = part_start(tiling->k_blocks, tiling->splits, split + 1);
    for (int64_t i = part_start(tiling->k_blocks, tiling->splits, split); i < end; i++)
        add_k_block(&work, i);
    fal_accumulator_finish(worker, &work.acc);
}
