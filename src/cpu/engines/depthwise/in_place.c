/* Runs the microkernel on the source's tensor, without a ring buffer. That saves a copy, which
 * is much of the time of a small filter. A pixel whose window holds padding gets a call of its
 * own, without those taps. */
#include "cpu/engines/depthwise/task.h"

/* Where the ring buffer would have the first slice and column of this depth of the tile. */
static Tile source_tile(const Task *task)
{
    const Tiling *tiling = task->tiling;
    const Span *depth = &tiling->spans[DEPTH];
    const Span *width = &tiling->spans[WIDTH];
    const int64_t offset = task->sample * tiling->problem.layouts[tiling->source].strides[BATCH] +
                           task->source_channel + (task->loaded - depth->reach) * depth->pitch +
                           (task->first[WIDTH] * width->stride + width->low) * width->pitch;
    const uintptr_t address = (uintptr_t)task->operands->data[tiling->source] +
                              (uintptr_t)(offset * tiling->source_bytes);
    return (Tile){(void *)address, width->stride * width->pitch, tiling->lanes, 0, 0};
}

void fal_depthwise_call_in_place(const Task *task, const KernelCall *row, const int phase[AXES])
{
    const Span *width = &task->tiling->spans[WIDTH];
    const PhaseTaps *taps = &width->phases[phase[WIDTH]];
    const Tile source = source_tile(task);
    TapGroup *tap_groups = (TapGroup *)(task->scratch + task->tiling->scratch.tap_groups);
    KernelCall call = *row;
    call.source = source;
    call.tap_groups = tap_groups;
    call.exact = true;
    for (int64_t pixel = 0; pixel < row->target.count; pixel += call.target.count) {
        const int64_t start =
            (task->first[WIDTH] + pixel) * width->stride + width->low + taps->offset;
        const int64_t room = width->source - start;
        const TapRange inside = {
            (int)min64(ceil_div(max64(-start, 0), width->dilation), taps->taps),
            (int)min64(ceil_div(max64(room, 0), width->dilation), taps->taps),
        };
        const int64_t whole =
            ceil_div(max64(room - (taps->taps - 1) * width->dilation, 0), width->stride);
        call.target.count = start < 0 ? 1 : min64(max64(whole, 1), row->target.count - pixel);
        call.target.data = tile_at(&row->target, task->tiling->target_bytes, pixel, 0);
        call.source.data = tile_at(&source, task->tiling->source_bytes, pixel, 0);
        call.group_count = fal_depthwise_list_some_tap_groups(task, phase, inside, tap_groups);
        task->tiling->microkernel(&call);
    }
}
