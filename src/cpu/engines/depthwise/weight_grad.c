/* The weight gradient, with split-K over pixels: a task adds up some of one unit's tiles. The
 * microkernel adds to accumulators of the real type, which are flushed into totals in double
 * before their rounding errors grow. The splits' totals are added in a fixed order. */
#include "cpu/engines/depthwise/task.h"
#include "plan/cost.h"

#include <string.h>

enum { FLUSH_TERMS = 2048 }; /* by microtiles, so a few hundred additions */

/* Adding one split's total of a weight to the others. */
FITTED(MERGE_SECONDS, 0.5e-9);

static double *split_totals(const Run *run, int64_t unit, int64_t split)
{
    const Tiling *tiling = run->tiling;
    char *all = run->workspace + (size_t)tiling->problem.threads * tiling->scratch.bytes;
    return (double *)(all + (size_t)(split * tiling->units + unit) * totals_bytes(tiling));
}

/* The reals of one set of accumulators for the unit. */
static int64_t acc_size(const Tiling *tiling)
{
    return tiling->unit_filters * tiling->scratch.filter;
}

static void flush(const Task *task, double *totals)
{
    const Tiling *tiling = task->tiling;
    const int64_t acc = tiling->scratch.weights;
    const int64_t vectors = acc_size(tiling) / tiling->lanes;
    const int rest = (int)(tiling->spans[WIDTH].positions % tiling->lanes);
    tiling->moves->flush(task_reals(task, acc), totals, vectors, tiling->lanes);
    if (tiling->columns && rest > 0)
        tiling->moves->flush(task_reals(task, acc + acc_size(tiling)), totals, vectors, rest);
}

/* Returns the terms that each accumulator has gained. */
static int64_t add_row_block(const Task *task, const RowBlock *row_block,
                             const TapGroup *tap_groups, int count)
{
    const Tiling *tiling = task->tiling;
    KernelCall call = fal_depthwise_row_block_call(task, row_block, task->count[HEIGHT]);
    call.tap_groups = tap_groups;
    call.group_count = count;
    if (tiling->staged) {
        const Pixels pixels = fal_depthwise_row_block_pixels(task, OUTPUT, row_block);
        tiling->moves->load(&call.target, &pixels);
    }
    if (!tiling->columns) {
        tiling->microkernel(&call);
        return call.target.count;
    }

    /* Spare lanes would spoil the accumulators of whole vectors. */
    KernelCall rest = fal_depthwise_split_call(task, &call);
    rest.weights.data = (char *)rest.weights.data + acc_size(tiling) * tiling->real_bytes;
    tiling->microkernel(&call);
    tiling->microkernel(&rest);
    return max64(call.target.count * call.target.lanes / tiling->lanes, rest.target.count);
}

static void add_tile(Task *task, Item next, double *totals, int64_t *terms)
{
    const Tiling *tiling = task->tiling;
    TapGroup *tap_groups = (TapGroup *)(task->scratch + tiling->scratch.tap_groups);
    for (int64_t at = task->first[DEPTH]; at < task->first[DEPTH] + task->count[DEPTH]; at++) {
        fal_depthwise_load_slices(task, at);
        fal_depthwise_start_prefetch(task, at, next);
        TapRange listed = {-1, -1};
        int count = 0;
        for (int64_t row = 0; row < row_block_count(task); row++) {
            const TapRange taps = fal_depthwise_row_taps(task, 0, row);
            if (!same_taps(taps, listed))
                count = fal_depthwise_list_tap_groups(task, (int[AXES]){0}, taps, tap_groups);
            listed = taps;
            int64_t gained = 0;
            for (int64_t filter = 0; filter < row_block_filters(tiling); filter++) {
                const RowBlock row_block = {at, task->first[HEIGHT] + row, row, filter};
                gained = add_row_block(task, &row_block, tap_groups, count);
            }
            *terms += gained;
            if (*terms >= FLUSH_TERMS) {
                flush(task, totals);
                *terms = 0;
            }
        }
    }
}

static void write_gradient(const Task *task, double *totals)
{
    const Tiling *tiling = task->tiling;
    const Scratch *scratch = &tiling->scratch;
    const int64_t lanes = tiling->lanes;
    const int64_t vectors = acc_size(tiling) / lanes;
    for (int64_t i = 0; tiling->columns && i < vectors; i++) {
        double sum = 0;
        for (int64_t lane = 0; lane < lanes; lane++)
            sum += totals[i * lanes + lane];
        totals[i * lanes] = sum;
    }
    const Tile acc = {task_reals(task, scratch->weights), lanes, 0, vectors, lanes};
    tiling->moves->scale(acc.data, totals, vectors, task->operands->alpha);

    const bool has_addend = tiling->problem.layouts[ADDEND].type;
    if (has_addend)
        fal_depthwise_move_weights(task, ADDEND, scratch->addend, tiling->moves->load);
    if (has_addend || tiling->problem.activation)
        tiling->moves->epilogue(&acc, has_addend ? task_reals(task, scratch->addend) : NULL,
                                tiling->problem.activation, NULL, task->operands);
    fal_depthwise_move_weights(task, WEIGHT, scratch->weights, tiling->moves->store);
}

static void add_split(const void *argument, int64_t item, int slot)
{
    const Run *run = argument;
    const Tiling *tiling = run->tiling;
    const Scratch *scratch = &tiling->scratch;
    const int64_t unit = item % tiling->units;
    const int64_t split = item / tiling->units;
    Task task;
    fal_depthwise_begin_unit(&task, run, unit, slot);
    double *totals = tiling->splits > 1 ? split_totals(run, unit, split)
                                        : (double *)(task.scratch + scratch->totals);
    memset(totals, 0, totals_bytes(tiling));
    memset(task_reals(&task, scratch->weights), 0,
           (size_t)((scratch->stage - scratch->weights) * tiling->real_bytes));

    const int64_t first = part_start(tiling->tiles, tiling->splits, split);
    const int64_t end = part_start(tiling->tiles, tiling->splits, split + 1);
    int64_t terms = 0;
    for (int64_t tile = first; tile < end; tile++) {
        const Item next = tile + 1 < end ? (Item){unit, tile + 1} : (Item){unit + 1, first};
        fal_depthwise_begin_tile(&task, tile);
        add_tile(&task, next, totals, &terms);
    }
    flush(&task, totals);
    if (tiling->splits == 1)
        write_gradient(&task, totals);
}

/* Adds one filter of the other splits' totals to the first one's. */
static void merge_filter(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Run *run = argument;
    const Tiling *tiling = run->tiling;
    const int64_t unit = item / tiling->unit_filters;
    const int64_t size = tiling->scratch.filter;
    const int64_t first = item % tiling->unit_filters * size;
    double *totals = split_totals(run, unit, 0) + first;
    for (int64_t split = 1; split < tiling->splits; split++) {
        const double *more = split_totals(run, unit, split) + first;
        for (int64_t i = 0; i < size; i++)
            totals[i] += more[i];
    }
}

static void write_unit(const void *argument, int64_t unit, int slot)
{
    Task task;
    fal_depthwise_begin_unit(&task, argument, unit, slot);
    write_gradient(&task, split_totals(argument, unit, 0));
}

Work fal_depthwise_merge_work(const Tiling *tiling)
{
    const int64_t totals = tiling->splits > 1 ? tiling->work.items * acc_size(tiling) : 0;
    return (Work){tiling->units * tiling->unit_filters, (double)totals * MERGE_SECONDS};
}

void fal_cpu_depthwise_weight_grad(const Prepared *plan, const Run *run)
{
    const Tiling *tiling = run->tiling;
    fal_cpu_spread(plan, tiling->work, add_split, run);
    if (tiling->splits == 1)
        return;
    const Work merge = fal_depthwise_merge_work(tiling);
    const Work write = {tiling->units, merge.seconds / (double)tiling->splits};
    fal_cpu_spread_beside(plan, merge, tiling->work, merge_filter, run);
    fal_cpu_spread_beside(plan, write, tiling->work, write_unit, run);
}
