/* Keeps the source's slices in the ring buffer. */
#include "cpu/engines/depthwise/task.h"
#include "cpu/stages/padding.h"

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
    task->slot = 0;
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
    if (blank && !tiling->columns && has_zero_padding(tiling)) /* no tap group reads it */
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
        if (!slice.blank || task->tiling->problem.padding_filled)
            load_slice(task, &slice);
        task->slot = task->slot + 1 < span->reach ? task->slot + 1 : 0;
    }
}
