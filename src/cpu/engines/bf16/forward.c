/* One item of a forward pass or an input gradient. M is the flat positions of the box, N is target
 * channels, and K is (slab, tap). Each phase has GEMMs of its own, on the same box. */
#include "cpu/engines/bf16/worker.h"

#include <string.h>

static Block item_block(const Tiling *tiling, int64_t item)
{
    Block block;
    item = place_block(tiling, 0, GRID, item, &block);
    block.group = place_block(tiling, TARGETS, BOX_DIMS, item, &block);
    place_block(tiling, SOURCES, TARGETS, 0, &block);
    return block;
}

static float *plane_sums(const Worker *worker, int64_t outer_phase)
{
    const Tiling *tiling = worker->tiling;
    return (float *)area(worker, SUMS) +
           (keeps_phases(tiling) ? outer_phase : 0) * tiling->sums_plane;
}

static void store_phase(const Worker *worker, const Block *block, int64_t outer_phase)
{
    const Tiling *tiling = worker->tiling;
    const ShapeAxis *axes = tiling->shape->axes;
    const float *sums = plane_sums(worker, outer_phase);
    Lines lines = {.group = block->group,
                   .along = TARGETS,
                   .across = INNER,
                   .length = block->count[TARGETS],
                   .pitch = tiling->sums_pitch};
    int64_t first[GRID];
    int64_t counts[GRID];
    for (int a = INNER; a >= 0; a--) {
        first[a] =
            block->first[a] * axes[a].spacing + (a < INNER ? outer_phase % axes[a].spacing : 0);
        counts[a] = min64(block->count[a], ceil_div(axes[a].target - first[a], axes[a].spacing));
        outer_phase /= a < INNER ? axes[a].spacing : 1;
        if (counts[a] <= 0)
            return;
    }
    lines.first[TARGETS] = block->first[TARGETS];
    lines.first[INNER] = first[INNER];
    lines.lines = min64(counts[INNER] * axes[INNER].spacing, axes[INNER].target - first[INNER]);
    if (tiling->joined) {
        lines.lines *= counts[INNER - 1];
        counts[INNER - 1] = 1;
    }
    int64_t index[INNER] = {0};
    do {
        int64_t row = 0;
        for (int a = 0; a < INNER; a++) {
            lines.first[a] = first[a] + index[a] * axes[a].spacing;
            row += index[a] * tiling->axes[a].pitch;
        }
        lines.sums = sums + row * axes[INNER].spacing * tiling->sums_pitch;
        fal_bf16_store(worker, &lines);
    } while (next_row(index, counts));
}

/* `gemm` has A, the steps of all phases and a part of the filter. */
static void multiply_phase(const Worker *worker, const Block *block, int64_t phase, int64_t column,
                           Gemm gemm)
{
    const Bf16Plan *plan = worker->plan;
    const Tiling *tiling = worker->tiling;
    const int64_t spacing = tiling->shape->axes[INNER].spacing;
    const int64_t taps = plan->first_taps[phase + 1] - plan->first_taps[phase];
    const int64_t steps = taps * ceil_div(block->count[SOURCES], SLAB);
    const int64_t gemms = max64(1, ceil_div(steps, MAX_GEMM_STEPS));
    gemm.c = plane_sums(worker, phase / spacing) + phase % spacing * tiling->sums_pitch + column;
    gemm.steps += plan->first_taps[phase] * tiling->slabs;
    gemm.short_steps = gemm.steps + taps * (block->count[SOURCES] / SLAB);
    gemm.short_k = (int)(block->count[SOURCES] % SLAB);
    for (int64_t i = 0; i < gemms; i++, gemm.steps += gemm.step_count) {
        gemm.step_count = (int)(part_start(steps, gemms, i + 1) - part_start(steps, gemms, i));
        gemm.accumulates = i > 0 || block->first[SOURCES] > 0;
        plan->gemm->multiply(tiling->method.unit, &gemm);
    }
}

static void multiply_phases(const Worker *worker, const Block *block, int64_t first, int64_t end,
                            const uint16_t *filter, Gemm gemm)
{
    const Tiling *tiling = worker->tiling;
    for (int64_t column = 0; column < block->count[TARGETS]; column += PANEL) {
        const int64_t panel =
            block->group * filter_panels(tiling) + (block->first[TARGETS] + column) / PANEL;
        const int64_t number =
            panel * tiling->blocks[SOURCES] + block->first[SOURCES] / tiling->sizes[SOURCES];
        const uint16_t *part =
            filter ? filter + number * filter_part_size(tiling) : area(worker, PAIRS);
        if (!filter)
            fal_bf16_pack_filter(worker, number, area(worker, PAIRS));
        memcpy(&gemm.of_b, part, sizeof gemm.of_b);
        gemm.b = part + SLAB;
        gemm.columns = (int)min64(PANEL, block->count[TARGETS] - column);
        for (int64_t phase = first; phase < end; phase++)
            multiply_phase(worker, block, phase, column, gemm);
    }
}

/* The next source, which may be the next item's, and during the last GEMMs the target. */
static void start_prefetch(const Worker *worker, int64_t item, int64_t k_block, const Block *block,
                           const Gemm *gemm)
{
    const Tiling *tiling = worker->tiling;
    const bool last = k_block + 1 == tiling->blocks[SOURCES];
    const int64_t steps = (int64_t)gemm->tile_count * (TILE / STRIP) * tiling->taps *
                          ceil_div(block->count[SOURCES], SLAB) *
                          ceil_div(block->count[TARGETS], PANEL);
    Block next = last ? item_block(tiling, (item + 1) % tiling->results) : *block;
    place_block(tiling, SOURCES, TARGETS, k_block + 1, &next);
    gemm->prefetch[0] = fal_bf16_prefetch(worker, SOURCE, &next, steps);
    gemm->prefetch[1] = last ? fal_bf16_prefetch(worker, TARGET, block, steps) : (Prefetch){0};
}

/* Gives the GEMM its A. A tile may hang over the end of a box, but not over that of the tensor. */
static void take_source(const Worker *worker, const Block *block, Step *steps, Gemm *gemm)
{
    const Tiling *tiling = worker->tiling;
    if (!reads_in_place(tiling) || block->count[INNER] % TILE != 0) {
        const Packed packed = fal_bf16_pack_source(worker, block);
        gemm->of_a = packed.magnitudes;
        gemm->blanks = packed.blanks;
        return;
    }
    for (int slab = 0; slab < tiling->slabs; slab++)
        steps[slab] = (Step){slab * SLAB, worker->plan->steps[slab].b};
    gemm->steps = steps;
    gemm->a_pitch = tiling->shape->sources;
    gemm->a = elements_of(worker, SOURCE, block->group) + block->first[INNER] * gemm->a_pitch;
    gemm->of_a = worker->plan->move->measure(gemm->a, block->count[INNER] * tiling->slabs);
}

void fal_bf16_forward(const Worker *worker, int64_t item, const uint16_t *filter)
{
    const Tiling *tiling = worker->tiling;
    const int64_t spacing = tiling->shape->axes[INNER].spacing;
    const int64_t together = keeps_phases(tiling) ? tiling->phases : spacing;
    Block block = item_block(tiling, item);
    int32_t first_rows[MAX_POSITIONS / TILE + 1];
    Step steps[MAX_STEPS];
    Prefetch prefetch[2];
    Gemm gemm = {
        .a = area(worker, BOX),
        .a_pitch = SLAB,
        .b_half = TILE_ELEMENTS,
        .c_pitch = spacing * tiling->sums_pitch,
        .first_rows = first_rows,
        .steps = worker->plan->steps,
        .tile_count = fal_bf16_cover(tiling, &block, TILE, 1, first_rows),
        .prefetch = prefetch,
    };
    for (int64_t k_block = 0; k_block < tiling->blocks[SOURCES]; k_block++) {
        const bool last = k_block + 1 == tiling->blocks[SOURCES];
        place_block(tiling, SOURCES, TARGETS, k_block, &block);
        take_source(worker, &block, steps, &gemm);
        start_prefetch(worker, item, k_block, &block, &gemm);
        for (int64_t first = 0; first < tiling->phases; first += together) {
            multiply_phases(worker, &block, first, first + together, filter, gemm);
            for (int64_t phase = first; phase < first + together && last; phase += spacing)
                store_phase(worker, &block, phase / spacing);
        }
    }
}
