/* Border accumulation: the input gradient under padding that repeats the input. Each
 * padded position is a copy of an input position, so its gradient is added to that one's. The
 * padded positions that belong to a work tile are computed in parts, and added to the tile before
 * it is stored. */
#include "cpu/stages/dense/parts.h"
#include "cpu/stages/padding.h"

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

static void add_part(const Parts *parts, const Block *part)
{
    const Tile *to = &parts->worker->tiling->plain[TARGET];
    const Tile *from = &parts->helper->tiling->plain[TARGET];
    fal_sum_target(parts->helper, part, NULL);
    int64_t index[GRID] = {0};
    do {
        const int64_t place = fal_find_place(parts, part, index);
        const int64_t offset = index_offset(index, from->strides, GRID);
        if (place >= 0)
            microkernels(parts->worker)
                ->add(reals_at(parts->worker, tile_memory(parts->worker, to), place),
                      to->strides[TARGETS],
                      reals_at(parts->helper, tile_memory(parts->helper, from), offset),
                      part->count[TARGET_CHANNELS]);
    } while (next_index(index, &part->count[POSITIONS], GRID));
}

/* Adds all boxes that have the given intervals before axis `a`. The one that lies `inside` on
 * every axis is the block itself. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each axis */
static void add_boxes(const Parts *parts, Interval box[GRID], int a, bool inside)
{
    if (a == GRID) {
        if (!inside)
            fal_for_each_part(parts, box, (Interval){0, parts->block->count[TARGET_CHANNELS]},
                              add_part);
        return;
    }
    const Shape *shape = parts->worker->tiling->shape;
    const ShapeAxis *axis = &shape->axes[a];
    const Interval own = fal_block_interval(parts, a);
    if (own.first >= own.end)
        return;
    box[a] = own;
    add_boxes(parts, box, a + 1, inside);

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
                add_boxes(parts, box, a + 1, false);
            start += run.count;
        }
    }
}

void fal_add_borders(const Worker *worker, const Block *block, const Worker *border)
{
    Interval box[GRID];
    add_boxes(&(Parts){worker, border, block}, box, 0, true);
}
