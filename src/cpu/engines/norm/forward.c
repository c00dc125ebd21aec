/* The forward pass, and FAL_MOMENTS, which is its first step. An item measures its sets and then
 * normalises them, while they are in the cache. Meanwhile it prefetches the next sets. A split
 * config measures all parts first. */
#include "cpu/engines/norm/task.h"

#include <string.h>

static void normalise(Task *task, Region region)
{
    const Run *run = &task->run;
    const Tiling *tiling = run->tiling;
    FOR_PIECES (chunk, region.channels, tiling->keys) {
        fal_norm_load_chunk(task, chunk);
        Tile tile = fal_norm_tiles(run, with_channels(region, chunk), tiling->buffered);
        while (fal_norm_next_tile(tiling, &tile)) {
            const Extent extent = fal_norm_by_channel(tiling, &tile);
            Plane x = fal_norm_load(task, &tile, INPUT);
            x.ahead = tiling->next_region ? tiling->next_region : x.ahead;
            const Affine affine = fal_norm_affine(task, &tile, x);
            run->loops->activate(&extent, &affine, fal_norm_plane(task, &tile, OUTPUT));
            fal_norm_store(task, &tile, OUTPUT);
        }
    }
}

static size_t set_bytes(const Task *task, Region region)
{
    return (size_t)length_of(fal_norm_sets_of(task->run.tiling, region.channels)) * sizeof(double);
}

static void save_partials(const Task *task, Region region)
{
    memcpy(fal_norm_partials(&task->run, region, 0), task->sets.mean, set_bytes(task, region));
    memcpy(fal_norm_partials(&task->run, region, 1), task->sets.variance, set_bytes(task, region));
}

static void measure_part(Task *task, Region region)
{
    fal_norm_measure(task, region);
    save_partials(task, region);
}

/* The moments of the whole sets replace those of the first part. */
static void merge_parts(Task *task, Region region)
{
    fal_norm_merge_parts(task, region);
    fal_norm_publish(task, region);
    save_partials(task, region);
}

static void normalise_part(Task *task, Region region)
{
    Region merged = region;
    merged.part = 0;
    task->first_set = fal_norm_sets_of(task->run.tiling, region.channels).first;
    memcpy(task->sets.mean, fal_norm_partials(&task->run, merged, 0), set_bytes(task, region));
    memcpy(task->sets.variance, fal_norm_partials(&task->run, merged, 1), set_bytes(task, region));
    normalise(task, region);
}

static void do_whole(Task *task, Region region)
{
    const Problem *problem = task->run.problem;
    const SetKind kind = task->run.tiling->kind;
    if (kind == SETS_GIVEN)
        fal_norm_load_statistics(task, region);
    else if (problem->pass == FAL_NORM_FORWARD && has_role(problem, MOMENTS))
        fal_norm_merge_given(task, region);
    else
        fal_norm_measure(task, region);
    if (kind == SETS_CHANNELS && region.part == 0)
        fal_norm_publish(task, region);
    if (problem->pass == FAL_NORM_FORWARD)
        normalise(task, region);
}

void fal_cpu_norm_forward(const Prepared *plan, const Run *run)
{
    if (!run->tiling->split) {
        fal_norm_spread(plan, run, do_whole);
        return;
    }
    fal_norm_spread(plan, run, measure_part);
    fal_norm_spread_merge(plan, run, merge_parts);
    if (run->problem->pass == FAL_NORM_FORWARD)
        fal_norm_spread(plan, run, normalise_part);
}
