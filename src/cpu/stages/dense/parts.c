#include "cpu/stages/dense/parts.h"

#include "cpu/stages/padding.h"

Interval fal_block_interval(const Parts *parts, int a)
{
    const Block *block = parts->block;
    const ShapeAxis *axis = &parts->worker->tiling->shape->axes[a];
    const int64_t first = first_target(parts->worker->tiling, block, a);
    const int64_t length =
        (block->count[POSITIONS + a] - 1) * axis->spacing + block->count[PHASES + a];
    return (Interval){max64(first, 0), min64(axis->target, first + length)};
}

void fal_for_each_part(const Parts *parts, const Interval box[GRID], Interval channels,
                       PartTask *task)
{
    const Tiling *tiling = parts->helper->tiling;
    const int64_t *sizes = tiling->sizes;
    const int64_t targets = channels.end - channels.first;
    int64_t counts[SOURCE_CHANNELS] = {ceil_div(targets, sizes[TARGET_CHANNELS])};
    for (int a = 0; a < GRID; a++) {
        const int64_t length = box[a].end - box[a].first;
        const int64_t spacing = tiling->shape->axes[a].spacing;
        counts[POSITIONS + a] = ceil_div(ceil_div(length, spacing), sizes[POSITIONS + a]);
        counts[PHASES + a] = min64(length, spacing);
    }
    int64_t index[SOURCE_CHANNELS] = {0};
    do {
        const int64_t done = index[TARGET_CHANNELS] * sizes[TARGET_CHANNELS];
        Block part = {.group = parts->block->group};
        part.first[TARGET_CHANNELS] = parts->block->first[TARGET_CHANNELS] + channels.first + done;
        part.count[TARGET_CHANNELS] = min64(sizes[TARGET_CHANNELS], targets - done);
        bool empty = false;
        for (int a = 0; a < GRID; a++) {
            const int64_t spacing = tiling->shape->axes[a].spacing;
            const int64_t first = box[a].first + index[PHASES + a] +
                                  index[POSITIONS + a] * sizes[POSITIONS + a] * spacing;
            part.first[POSITIONS + a] = floor_div(first, spacing);
            part.count[POSITIONS + a] =
                min64(sizes[POSITIONS + a], ceil_div(box[a].end - first, spacing));
            part.first[PHASES + a] = modulo(first, spacing);
            part.count[PHASES + a] = 1;
            empty |= first >= box[a].end;
        }
        if (!empty)
            task(parts, &part);
    } while (next_index(index, counts, SOURCE_CHANNELS));
}

int64_t fal_find_place(const Parts *parts, const Block *part, const int64_t index[GRID])
{
    const Shape *shape = parts->worker->tiling->shape;
    const Tile *tile = &parts->worker->tiling->plain[TARGET];
    const Block *block = parts->block;
    int64_t offset =
        (part->first[TARGET_CHANNELS] - block->first[TARGET_CHANNELS]) * tile->strides[TARGETS];
    for (int a = 0; a < GRID; a++) {
        const ShapeAxis *axis = &shape->axes[a];
        const int64_t from =
            (part->first[POSITIONS + a] + index[a]) * axis->spacing + part->first[PHASES + a];
        const int64_t to = padding_run(from, axis->target, shape->border_mode).original +
                           phase_lead(parts->worker->tiling, a);
        const int64_t phase = to % axis->spacing - block->first[PHASES + a];
        if (phase < 0 || phase >= block->count[PHASES + a])
            return -1;
        offset += (to / axis->spacing - block->first[POSITIONS + a]) * tile->strides[a] +
                  phase * tile->phase_strides[a];
    }
    return offset;
}
