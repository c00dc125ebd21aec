/* Works out what of an image a block will touch, so that the GEMMs before it can ask for that. */
#include "cpu/engines/bf16/worker.h"

Prefetch fal_bf16_prefetch(const Worker *worker, int factor, const Block *block, int64_t steps)
{
    const Tiling *tiling = worker->tiling;
    if (tiling->method.unit != BF16_VECTORS)
        return (Prefetch){0};
    const int64_t *strides = tiling->shape->views[factor].strides;
    const int64_t element = sizeof(uint16_t);
    const int e = factor == SOURCE ? SOURCES : TARGETS;
    const int64_t channels =
        e == SOURCES && is_merged(tiling) ? tiling->shape->sources : block->count[e];
    Side box[PREFETCH_SIDES] = {[GRID] = {channels, strides[e] * element}};
    int64_t offset = block->first[e] * strides[e];
    for (int a = 0; a < GRID; a++) {
        const ShapeAxis *axis = &tiling->shape->axes[a];
        const int64_t start = factor == SOURCE
                                  ? block->first[a] * axis->stride + tap_offset(axis, 0)
                                  : block->first[a] * axis->spacing;
        const int64_t length =
            factor == SOURCE ? source_span(axis, block->count[a]) : block->count[a] * axis->spacing;
        const int64_t first = max64(start, 0);
        const int64_t end = min64(start + length, image_size(tiling->shape, factor, a));
        if (end <= first)
            return (Prefetch){0};
        box[a] = (Side){end - first, strides[a] * element};
        offset += first * strides[a];
    }
    Prefetch prefetch = fal_prefetch_plan(box, max64(steps, 1));
    prefetch_start(&prefetch, (uintptr_t)(elements_of(worker, factor, block->group) + offset));
    return prefetch;
}
