/* Finds a row block of the target, and a unit's weights, in their tensors and in the scratch. */
#include "cpu/engines/depthwise/task.h"

Pixels fal_depthwise_row_block_pixels(const Task *task, Role role, const RowBlock *row_block)
{
    const Tiling *tiling = task->tiling;
    const Layout *layout = &tiling->problem.layouts[role];
    const int64_t *strides = layout->strides;
    const int64_t column = task->first[WIDTH] * tiling->spans[WIDTH].phase_count;
    const int64_t row_step = strides[SPATIAL + HEIGHT] * tiling->spans[HEIGHT].phase_count;
    return (Pixels){
        .data = task->operands->data[role],
        .type = layout->type,
        .offset = task->sample * strides[BATCH] +
                  (task->channel + row_block->filter) * strides[CHANNEL] +
                  row_block->depth * strides[SPATIAL + DEPTH] +
                  row_block->row * strides[SPATIAL + HEIGHT] + column * strides[SPATIAL + WIDTH],
        .step = tiling->columns ? row_step : strides[SPATIAL + WIDTH],
        .lane_step = strides[tiling->columns ? SPATIAL + WIDTH : CHANNEL],
    };
}

Tile fal_depthwise_row_block_stage(const Task *task, int64_t rows)
{
    const Tiling *tiling = task->tiling;
    const Span *width = &tiling->spans[WIDTH];
    const int64_t columns = min64(task->count[WIDTH] * width->phase_count,
                                  width->target - task->first[WIDTH] * width->phase_count);
    return (Tile){
        .data = task_reals(task, tiling->scratch.stage),
        .step = tiling->scratch.stage_step,
        .block = tiling->scratch.stage_block,
        .count = tiling->columns ? rows : columns,
        .lanes = tiling->columns ? columns : task->channels,
    };
}

/* Where the ring buffer has the row block's first window. In place, that may be outside the tensor.
 */
static Tile source_tile(const Task *task, int64_t tile_row)
{
    const Tiling *tiling = task->tiling;
    const Span *spans = tiling->spans;
    const int64_t step = spans[tiling->slide].stride * spans[tiling->slide].pitch;
    int64_t offset = tile_row * spans[HEIGHT].stride * spans[HEIGHT].pitch;
    if (!tiling->in_place)
        return (Tile){task_reals(task, tiling->scratch.ring + offset), step, tiling->scratch.block,
                      0, 0};
    offset += task->sample * tiling->problem.layouts[tiling->source].strides[BATCH] +
              task->source_channel + (task->loaded - spans[DEPTH].reach) * spans[DEPTH].pitch;
    for (int axis = HEIGHT; axis < AXES; axis++)
        offset += (task->first[axis] * spans[axis].stride + spans[axis].low) * spans[axis].pitch;
    const uintptr_t address = (uintptr_t)task->operands->data[tiling->source] +
                              (uintptr_t)(offset * tiling->source_bytes);
    return (Tile){(void *)address, step, tiling->lanes, 0, 0};
}

KernelCall fal_depthwise_row_block_call(const Task *task, const RowBlock *row_block, int64_t rows)
{
    const Tiling *tiling = task->tiling;
    const Scratch *scratch = &tiling->scratch;
    const Span *slide = &tiling->spans[tiling->slide];
    const int64_t tap_pitch = tiling->slide == HEIGHT ? tiling->problem.axes[WIDTH].taps : 1;
    KernelCall call = {
        .target = fal_depthwise_row_block_stage(task, rows),
        .source = source_tile(task, row_block->tile_row),
        .weights = {task_reals(task, scratch->weights + row_block->filter * scratch->filter),
                    tiling->group_step * slide->tap_step * tap_pitch * tiling->weight_lanes,
                    tiling->columns ? 0 : scratch->filter, 0, 0},
        .narrow_target = tiling->target_bytes < tiling->real_bytes,
        .medium = tiling->group_taps == MEDIUM_GROUP_TAPS,
        .microtile = tiling->microtile,
        .prefetch = task->prefetch,
    };
    if (!tiling->staged) {
        const Pixels pixels = fal_depthwise_row_block_pixels(task, tiling->target, row_block);
        call.target.data = (char *)pixels.data + pixels.offset * tiling->target_bytes;
        call.target.step = pixels.step;
        call.target.block = tiling->lanes;
    }
    return call;
}

KernelCall fal_depthwise_split_call(const Task *task, KernelCall *call)
{
    const int64_t lanes = task->tiling->lanes;
    const int64_t whole = call->target.lanes / lanes;
    KernelCall rest = *call;
    rest.target.data = tile_at(&call->target, task->tiling->target_bytes, 0, whole);
    rest.source.data = tile_at(&call->source, task->tiling->source_bytes, 0, whole);
    rest.target.lanes -= whole * lanes;
    call->target.lanes = whole * lanes;
    if (task->tiling->slide == WIDTH) {
        /* The vectors of a single row become the pixels of one block. */
        call->target = (Tile){call->target.data, lanes, 0, whole, lanes};
        call->source.step = lanes;
        rest.source.step = task->tiling->sliding ? lanes : rest.source.step;
    }
    return rest;
}

/* Scalar weights move as the lanes of one pixel. Its last vector overruns them, into places that
 * are filled later. */
static void move_run(const Task *task, Tile tile, Pixels pixels, Move *move)
{
    if (task->tiling->weight_lanes == 1) {
        tile = (Tile){tile.data, 0, task->tiling->lanes, 1, tile.count};
        pixels.lane_step = pixels.step;
        pixels.step = 0;
    }
    move(&tile, &pixels);
}

/* Moves the taps of one plane, in as few runs as their strides allow. */
static void move_taps(const Task *task, const int64_t *strides, Tile tile, Pixels pixels,
                      Move *move)
{
    int64_t taps[AXES];
    tile.count = 1;
    bool joined = true;
    for (int axis = WIDTH; axis >= DEPTH; axis--) {
        taps[axis] = task->tiling->problem.axes[axis].taps;
        if (tile.count == 1)
            pixels.step = strides[axis];
        joined &= taps[axis] == 1 || strides[axis] == pixels.step * tile.count;
        if (joined) {
            tile.count *= taps[axis];
            taps[axis] = 1;
        }
    }
    const int64_t offset = pixels.offset;
    for (int64_t depth = 0; depth < taps[DEPTH]; depth++) {
        for (int64_t row = 0; row < taps[HEIGHT]; row++) {
            pixels.offset = offset + depth * strides[DEPTH] + row * strides[HEIGHT];
            move_run(task, tile, pixels, move);
            tile.data = tile_at(&tile, task->tiling->real_bytes, tile.count, 0);
        }
    }
}

void fal_depthwise_move_weights(const Task *task, Role role, int64_t offset, Move *move)
{
    const Tiling *tiling = task->tiling;
    const Layout *layout = &tiling->problem.layouts[role];
    const int64_t *strides = layout->strides;

    /* Backward, a target channel's filters lie in several rows of the weight tensor. */
    const bool backward = tiling->source == OUTPUT;
    const bool listed = backward && !(tiling->planes == 1 && tiling->filters == 1);
    int64_t offsets[MAX_UNIT_LANES] = {0};
    for (int64_t i = 0; listed && i < task->channels; i++) {
        const int64_t channel = task->channel + i;
        offsets[i] = channel / tiling->filters * tiling->planes * strides[0] +
                     channel % tiling->filters * strides[1];
    }

    for (int64_t filter = 0; filter < row_block_filters(tiling); filter++) {
        Pixels pixels = {.data = task->operands->data[role], .type = layout->type};
        Tile tile = {.step = tiling->weight_lanes, .block = tiling->scratch.filter, .lanes = 1};
        pixels.offset = listed ? 0 : (task->channel + filter) * strides[0];
        if (tiling->columns) {
            pixels.offset += listed ? offsets[filter] : 0;
        } else {
            pixels.lane_step = strides[0];
            pixels.lane_offsets = listed ? offsets : NULL;
            tile.lanes = task->channels;
        }
        for (int64_t plane = 0; plane < tiling->planes; plane++) {
            tile.data = task_reals(task, offset + filter * tile.block +
                                             plane * tiling->taps * tiling->weight_lanes);
            move_taps(task, strides + SPATIAL, tile, pixels, move);
            pixels.offset += strides[backward ? 0 : 1];
        }
    }
}
