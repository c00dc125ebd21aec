/* Keeps the source's slices in the ring buffer, and finds the taps there. */
#include "cpu/engines/depthwise/task.h"
#include "cpu/stages/padding.h"

#include <stddef.h>
#include <string.h>

void fal_depthwise_begin_unit(Task *task, const Run *run, int64_t unit, int slot)
{
    const Tiling *tiling = run->tiling;
    const int64_t step = tiling->problem.layouts[tiling->source].strides[CHANNEL];
    task->tiling = tiling;
    task->operands = run->operands;
    task->scratch = run->workspace + (size_t)slot * tiling->scratch.bytes;
    task->channel = unit * tiling->unit_channels;
    task->channels =
        min64(tiling->unit_channels, tiling->problem.groups * tiling->filters - task->channel);
    task->source_channel = task->channel / tiling->filters * tiling->planes;
    task->prefetch = (Prefetch *)(task->scratch + tiling->scratch.prefetch);
    memcpy(task->prefetch, tiling->prefetch, sizeof tiling->prefetch);
    task->padding_value = tiling->problem.padding_filled
                              ? rounded_padding_value(tiling->problem.type, run->operands)
                              : 0;
    task->regular = tiling->columns || (tiling->planes == 1 && tiling->filters == 1);
    for (int64_t lane = 0; !task->regular && lane < task->channels; lane++) {
        const int64_t group = (task->channel + lane) / tiling->filters;
        task->source_lanes[lane] = (group * tiling->planes - task->source_channel) * step;
    }
}

/* The segment from a position of the padded source to the end of its run, or to `end`. */
static Segment segment_from(const Tiling *tiling, int axis, int64_t position, int64_t end)
{
    const fal_padding_mode mode = tiling->problem.padding_mode;
    const int64_t size = tiling->spans[axis].source;
    const int64_t pixel = tiling->pixel;
    PaddingRun run = padding_run(position, size, mode);
    if (axis == WIDTH && pixel > 1 && !run.blank && run.original != position) {
        const int64_t within = modulo(position, pixel);
        const int64_t original =
            padding_run(floor_div(position, pixel), size / pixel, mode).original;
        run = (PaddingRun){original * pixel + within, pixel - within, 1, false};
    }
    return (Segment){0, min64(run.count, end - position), run.original, run.direction, run.blank};
}

/* The tile's segment from place `at` on. */
static Segment segment_at(const Task *task, int axis, int64_t at)
{
    const Tiling *tiling = task->tiling;
    const Span *span = &tiling->spans[axis];
    const int64_t start = task->first[axis] * span->stride + span->low;
    const int64_t used = span_extent(span, task->count[axis]);

    /* Spare places reach no result, but stale values there might be slow to multiply. */
    Segment segment = {.blank = true};
    if (at < used)
        segment = segment_from(tiling, axis, start + at, start + used);
    segment.at = at;
    if (segment.blank && at + segment.count >= used)
        segment.count = task->places[axis] - at;
    return segment;
}

void fal_depthwise_begin_tile(Task *task, int64_t tile)
{
    task->sample = locate_tile(task->tiling, tile, task->first);
    for (int axis = 0; axis < AXES; axis++) {
        const Span *span = &task->tiling->spans[axis];
        task->count[axis] = min64(span->tile, span->positions - task->first[axis]);
        task->places[axis] =
            span_extent(span, fal_depthwise_padded(task->tiling, axis, task->count[axis]));
    }
    task->loaded = INT64_MIN;
    task->slot = task->filled = 0;
}

/* Fills a rectangle of the plane that starts at `place` in the ring buffer and `offset` in the
 * source. */
static void load_patch(const Task *task, int64_t place, int64_t offset, const Segment *slice,
                       const Segment *rows, const Segment *columns)
{
    const Tiling *tiling = task->tiling;
    const Layout *layout = &tiling->problem.layouts[tiling->source];
    const int64_t *strides = layout->strides;
    const int64_t pitch = tiling->spans[HEIGHT].pitch;
    const int64_t row_step = rows->direction * strides[SPATIAL + HEIGHT];
    const int64_t column_step = columns->direction * strides[SPATIAL + WIDTH];
    const bool blank = slice->blank || rows->blank || columns->blank;
    /* Blanks stay from the slot's last slice, unless columns have overrun them. */
    if (blank && !slice->blank && !tiling->columns && task->filled >= tiling->spans[DEPTH].reach)
        return;
    place += rows->at * pitch + columns->at * tiling->spans[WIDTH].pitch;
    if (!blank)
        offset +=
            rows->source * strides[SPATIAL + HEIGHT] + columns->source * strides[SPATIAL + WIDTH];

    Pixels pixels = {
        task->operands->data[tiling->source], layout->type, offset, row_step, column_step, NULL};
    Tile tile = {NULL, pitch, tiling->scratch.block, rows->count, columns->count};
    if (!tiling->columns) {
        pixels.step = column_step;
        pixels.lane_step = strides[CHANNEL];
        pixels.lane_offsets = task->regular ? NULL : task->source_lanes;
        tile = (Tile){NULL, tiling->lanes, tile.block, columns->count, task->channels};
    }
    for (int64_t row = 0; row < (tiling->columns ? 1 : rows->count); row++) {
        tile.data = task_reals(task, place + row * pitch);
        pixels.offset = offset + row * row_step;
        if (blank)
            tiling->moves->fill(&tile, task->padding_value);
        else
            tiling->moves->load(&tile, &pixels);
    }
}

/* Patches go from left to right, because each may overrun its end. */
static void load_slice(const Task *task, const Segment *slice)
{
    const Tiling *tiling = task->tiling;
    const int64_t *strides = tiling->problem.layouts[tiling->source].strides;
    int64_t place = tiling->scratch.ring + task->slot * tiling->spans[DEPTH].pitch;
    int64_t offset = task->source_channel * strides[CHANNEL] + task->sample * strides[BATCH] +
                     slice->source * strides[SPATIAL + DEPTH];
    for (int64_t plane = 0; plane < tiling->planes; plane++) {
        for (int64_t row = 0; row < task->places[HEIGHT];) {
            const Segment rows = segment_at(task, HEIGHT, row);
            for (int64_t column = 0; column < task->places[WIDTH];) {
                const Segment columns = segment_at(task, WIDTH, column);
                load_patch(task, place, offset, slice, &rows, &columns);
                column += columns.count;
            }
            row += rows.count;
        }
        place += tiling->scratch.plane;
        offset += strides[CHANNEL];
    }
}

/* Slices of zeros keep their slot, but are neither filled nor multiplied. */
void fal_depthwise_load_slices(Task *task, int64_t position)
{
    const Span *span = &task->tiling->spans[DEPTH];
    const int64_t start = position * span->stride + span->low;
    const int64_t end = start + span->reach;
    for (task->loaded = task->tiling->in_place ? end : max64(task->loaded, start);
         task->loaded < end; task->loaded++) {
        const Segment slice = segment_from(task->tiling, DEPTH, task->loaded, end);
        if (!slice.blank || task->tiling->problem.padding_filled) {
            load_slice(task, &slice);
            task->filled++;
        }
        task->slot = task->slot + 1 < span->reach ? task->slot + 1 : 0;
    }
}

/* The tap groups of one line of taps along the microkernel's axis, and their count. They are even,
 * since a short one loads almost as much for fewer products. */
static int list_line(const Tiling *tiling, TapRange range, TapGroup origin, int64_t source_step,
                     int64_t weight_step, TapGroup *groups)
{
    const int step = tiling->group_step;
    int left = step > 1 ? (int)ceil_div(range.end - range.first, step) : range.end - range.first;
    int count = 0;
    for (int first = range.first; left > 0;) {
        const int most = tiling->group_taps;
        const int taps = left <= most ? left
                         : most == 1  ? 1
                                      : (int)ceil_div(left, ceil_div(left, most));
        for (int j = first; j < min64(first + step, range.end); j++)
            groups[count++] = (TapGroup){(int32_t)(origin.source + j * source_step),
                                         (int32_t)(origin.weight + j * weight_step),
                                         j + (taps - 1) * step < range.end ? taps : taps - 1};
        first += taps * step;
        left -= taps;
    }
    return count;
}

/* The tap groups of one plane of one slice, whose first tap is `origin`. */
static TapGroup *list_plane(const Tiling *tiling, const int phase[AXES], TapRange range,
                            TapGroup origin, TapGroup *next)
{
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
    const int lines = (int)tiling->spans[across].phases[phase[across]].taps;
    if (lines == 0)
        return next;
    const int count =
        list_line(tiling, range, origin, source_steps[along], weight_steps[along], next);

    /* Groups that read the same rows follow each other, so that they find them in L1. The first
     * line is spread out from its end, before anything overwrites it. */
    const int group_pitch = along == HEIGHT ? lines : 1;
    const int line_pitch = along == HEIGHT ? 1 : count;
    for (int j = count - 1; j >= 0; j--) {
        const TapGroup group = next[j];
        for (int i = 0; i < lines; i++)
            next[j * group_pitch + i * line_pitch] =
                (TapGroup){(int32_t)(group.source + i * source_steps[across]),
                           (int32_t)(group.weight + i * weight_steps[across]), group.taps};
    }
    return next + (ptrdiff_t)count * lines;
}

int fal_depthwise_list_some_tap_groups(const Task *task, const int phase[AXES], TapRange range,
                                       TapGroup *tap_groups)
{
    const Tiling *tiling = task->tiling;
    const Axis *axes = tiling->problem.axes;
    const Span *span = &tiling->spans[DEPTH];
    const PhaseTaps *taps = &span->phases[phase[DEPTH]];
    const int64_t slice_weights = axes[HEIGHT].taps * axes[WIDTH].taps * tiling->weight_lanes;
    const bool zeros =
        tiling->problem.padding_mode == FAL_PAD_ZEROS && !tiling->problem.padding_filled;

    /* Other slices and planes repeat the first one's tap groups, elsewhere. */
    TapGroup *next = tap_groups;
    TapGroup first = {0};
    int64_t pattern = 0;
    for (int tap = 0; tap < taps->taps; tap++) {
        const int64_t at = taps->offset + tap * span->dilation;
        const int64_t depth = task->loaded - span->reach + at;
        if (zeros && (depth < 0 || depth >= span->source))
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
                next = list_plane(tiling, phase, range, origin, tap_groups);
                pattern = next - tap_groups;
                continue;
            }
            for (int64_t i = 0; i < pattern; i++)
                *next++ = (TapGroup){tap_groups[i].source - first.source + origin.source,
                                     tap_groups[i].weight - first.weight + origin.weight,
                                     tap_groups[i].taps};
        }
    }
    return (int)(next - tap_groups);
}

int fal_depthwise_list_tap_groups(const Task *task, const int phase[AXES], TapGroup *tap_groups)
{
    const int along = task->tiling->slide;
    const TapRange all = {0, (int)task->tiling->spans[along].phases[phase[along]].taps};
    return fal_depthwise_list_some_tap_groups(task, phase, all, tap_groups);
}
