/* Fills the tiles of a block from the tensors, padding included, and stores results from them. */
#include "cpu/stages/dense/worker.h"
#include "cpu/stages/padding.h"

#include <stdlib.h>
#include <string.h>

/* In one step. More would only wait for each other, and packing fetches the rest as a stream. */
enum { MOST_FETCHED_LINES = 32 };

static const Range ABSENT = {0, 1, 1};

/* The tile's indices from `first` to before `end` show the tensor. The others are blank. */
typedef struct {
    int64_t first, end;
} Shown;

/* How many of the range's indices are below the limit. */
static int64_t count_below(const Range *range, int64_t limit)
{
    return min64(max64(ceil_div(limit - range->first, range->step), 0), range->count);
}

/* The last tiles of a transform reach past the padding, which ends before `end`. */
static Shown find_shown(const Range *range, int64_t size, int64_t end, fal_padding_mode mode)
{
    const int64_t leaves = count_below(range, size);
    if (mode == FAL_PAD_ZEROS)
        return (Shown){count_below(range, 0), leaves};
    return (Shown){0, max64(leaves, count_below(range, end))};
}

static void clear(const Worker *worker, char *memory, int64_t offset, int64_t count)
{
    if (count > 0)
        memset(reals_at(worker, memory, offset), 0,
               (size_t)(count * worker->tiling->machine.real_bytes));
}

static void fill(const Worker *worker, char *memory, int64_t offset, int64_t count, double value)
{
    if (value == 0) {
        clear(worker, memory, offset, count);
        return;
    }
    for (int64_t i = offset; i < offset + count; i++)
        store_real(worker, reals_at(worker, memory, i), value);
}

/* With channels first the blanks would be too scattered to write alone. */
static void fill_blanks(const Worker *worker, const Tile *tile, const Box *box,
                        const Shown shown[GRID], double value)
{
    char *memory = tile_memory(worker, tile);
    int64_t counts[GRID];
    for (int a = 0; a < GRID; a++) {
        const int64_t first = shown[a].first;
        const int64_t end = shown[a].end;
        counts[a] = box->ranges[a].count;
        if (first == 0 && end == counts[a])
            continue;
        if (tile->strides[INNER] < worker->tiling->machine.lanes) {
            fill(worker, memory, 0, tile->size, value);
            return;
        }
        int64_t index[GRID] = {0};
        do {
            const int64_t offset = index_offset(index, tile->strides, a);
            fill(worker, memory, offset, first * tile->strides[a], value);
            fill(worker, memory, offset + end * tile->strides[a],
                 (counts[a] - end) * tile->strides[a], value);
        } while (next_index(index, counts, a));
    }
}

/* The tensor's indices that the range shows from its own index `at` on, up to the end of a run. */
static Range run_range(const Range *range, int64_t at, int64_t end, int64_t size,
                       fal_padding_mode mode)
{
    const PaddingRun run = padding_run(range->first + at * range->step, size, mode);
    return (Range){run.original, min64(ceil_div(run.count, range->step), end - at),
                   run.direction * range->step};
}

static void copy_image(const Worker *worker, int factor, const Box *box)
{
    const Shape *shape = worker->tiling->shape;
    const Tile *tile = &worker->tiling->plain[factor];
    const fal_padding_mode mode = factor == SOURCE ? shape->padding : FAL_PAD_ZEROS;
    Shown shown[GRID];
    int64_t at[GRID];
    bool empty = false;
    for (int a = 0; a < GRID; a++) {
        const ShapeAxis *axis = &shape->axes[a];
        const int64_t last = (axis->target - 1) * axis->stride + (axis->taps - 1) * axis->dilation;
        shown[a] = find_shown(&box->ranges[a], image_size(shape, factor, a),
                              last + 1 - axis->before, mode);
        at[a] = shown[a].first;
        empty |= shown[a].first == shown[a].end;
    }
    const bool filled = factor == SOURCE && shape->padding_filled;
    fill_blanks(worker, tile, box, shown,
                filled ? rounded_padding_value(shape->views[SOURCE].type, worker->operands) : 0);

    /* A move for each combination of the axes' runs. */
    for (bool done = empty; !done;) {
        Box part = *box;
        for (int a = 0; a < GRID; a++)
            part.ranges[a] =
                run_range(&box->ranges[a], at[a], shown[a].end, image_size(shape, factor, a), mode);
        fal_move(
            worker->tiling, worker->operands, factor, &part, tile,
            reals_at(worker, tile_memory(worker, tile), index_offset(at, tile->strides, GRID)));
        done = true;
        for (int a = INNER; a >= 0 && done; a--) {
            at[a] += part.ranges[a].count;
            done = at[a] == shown[a].end;
            at[a] = done ? shown[a].first : at[a];
        }
    }
}

/* Where the box starts in its tensor, if it can serve as the plain tile there; otherwise NULL. */
static const char *find_in_place(const Worker *worker, int factor, const Box *box)
{
    const Shape *shape = worker->tiling->shape;
    const View *view = &shape->views[factor];
    int64_t offset = view->origin + box->group * view->group_stride;
    for (int dim = 0; dim < BOX_DIMS; dim++) {
        const Range *range = &box->ranges[dim];
        if (dim < GRID &&
            (range->first < 0 || count_below(range, image_size(shape, factor, dim)) < range->count))
            return NULL;
        offset += range->first * view->strides[dim];
    }
    const bool usable = fal_move_is_needless(worker->tiling, factor, box);
    return usable ? reals_at(worker, worker->operands->data[view->role], offset) : NULL;
}

static const char *load_image(const Worker *worker, int factor, const Block *block, const Box *box)
{
    const Tiling *tiling = worker->tiling;
    const char *in_place = find_in_place(worker, factor, box);
    if (in_place)
        return in_place;
    copy_image(worker, factor, box);
    if (tiling->points > 1 && !transforms_by_phase(tiling))
        fal_transform_image(worker, factor, block, NULL);
    return tile_memory(worker, &tiling->tiles[factor]);
}

static Range extent_range(const Block *block, int e)
{
    return (Range){block->first[e], block->count[e], 1};
}

Box fal_source_box(const Tiling *tiling, const Block *block)
{
    Box box = {block->group, {[SOURCES] = extent_range(block, SOURCE_CHANNELS), ABSENT}};
    for (int a = 0; a < GRID; a++) {
        box.ranges[a] = (Range){
            ceil_div(landing(tiling, block, a, block->first[TAPS + a]),
                     tiling->shape->axes[a].spacing),
            fal_plain_source_length(tiling, a, block->count[POSITIONS + a], block->count[TAPS + a]),
            tiling->source_steps[a].step,
        };
    }
    return box;
}

const char *fal_load_source(const Worker *worker, const Block *block)
{
    const Box box = fal_source_box(worker->tiling, block);
    return load_image(worker, SOURCE, block, &box);
}

const char *fal_load_target(const Worker *worker, const Block *block)
{
    Box box = {block->group, {[SOURCES] = ABSENT, extent_range(block, TARGET_CHANNELS)}};
    for (int a = 0; a < GRID; a++) {
        box.ranges[a] = extent_range(block, POSITIONS + a);
        box.ranges[a].count = round_up(box.ranges[a].count, position_unit(worker->tiling, a));
    }
    return load_image(worker, TARGET, block, &box);
}

/* An axis with all its phases interleaved is stored in one go, and any other phase by phase. */
void fal_store_target(const Worker *worker, const Block *block)
{
    const Tiling *tiling = worker->tiling;
    Tile tile = tiling->plain[TARGET];
    bool whole[GRID];
    int64_t phases[GRID];
    for (int a = 0; a < GRID; a++) {
        whole[a] = interleaves_phases(tiling, a);
        phases[a] = whole[a] ? 1 : block->count[PHASES + a];
        tile.strides[a] = whole[a] ? tile.phase_strides[a] : tile.strides[a];
    }
    Box box = {block->group, {[SOURCES] = ABSENT, extent_range(block, TARGET_CHANNELS)}};
    int64_t phase[GRID] = {0};
    do {
        int64_t offset = index_offset(phase, tile.phase_strides, GRID);
        bool empty = false;
        for (int a = 0; a < GRID; a++) {
            const ShapeAxis *axis = &tiling->shape->axes[a];
            const Range all = {first_target(tiling, block, a) + phase[a],
                               block->count[POSITIONS + a] * (whole[a] ? axis->spacing : 1),
                               whole[a] ? 1 : axis->spacing};
            const int64_t before = count_below(&all, 0);
            box.ranges[a] = (Range){all.first + before * all.step,
                                    count_below(&all, axis->target) - before, all.step};
            offset += before * tile.strides[a];
            empty |= box.ranges[a].count == 0;
        }
        if (!empty)
            fal_move(tiling, worker->operands, TARGET, &box, &tile,
                     reals_at(worker, tile_memory(worker, &tile), offset));
    } while (next_index(phase, phases, GRID));
}

static Box filter_box(const Block *block)
{
    Box box = {.group = block->group};
    for (int a = 0; a < GRID; a++)
        box.ranges[a] = extent_range(block, TAPS + a);
    box.ranges[SOURCES] = extent_range(block, SOURCE_CHANNELS);
    box.ranges[TARGETS] = extent_range(block, TARGET_CHANNELS);
    return box;
}

void fal_move_stage(const Worker *worker, const Block *block, char *stage)
{
    const Box box = filter_box(block);
    fal_move(worker->tiling, worker->operands, FILTER, &box, &worker->tiling->plain[FILTER], stage);
}

/* The block has at most one vector of targets. */
static void move_staged(const Worker *worker, const Block *block, char *tiles)
{
    const Tiling *tiling = worker->tiling;
    const Tile *plain = &tiling->plain[FILTER];
    _Alignas(LINE_BYTES) char stage[STAGE_VECTORS * LINE_BYTES];
    const int64_t room = tiling->staged;
    bool ragged = false;
    for (int a = 0; a < GRID; a++)
        ragged |= block->count[TAPS + a] % tap_unit(tiling, a) != 0;
    if (ragged && !tiling->method.local)
        clear(worker, stage, 0, plain->size);

    Block part = *block;
    for (int64_t done = 0; done < block->count[SOURCE_CHANNELS]; done += room) {
        part.first[SOURCE_CHANNELS] = block->first[SOURCE_CHANNELS] + done;
        part.count[SOURCE_CHANNELS] = min64(room, block->count[SOURCE_CHANNELS] - done);
        char *at = reals_at(worker, tiles, done * tiling->tiles[FILTER].strides[SOURCES]);
        if (tiling->shape->writes_filter)
            fal_transform_filter(worker, &part, stage, at);
        fal_move_stage(worker, &part, stage);
        if (tiling->shape->writes_filter)
            continue;
        if (tiling->method.local && part.first[SOURCE_CHANNELS] == 0)
            fal_screen_stage(worker, &part, stage);
        fal_transform_filter(worker, &part, stage, at);
    }
}

void fal_move_filter(const Worker *worker, const Block *block, char *tiles)
{
    const Tiling *tiling = worker->tiling;
    const int64_t targets = block->count[TARGET_CHANNELS];
    const int64_t panel = filter_width(tiling);
    const int64_t step = filter_step(tiling);
    Block part = *block;
    for (int64_t done = 0; done < targets; done += step) {
        part.first[TARGET_CHANNELS] = block->first[TARGET_CHANNELS] + done;
        part.count[TARGET_CHANNELS] = min64(step, targets - done);
        char *at = reals_at(worker, tiles, done / panel * tiling->panel_stride + done % panel);
        if (tiling->points > 1) {
            move_staged(worker, &part, at);
        } else {
            const Box box = filter_box(&part);
            fal_move(tiling, worker->operands, FILTER, &box, &tiling->tiles[FILTER], at);
        }
    }
}

/* If a block has several phases but not all, this only comes close. */
static Box target_hull(const Tiling *tiling, const Block *block)
{
    Box box = {block->group, {[SOURCES] = ABSENT, extent_range(block, TARGET_CHANNELS)}};
    for (int a = 0; a < GRID; a++) {
        const int64_t spacing = tiling->shape->axes[a].spacing;
        box.ranges[a] = (Range){first_target(tiling, block, a),
                                block->count[POSITIONS + a] * block->count[PHASES + a],
                                spacing / block->count[PHASES + a]};
    }
    return box;
}

Prefetch fal_block_prefetch(const Worker *worker, int factor, const Block *block)
{
    const Shape *shape = worker->tiling->shape;
    const View *view = &shape->views[factor];
    const Box box = factor == SOURCE ? fal_source_box(worker->tiling, block)
                                     : target_hull(worker->tiling, block);
    const int64_t size = view->type ? (int64_t)fal_type_size(view->type) : 0;
    int64_t start = view->origin + box.group * view->group_stride;
    Side sides[BOX_DIMS] = {0};
    int side_count = 0;
    for (int dim = 0; dim < BOX_DIMS; dim++) {
        const Range *range = &box.ranges[dim];
        int64_t first = 0;
        int64_t end = range->count;
        if (dim < GRID) {
            first = count_below(range, 0);
            end = count_below(range, image_size(shape, factor, dim));
        }
        if (first >= end)
            return (Prefetch){0};
        const int64_t stride = view->strides[dim];
        start += (range->first + (stride < 0 ? end - 1 : first) * range->step) * stride;
        if (end - first > 1)
            sides[side_count++] = (Side){end - first, llabs(stride) * range->step * size};
    }
    Prefetch prefetch = fal_prefetch_plan(sides, worker->tiling->steps);
    if (factor != SOURCE || !fal_reads_in_place(worker->tiling))
        prefetch.quota = min64(prefetch.quota, MOST_FETCHED_LINES);
    prefetch_start(&prefetch,
                   (uintptr_t)worker->operands->data[view->role] + (uintptr_t)(start * size));
    return prefetch;
}
