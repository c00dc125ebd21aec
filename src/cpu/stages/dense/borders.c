/* Border accumulation: the input gradient under padding that repeats the input. Each
 * padded position is a copy of an input position, so its gradient is added to that one's. The
 * padded positions that belong to a work tile are computed in small blocks of their own, one
 * phase at a time, and added to the tile before it is stored. */
#include "cpu/stages/dense/worker.h"
#include "cpu/stages/padding.h"

/* The target indices from `first` to before `end`. */
typedef struct {
    int64_t first, end;
} Interval;

typedef struct {
    const Worker *worker, *border;
    const Block *block;
} Borders;

/* From the block's first index to its last. */
static Interval block_interval(const Shape *shape, const Block *block, int a)
{
    const ShapeAxis *axis = &shape->axes[a];
    const int64_t first = block->first[POSITIONS + a] * axis->spacing + block->first[PHASES + a];
    const int64_t length =
        (block->count[POSITIONS + a] - 1) * axis->spacing + block->count[PHASES + a];
    return (Interval){first, min64(axis->target, first + length)};
}

/* The indices of a run from `start` on whose originals lie in `own`. */
static Interval copies_in(PaddingRun run, int64_t start, Interval own)
{
    Interval steps = {own.first - run.original, own.end - run.original};
    if (run.direction < 0)
        steps = (Interval){1 - steps.end, 1 - steps.first};
    else if (run.direction == 0)
        steps = (Interval){0, steps.first <= 0 && steps.end > 0 ? run.count : 0};
    return (Interval){start + max64(steps.first, 0), start + min64(steps.end, run.count)};
}

/* Where one of the part's positions falls in the block's tile, or -1 if that is another phase. */
static int64_t find_place(const Borders *borders, const Block *part, const int64_t index[GRID])
{
    const Shape *shape = borders->worker->tiling->shape;
    const Tile *tile = &borders->worker->tiling->plain[TARGET];
    const Block *block = borders->block;
    int64_t offset =
        (part->first[TARGET_CHANNELS] - block->first[TARGET_CHANNELS]) * tile->strides[TARGETS];
    for (int a = 0; a < GRID; a++) {
        const ShapeAxis *axis = &shape->axes[a];
        const int64_t from =
            (part->first[POSITIONS + a] + index[a]) * axis->spacing + part->first[PHASES + a];
        const int64_t to = padding_run(from, axis->target, shape->border_mode).original;
        const int64_t phase = to % axis->spacing - block->first[PHASES + a];
        if (phase < 0 || phase >= block->count[PHASES + a])
            return -1;
        offset += (to / axis->spacing - block->first[POSITIONS + a]) * tile->strides[a] +
                  phase * tile->phase_strides[a];
    }
    return offset;
}

static void add_part(const Borders *borders, const Block *part)
{
    const Tile *to = &borders->worker->tiling->plain[TARGET];
    const Tile *from = &borders->border->tiling->plain[TARGET];
    fal_sum_target(borders->border, part, NULL);
    int64_t index[GRID] = {0};
    do {
        const int64_t place = find_place(borders, part, index);
        const int64_t offset = index_offset(index, from->strides, GRID);
        if (place >= 0)
            microkernels(borders->worker)
                ->add(reals_at(borders->worker, tile_memory(borders->worker, to), place),
                      to->strides[TARGETS],
                      reals_at(borders->border, tile_memory(borders->border, from), offset),
                      part->count[TARGET_CHANNELS]);
    } while (next_index(index, &part->count[POSITIONS], GRID));
}

/* Cuts a box of the padding into parts that fit the border's tiles. */
static void add_box(const Borders *borders, const Interval box[GRID])
{
    const Tiling *tiling = borders->border->tiling;
    const int64_t *sizes = tiling->sizes;
    const int64_t targets = borders->block->count[TARGET_CHANNELS];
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
        Block part = {.group = borders->block->group};
        part.first[TARGET_CHANNELS] = borders->block->first[TARGET_CHANNELS] + done;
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
            add_part(borders, &part);
    } while (next_index(index, counts, SOURCE_CHANNELS));
}

/* Adds all boxes that have the given intervals before axis `a`. The one that lies `inside` on
 * every axis is the block itself. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each axis */
static void add_boxes(const Borders *borders, Interval box[GRID], int a, bool inside)
{
    if (a == GRID) {
        if (!inside)
            add_box(borders, box);
        return;
    }
    const Shape *shape = borders->worker->tiling->shape;
    const ShapeAxis *axis = &shape->axes[a];
    const Interval own = block_interval(shape, borders->block, a);
    if (own.first >= own.end)
        return;
    box[a] = own;
    add_boxes(borders, box, a + 1, inside);

    const Interval sides[] = {
        {axis->before - (axis->taps - 1) * axis->dilation, 0},
        {axis->target, (axis->source - 1) * axis->spacing + axis->before + 1},
    };
    for (const Interval *side = sides; side < sides + COUNT_OF(sides); side++) {
        for (int64_t start = side->first; start < side->end;) {
            PaddingRun run = padding_run(start, axis->target, shape->border_mode);
            run.count = min64(run.count, side->end - start);
            box[a] = copies_in(run, start, own);
            if (box[a].first < box[a].end)
                add_boxes(borders, box, a + 1, false);
            start += run.count;
        }
    }
}

void fal_add_borders(const Worker *worker, const Block *block, const Worker *border)
{
    Interval box[GRID];
    add_boxes(&(Borders){worker, border, block}, box, 0, true);
}
