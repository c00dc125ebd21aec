/* From the items that threads take to the regions that the passes work on. */
#include "cpu/engines/norm/task.h"

typedef struct {
    const Run *run;
    RegionStep *step;
} Round;

static Range part_of(int64_t count, int64_t parts, int64_t index)
{
    return (Range){part_start(count, parts, index), part_start(count, parts, index + 1)};
}

static Range block_of(const Tiling *tiling, int64_t block)
{
    const int64_t most = tiling->block_channels;
    return piece((Range){0, tiling->channels}, block * most, most);
}

void fal_norm_visit(Task *task, Range samples, Region region, RegionStep *step)
{
    const Tiling *tiling = task->run.tiling;
    const Range within = region.positions;
    const int64_t most = tiling->kind == SETS_PIXELS ? tiling->pixel_sets : tiling->positions;
    for (region.sample = samples.first; region.sample < samples.end; region.sample++) {
        const int64_t start = region.sample * tiling->positions;
        FOR_PIECES (positions, within, most) {
            region.positions = (Range){start + positions.first, start + positions.end};
            step(task, region);
        }
    }
}

static void take_item(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Round *round = argument;
    const Tiling *tiling = round->run->tiling;
    const int64_t part = item % tiling->parts;
    const int64_t range = item / tiling->parts / tiling->blocks;
    const Region region = {
        .channels = block_of(tiling, item / tiling->parts % tiling->blocks),
        .positions = part_of(tiling->positions, tiling->parts, part),
        .part = part,
    };
    Task task;
    start_task(&task, round->run);
    task.grad_row = range * tiling->parts + part;
    fal_norm_visit(&task, part_of(tiling->samples, tiling->sample_ranges, range), region,
                   round->step);
}

void fal_norm_spread(const Prepared *plan, const Run *run, RegionStep *step)
{
    fal_cpu_spread(plan, run->tiling->work, take_item, &(Round){run, step});
}

static void take_merge(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Round *round = argument;
    const Tiling *tiling = round->run->tiling;
    Task task;
    start_task(&task, round->run);
    round->step(&task, (Region){.channels = block_of(tiling, item % tiling->blocks),
                                .sample = item / tiling->blocks});
}

void fal_norm_spread_merge(const Prepared *plan, const Run *run, RegionStep *step)
{
    fal_cpu_spread(plan, run->tiling->merge_work, take_merge, &(Round){run, step});
}
