/* From a region to its tiles, and between a tile and its tensors. */
#include "cpu/engines/norm/task.h"

enum {
    /* These two bound the terms that a lane adds one by one, before its sum becomes a double. */
    MAX_ROWS = 128,
    MAX_LANES = 2048,
    BUFFERED_CHANNELS = 256, /* leaves a tile rows enough to spread the cost of its sums */
    TRANSPOSED_LANES = 64,   /* so that both sides of a tile fill cache lines */
    PREFETCH_BYTES = 2048,   /* the best of 512 to 4096 on Zen 3 */
    PITCH_UNIT = 16,         /* whole vectors in every instruction set */
};

Tile fal_norm_tiles(const Run *run, Region region, bool buffered)
{
    const Tiling *tiling = run->tiling;
    const bool channel_lanes = tiling->channel_lanes;
    int64_t lanes = channel_lanes ? length_of(region.channels)
                                  : min64(length_of(region.positions), tiling->sizes[INNER]);
    lanes = min64(lanes, MAX_LANES);
    int64_t rows = MAX_ROWS;
    if (buffered) {
        const int64_t reals = BUFFER_BYTES / real_bytes(run->problem->type);
        const bool narrows = channel_lanes && tiling->kind != SETS_PIXELS;
        lanes = min64(lanes, tiling->transposes ? TRANSPOSED_LANES
                             : narrows          ? BUFFERED_CHANNELS
                                                : reals);
        rows = min64(rows, reals / round_up(lanes, PITCH_UNIT));
    } else if (!channel_lanes && lanes == MAX_LANES) {
        rows = 1; /* which keeps to the order of memory */
    }
    return (Tile){
        .region = region,
        .most_channels = (int)(channel_lanes ? lanes : rows),
        .most_pixels = (int)(channel_lanes ? rows : lanes),
    };
}

bool fal_norm_next_tile(const Tiling *tiling, Tile *tile)
{
    const Region *region = &tile->region;
    int64_t channel = region->channels.first;
    int64_t position = region->positions.first;
    if (tile->channels.end > 0) {
        const bool more_channels = tile->channels.end < region->channels.end;
        const bool more_positions = tile->positions.end < region->positions.end;
        if (!more_channels && !more_positions)
            return false;
        if (more_channels && (tiling->interleaved || !more_positions)) {
            channel = tile->channels.end;
            position = tiling->interleaved ? tile->positions.first : position;
        } else {
            position = tile->positions.end;
            channel = tiling->interleaved ? channel : tile->channels.first;
        }
    }
    int64_t rest = position;
    for (int a = INNER; a >= 0; a--) {
        const bool within = rest < tiling->sizes[a]; /* which mostly saves the division */
        tile->index[a] = within ? rest : rest % tiling->sizes[a];
        rest = within ? 0 : rest / tiling->sizes[a];
    }
    const int64_t pixels = min64(tile->most_pixels, tiling->sizes[INNER] - tile->index[INNER]);
    tile->channels = piece(region->channels, channel, tile->most_channels);
    tile->positions = piece(region->positions, position, pixels);
    return true;
}

Extent fal_norm_by_channel(const Tiling *tiling, const Tile *tile)
{
    const int channels = (int)length_of(tile->channels);
    const int pixels = (int)length_of(tile->positions);
    const int key = (int)(tile->channels.first - tile->region.channels.first);
    const int cross_key = (int)(tile->positions.first - tile->region.positions.first);
    return tiling->channel_lanes ? (Extent){pixels, channels, true, key, cross_key}
                                 : (Extent){channels, pixels, false, key, cross_key};
}

Extent fal_norm_by_pixel(const Tiling *tiling, const Tile *tile)
{
    const Extent extent = fal_norm_by_channel(tiling, tile);
    return (Extent){extent.rows, extent.lanes, !extent.by_lane, extent.cross_key, extent.key};
}

Plane fal_norm_buffer(Task *task, const Tile *tile, int buffer)
{
    const int lanes = task->run.tiling->channel_lanes ? tile->most_channels : tile->most_pixels;
    return (Plane){task->buffers[buffer], round_up(lanes, PITCH_UNIT), 0};
}

static Access locate(const Run *run, const Tile *tile, Role role)
{
    const Layout *layout = &run->problem->layouts[role];
    const int64_t *strides = run->tiling->views[role].strides;
    const int64_t channel = layout->strides[CHANNEL];
    const bool channel_lanes = run->tiling->channel_lanes;
    Access access = {
        .data = run->operands->data[role],
        .type = layout->type,
        .offset = tile->channels.first * channel,
        .along = channel_lanes ? channel : strides[INNER],
        .across = channel_lanes ? strides[INNER] : channel,
    };
    for (int a = 0; a < POSITION_AXES; a++)
        access.offset += tile->index[a] * strides[a];
    return access;
}

/* Further along the row, or where rows are short and apart, that many bytes' worth of rows. */
static int64_t prefetch_distance(const Run *run, const Tile *tile, int64_t pitch_bytes)
{
    const Extent extent = fal_norm_by_channel(run->tiling, tile);
    const int row_bytes = extent.lanes * real_bytes(run->problem->type);
    const bool along = extent.rows == 1 || pitch_bytes == row_bytes;
    if (along) /* with so many streams, the processor's own prefetcher does better */
        return has_role(run->problem, ADDEND) ? 0 : PREFETCH_BYTES;
    return (int64_t)((uint64_t)pitch_bytes * (uint64_t)ceil_div(PREFETCH_BYTES, row_bytes));
}

Plane fal_norm_plane(Task *task, const Tile *tile, Role role)
{
    const Run *run = &task->run;
    if (!has_role(run->problem, role))
        return (Plane){0};
    if (run->tiling->views[role].staged) {
        const bool addend = role == ADDEND || role == ADDEND_GRAD;
        return fal_norm_buffer(task, tile,
                               role == INPUT ? X_BUFFER
                               : addend      ? ADDEND_BUFFER
                                             : Y_BUFFER);
    }
    const Access access = locate(run, tile, role);
    const int64_t bytes = real_bytes(access.type);
    return (Plane){(char *)access.data + access.offset * bytes, access.across,
                   prefetch_distance(run, tile, access.across * bytes)};
}

static Rect make_rect(const Run *run, const Tile *tile, Role role, Plane plane)
{
    const Tiling *tiling = run->tiling;
    const Extent extent = fal_norm_by_channel(tiling, tile);
    const bool pixels_next =
        tiling->interleaved || tile->positions.end < tile->region.positions.end;
    return (Rect){
        .tile = plane.data,
        .length = extent.lanes,
        .lines = extent.rows,
        .pitch = plane.pitch,
        .transposed = tiling->views[role].transposed,
        .padded = true,
        .next = pixels_next
                    ? length_of(tile->positions) * tiling->views[role].strides[INNER]
                    : length_of(tile->channels) * run->problem->layouts[role].strides[CHANNEL],
        .tensors = {[MOVED] = locate(run, tile, role)},
    };
}

Plane fal_norm_load(Task *task, const Tile *tile, Role role)
{
    const Plane plane = fal_norm_plane(task, tile, role);
    if (task->run.tiling->views[role].staged) {
        const Rect rect = make_rect(&task->run, tile, role, plane);
        task->run.mover->load(&rect);
    }
    return plane;
}

void fal_norm_store(Task *task, const Tile *tile, Role role)
{
    static const Operands unscaled = {.alpha = 1};
    if (task->run.tiling->views[role].staged) {
        const Rect rect = make_rect(&task->run, tile, role, fal_norm_plane(task, tile, role));
        task->run.mover->store(&rect, &unscaled, FAL_ACTIVATION_NONE);
    }
}
