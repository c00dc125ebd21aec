/* Lists the tap groups of a row block. They leave out the zero padding of the depth, and with
 * channels in the lanes that of all axes. So the source can also be read in its own tensor. */
#include "cpu/engines/depthwise/task.h"

#include <stddef.h>

/* Which of `count` places, from `start` on and `step` apart, lie in [0, size). */
static TapRange inside(int64_t start, int64_t step, int64_t count, int64_t size)
{
    const int64_t first = start >= 0 ? 0 : ceil_div(-start, step);
    const int64_t end =
        start + (count - 1) * step < size ? count : ceil_div(max64(size - start, 0), step);
    return (TapRange){(int)min64(first, end), (int)end};
}

TapRange fal_depthwise_row_taps(const Task *task, int phase, int64_t tile_row)
{
    const Span *span = &task->tiling->spans[HEIGHT];
    const PhaseTaps *taps = &span->phases[phase];
    if (task->tiling->columns || !has_zero_padding(task->tiling))
        return (TapRange){0, (int)taps->taps};
    const int64_t start =
        (task->first[HEIGHT] + tile_row) * span->stride + span->low + taps->offset;
    return inside(start, span->dilation, taps->taps, span->source);
}

/* With channels in the lanes, the pixels of a group that starts at this tap of the width. */
static TapRange group_pixels(const Task *task, int phase, int tap, int taps)
{
    const Span *span = &task->tiling->spans[WIDTH];
    if (task->tiling->columns)
        return (TapRange){0, 0};
    const int64_t count = task->count[WIDTH] + taps - 1;
    if (!has_zero_padding(task->tiling))
        return (TapRange){0, (int)count};
    const int64_t start = task->first[WIDTH] * span->stride + span->low +
                          span->phases[phase].offset + tap * span->dilation;
    return inside(start, span->stride, count, span->source);
}

/* The tap groups of one line of taps along the microkernel's axis, and their count. They are even,
 * since a short one loads almost as much for fewer products. */
static int list_line(const Task *task, int phase, TapGroup origin, int64_t source_step,
                     int64_t weight_step, TapGroup *groups)
{
    const Tiling *tiling = task->tiling;
    const int step = tiling->group_step;
    const int end = (int)tiling->spans[tiling->slide].phases[phase].taps;
    int left = step > 1 ? (int)ceil_div(end, step) : end;
    int count = 0;
    for (int first = 0; left > 0;) {
        const int most = tiling->group_taps;
        const int taps = left <= most ? left
                         : most == 1  ? 1
                                      : (int)ceil_div(left, ceil_div(left, most));
        for (int j = first; j < min64(first + step, end); j++) {
            const int own = j + (taps - 1) * step < end ? taps : taps - 1;
            const TapRange pixels = group_pixels(task, phase, j, own);
            groups[count++] = (TapGroup){(int32_t)(origin.source + j * source_step),
                                         (int32_t)(origin.weight + j * weight_step), (int16_t)own,
                                         (int16_t)pixels.first, (int16_t)pixels.end};
        }
        first += taps * step;
        left -= taps;
    }
    return count;
}

static TapGroup shifted(TapGroup group, int64_t source, int64_t weight)
{
    group.source = (int32_t)(group.source + source);
    group.weight = (int32_t)(group.weight + weight);
    return group;
}

/* The tap groups of one plane of one slice, whose first tap is `origin`. */
static TapGroup *list_plane(const Task *task, const int phase[AXES], TapRange row_taps,
                            TapGroup origin, TapGroup *next)
{
    const Tiling *tiling = task->tiling;
    const int along = tiling->slide;
    const int across = along == WIDTH ? HEIGHT : WIDTH;
    int64_t source_steps[AXES];
    int64_t weight_steps[AXES];
    for (int axis = HEIGHT; axis < AXES; axis++) {
        const Span *span = &tiling->spans[axis];
        const int64_t pitch =
            tiling->weight_lanes * (axis == HEIGHT ? tiling->problem.axes[WIDTH].taps : 1);
        origin.source += (int32_t)(span->phases[phase[axis]].offset * span->pitch);
        origin.weight += (int32_t)(span->phases[phase[axis]].first_tap * pitch);
        source_steps[axis] = span->dilation * span->pitch;
        weight_steps[axis] = span->tap_step * pitch;
    }
    origin = shifted(origin, row_taps.first * source_steps[HEIGHT],
                     row_taps.first * weight_steps[HEIGHT]);
    const int lines = across == HEIGHT ? row_taps.end - row_taps.first
                                       : (int)tiling->spans[WIDTH].phases[phase[WIDTH]].taps;
    if (lines == 0)
        return next;
    const int count =
        list_line(task, phase[along], origin, source_steps[along], weight_steps[along], next);

    /* Groups that read the same rows follow each other, so that they find them in L1. The first
     * line is spread out from its end, before anything overwrites it. */
    const bool by_tap = along == HEIGHT || (!tiling->columns && tiling->group_step > 1);
    const int group_pitch = by_tap ? lines : 1;
    const int line_pitch = by_tap ? 1 : count;
    for (int j = count - 1; j >= 0; j--) {
        const TapGroup group = next[j];
        for (int i = 0; i < lines; i++)
            next[j * group_pitch + i * line_pitch] =
                shifted(group, i * source_steps[across], i * weight_steps[across]);
    }
    return next + (ptrdiff_t)count * lines;
}

int fal_depthwise_list_tap_groups(const Task *task, const int phase[AXES], TapRange row_taps,
                                  TapGroup *tap_groups)
{
    const Tiling *tiling = task->tiling;
    const Axis *axes = tiling->problem.axes;
    const Span *span = &tiling->spans[DEPTH];
    const PhaseTaps *taps = &span->phases[phase[DEPTH]];
    const int64_t slice_weights = axes[HEIGHT].taps * axes[WIDTH].taps * tiling->weight_lanes;

    /* Other slices and planes repeat the first one's tap groups, elsewhere. */
    TapGroup *next = tap_groups;
    TapGroup first = {0};
    int64_t pattern = 0;
    for (int tap = 0; tap < taps->taps; tap++) {
        const int64_t at = taps->offset + tap * span->dilation;
        const int64_t depth = task->loaded - span->reach + at;
        if (has_zero_padding(tiling) && (depth < 0 || depth >= span->source))
            continue;
        const int64_t slot = task->slot + at - (task->slot + at < span->reach ? 0 : span->reach);
        for (int64_t plane = 0; plane < tiling->planes; plane++) {
            const TapGroup origin = {
                .source = (int32_t)(slot * span->pitch + plane * tiling->scratch.plane),
                .weight = (int32_t)((taps->first_tap + tap * span->tap_step) * slice_weights +
                                    plane * tiling->taps * tiling->weight_lanes),
            };
            if (next == tap_groups) {
                first = origin;
                next = list_plane(task, phase, row_taps, origin, tap_groups);
                pattern = next - tap_groups;
                continue;
            }
            for (int64_t i = 0; i < pattern; i++)
                *next++ = shifted(tap_groups[i], origin.source - first.source,
                                  origin.weight - first.weight);
        }
    }
    return (int)(next - tap_groups);
}
