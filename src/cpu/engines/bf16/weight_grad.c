/* One item of a weight gradient. M is target channels, N is the source channels of one slab under
 * one tap, and K is the flat positions of the box. The output gradient is zero in the halo.
 *
 * B needs neighbouring positions in pairs. Taps at odd offsets pair them the other way, and get a
 * second copy. */
#include "cpu/engines/bf16/worker.h"

#include <string.h>

static Block result_block(const Tiling *tiling, int64_t result)
{
    Block block = {0};
    block.group = place_block(tiling, SOURCES, BOX_DIMS, result, &block);
    return block;
}

static int64_t gradient_slabs(const Worker *worker, const Block *block)
{
    return round_up(block->count[TARGETS], TILE) * worker->tiling->gradient_pitch / SLAB;
}

/* Writes only the block's own positions. */
static Magnitudes pack_gradient(const Worker *worker, const Block *block)
{
    const Tiling *tiling = worker->tiling;
    const int64_t *strides = tiling->shape->views[TARGET].strides;
    const uint16_t *from = elements_of(worker, TARGET, block->group) +
                           block->first[TARGETS] * strides[TARGETS] +
                           block->first[INNER] * strides[INNER];
    Copy copy = {
        .rows = block->count[TARGETS],
        .columns = block->count[INNER] * (tiling->joined ? block->count[INNER - 1] : 1),
        .row_stride = strides[TARGETS],
        .column_stride = strides[INNER],
        .pitch = tiling->gradient_pitch,
        .slab_pitch = SLAB,
    };
    const int64_t counts[INNER] = {block->count[0], block->count[1],
                                   tiling->joined ? 1 : block->count[2]};
    int64_t index[INNER] = {0};
    do {
        copy.from = from;
        copy.to = area(worker, GRADIENT);
        for (int a = 0; a < INNER; a++) {
            copy.from += (block->first[a] + index[a]) * strides[a];
            copy.to += index[a] * tiling->axes[a].pitch;
        }
        worker->plan->move->copy(&copy);
    } while (next_row(index, counts));
    return worker->plan->move->measure(area(worker, GRADIENT), gradient_slabs(worker, block));
}

/* The pairs are [parity][half][pair of rows][TILE][2]. */
static void zip_slab(const Worker *worker, int64_t slab, int64_t half)
{
    const Tiling *tiling = worker->tiling;
    const uint16_t *box = area(worker, BOX);
    for (int64_t parity = 0; parity < tiling->parities; parity++)
        worker->plan->move->zip(&(Zip){
            .from = box + (slab * tiling->slab_rows + parity) * SLAB,
            .to = (uint16_t *)area(worker, PAIRS) + 2 * parity * half,
            .rows = tiling->slab_rows - 1,
            .pitch = SLAB,
            .pairs = half / SLAB,
            .half = half,
        });
}

/* Leaves out the steps whose rows of B are all blank. `blanks` starts at the tap's first row. */
static void multiply_tap(const Worker *worker, const bool *blanks, Gemm gemm)
{
    Step kept[MAX_GEMM_STEPS];
    if (blanks) {
        int count = 0;
        for (const Step *step = gemm.steps; step < gemm.steps + gemm.step_count; step++)
            if (memchr(blanks + step->a, false, SLAB))
                kept[count++] = *step;
        gemm.steps = kept;
        gemm.step_count = count;
    }
    if (gemm.step_count > 0 || !gemm.accumulates)
        worker->plan->gemm->multiply(worker->tiling->method.unit, &gemm);
}

/* `gemm` has A, its steps and the sums. */
static void multiply_slab(const Worker *worker, const Block *block, int64_t slab,
                          const bool *blanks, Gemm gemm)
{
    const Tiling *tiling = worker->tiling;
    const uint16_t *pairs = area(worker, PAIRS);
    const Gemm whole = gemm;
    const int64_t gemms = ceil_div(whole.step_count, MAX_GEMM_STEPS);
    gemm.b_half = tiling->slab_rows / 2 * SLAB;
    gemm.columns = (int)min64(SLAB, block->count[SOURCES] - slab * SLAB);
    zip_slab(worker, slab, gemm.b_half);
    for (int64_t i = 0; i < gemms; i++, gemm.steps += gemm.step_count) {
        gemm.step_count = (int)(part_start(whole.step_count, gemms, i + 1) -
                                part_start(whole.step_count, gemms, i));
        gemm.accumulates = whole.accumulates || i > 0;
        /* Neighbouring taps of one parity find much of B in L1. */
        for (int64_t turn = 0; turn < tiling->parities * tiling->taps; turn++) {
            const int64_t tap = turn % tiling->taps;
            const int64_t row = worker->plan->taps[tap].row;
            if (row % 2 != turn / tiling->taps)
                continue;
            gemm.b = pairs + row % 2 * 2 * gemm.b_half + row / 2 * SLAB;
            gemm.c = whole.c + tap * tiling->sums_plane + slab * SLAB;
            multiply_tap(worker, blanks ? blanks + row : NULL, gemm);
        }
    }
}

/* Lists the steps for a new shape of block, and clears what lies between its positions. */
static int start_shape(const Worker *worker, const Block *block, Step *steps)
{
    int32_t starts[MAX_POSITIONS / SLAB + 1];
    const int count = fal_bf16_cover(worker->tiling, block, SLAB, SLAB, starts);
    for (int i = 0; i < count; i++)
        steps[i] = (Step){starts[i], starts[i] * TILE};
    memset(area(worker, GRADIENT), 0, (size_t)gradient_slabs(worker, block) * LINE_BYTES);
    return count;
}

/* Both images of the block of positions with this number, which has the same channels. */
static void start_prefetch(const Worker *worker, int64_t number, Block block, const Gemm *gemm)
{
    const int64_t steps = (int64_t)gemm->tile_count * (TILE / STRIP) * worker->tiling->taps *
                          ceil_div(block.count[SOURCES], SLAB) * gemm->step_count;
    place_block(worker->tiling, 0, GRID, number, &block);
    gemm->prefetch[0] = fal_bf16_prefetch(worker, SOURCE, &block, steps);
    gemm->prefetch[1] = fal_bf16_prefetch(worker, TARGET, &block, steps);
}

void fal_bf16_sum_filter(const Worker *worker, int64_t item, float *sums)
{
    const Tiling *tiling = worker->tiling;
    const int64_t split = item / tiling->results;
    const int64_t first = part_start(position_blocks(tiling), tiling->splits, split);
    const int64_t end = part_start(position_blocks(tiling), tiling->splits, split + 1);
    Block block = result_block(tiling, item % tiling->results);
    int32_t first_rows[MAX_POSITIONS / TILE];
    Step steps[MAX_POSITIONS / SLAB + 1];
    Prefetch prefetch[2];
    Gemm gemm = {
        .a = area(worker, GRADIENT),
        .a_pitch = tiling->gradient_pitch,
        .c = sums,
        .c_pitch = tiling->sums_pitch,
        .first_rows = first_rows,
        .tile_count = (int)ceil_div(block.count[TARGETS], TILE),
        .steps = steps,
        .prefetch = prefetch,
    };
    for (int i = 0; i < gemm.tile_count; i++)
        first_rows[i] = i * TILE;

    for (int64_t number = first; number < end; number++) {
        const Block before = block;
        place_block(tiling, 0, GRID, number, &block);
        if (memcmp(block.count, before.count, sizeof block.count) != 0)
            gemm.step_count = start_shape(worker, &block, steps);
        gemm.of_a = pack_gradient(worker, &block);
        const Packed packed = fal_bf16_pack_source(worker, &block);
        gemm.of_b = packed.magnitudes;
        gemm.accumulates = number > first;
        start_prefetch(worker, number + 1, block, &gemm);
        for (int64_t slab = 0; slab * SLAB < block.count[SOURCES]; slab++)
            multiply_slab(worker, &block, slab, packed.blanks, gemm);
    }
}

/* Where the taps are one run in the filter and its addend, they are the lines. */
static bool stores_runs_of_taps(const Tiling *tiling)
{
    const View *views = tiling->shape->views;
    return !is_merged(tiling) && tiling->shape->axes[INNER].taps > 1 &&
           fal_bf16_tap_run(tiling, &views[FILTER]) == 1 &&
           (!views[ADDEND].type || fal_bf16_tap_run(tiling, &views[ADDEND]) == 1);
}

void fal_bf16_store_filter(const Worker *worker, int64_t result, const float *sums, int64_t first,
                           int64_t count)
{
    const Tiling *tiling = worker->tiling;
    const Shape *shape = tiling->shape;
    const Block block = result_block(tiling, result);
    Lines lines = {
        .sums = sums + first * tiling->sums_pitch,
        .group = block.group,
        .first = {[SOURCES] = block.first[SOURCES], [TARGETS] = block.first[TARGETS] + first},
        .along = SOURCES,
        .across = TARGETS,
        .length = is_merged(tiling) ? shape->sources : block.count[SOURCES],
        .lines = min64(count, block.count[TARGETS] - first),
        .pitch = tiling->sums_pitch,
    };
    if (lines.lines <= 0)
        return;
    if (stores_runs_of_taps(tiling)) {
        const int64_t targets = lines.lines;
        lines.across = INNER;
        lines.lines = tiling->taps;
        lines.pitch = tiling->sums_plane;
        for (int64_t i = 0; i < targets;
             i++, lines.first[TARGETS]++, lines.sums += tiling->sums_pitch)
            fal_bf16_store(worker, &lines);
        return;
    }
    const int64_t counts[INNER] = {shape->axes[0].taps, shape->axes[1].taps, shape->axes[2].taps};
    const float *plane = lines.sums;
    do {
        for (int64_t tap = 0; tap < shape->axes[INNER].taps; tap++) {
            lines.first[INNER] = tap;
            lines.sums = plane + tap * (is_merged(tiling) ? shape->sources : tiling->sums_plane);
            fal_bf16_store(worker, &lines);
        }
        plane += separate_taps(tiling, INNER) * tiling->sums_plane;
    } while (next_row(lines.first, counts));
}
