/* Works out what a task will touch at its next depth, or the task after it at its first. */
#include "cpu/engines/depthwise/task.h"

/* Tensors that are smaller, for each thread, are likely to be in its cache. */
enum { CACHED_BYTES = 512 << 10 };

enum { L3_BYTES = 16 << 20 }; /* what a run can count on, in a Zen core complex */

static Prefetch plan_prefetch(const Layout *layout, const int64_t counts[DIMS], int64_t microtiles)
{
    Side box[PREFETCH_SIDES] = {0};
    for (int dim = CHANNEL; dim < DIMS; dim++)
        box[dim] = (Side){counts[dim], layout->strides[dim] * (int64_t)fal_type_size(layout->type)};
    return fal_prefetch_plan(box, microtiles);
}

/* About how many a tile has at one depth, in all blocks. */
static int64_t count_microtiles(const Tiling *tiling)
{
    const Span *spans = tiling->spans;
    int64_t vectors[AXES] = {1, spans[HEIGHT].tile, spans[WIDTH].tile};
    if (tiling->columns)
        vectors[WIDTH] = ceil_div(vectors[WIDTH], tiling->lanes);
    vectors[tiling->slide] = ceil_div(vectors[tiling->slide], tiling->microtile);
    int64_t microtiles = tiling->unit_filters;
    for (int axis = 0; axis < AXES; axis++)
        microtiles *= vectors[axis] * spans[axis].phase_count;
    return microtiles;
}

/* Zen follows pixels in place better by itself, if they are in L3 or are written in order. */
static bool needs_no_prefetch(const Tiling *tiling, Isa isa, Role role)
{
    const Problem *problem = &tiling->problem;
    const double bytes = fal_problem_bytes(problem);
    if (bytes < (double)CACHED_BYTES * problem->threads)
        return true;
    if (!tiling->in_place || fal_isa_facts(isa)->l3_cost > 1)
        return false;
    return bytes < L3_BYTES || (role == result_role(problem) && !tiling->staged &&
                                tiling->spans[WIDTH].phase_count == 1 && tiling->units == 1);
}

void fal_depthwise_plan_prefetch(Tiling *tiling, Isa isa)
{
    const Problem *problem = &tiling->problem;
    int64_t source[DIMS] = {1};
    int64_t target[DIMS] = {1};
    target[CHANNEL] = min64(tiling->unit_channels, problem->groups * tiling->filters);
    source[CHANNEL] = ceil_div(target[CHANNEL], tiling->filters) * tiling->planes;
    for (int axis = 0; axis < AXES; axis++) {
        const Span *span = &tiling->spans[axis];
        const int64_t extent =
            axis == DEPTH ? min64(span->stride, span->reach) : span_extent(span, span->tile);
        source[SPATIAL + axis] = min64(extent, span->source);
        target[SPATIAL + axis] =
            min64((axis == DEPTH ? 1 : span->tile) * span->phase_count, span->target);
    }
    const int64_t microtiles = count_microtiles(tiling);
    tiling->prefetch[0] = plan_prefetch(&problem->layouts[tiling->source], source, microtiles);
    tiling->prefetch[1] = plan_prefetch(&problem->layouts[tiling->target], target, microtiles);
    if (needs_no_prefetch(tiling, isa, tiling->source))
        tiling->prefetch[0].quota = 0;
    if (needs_no_prefetch(tiling, isa, tiling->target))
        tiling->prefetch[1].quota = 0;
}

static uintptr_t address_of(const Task *task, Role role, const int64_t index[DIMS])
{
    const Layout *layout = &task->tiling->problem.layouts[role];
    uintptr_t offset = 0;
    for (int dim = 0; dim < DIMS; dim++)
        offset += (uintptr_t)index[dim] * (uintptr_t)layout->strides[dim];
    return (uintptr_t)task->operands->data[role] + offset * fal_type_size(layout->type);
}

void fal_depthwise_start_prefetch(Task *task, int64_t position, Item next)
{
    const Tiling *tiling = task->tiling;
    const Span *depth = &tiling->spans[DEPTH];
    if (tiling->prefetch[0].quota == 0 && tiling->prefetch[1].quota == 0)
        return;
    int64_t first[AXES] = {position + 1, task->first[HEIGHT], task->first[WIDTH]};
    int64_t source[DIMS] = {task->sample, task->source_channel};
    int64_t target[DIMS] = {task->sample, task->channel};
    int64_t kept =
        max64(depth->reach - depth->stride, 0); /* slices that the ring buffer has already */
    if (first[DEPTH] == task->first[DEPTH] + task->count[DEPTH]) {
        source[BATCH] = target[BATCH] = locate_tile(tiling, next.tile, first);
        target[CHANNEL] = next.unit * tiling->unit_channels;
        source[CHANNEL] = target[CHANNEL] / tiling->filters * tiling->planes;
        kept = 0;
    }
    for (int axis = 0; axis < AXES; axis++) {
        const Span *span = &tiling->spans[axis];
        const int64_t start = first[axis] * span->stride + span->low + (axis == DEPTH ? kept : 0);
        source[SPATIAL + axis] = max64(start, 0);
        target[SPATIAL + axis] = first[axis] * span->phase_count;
    }
    prefetch_start(&task->prefetch[0], address_of(task, tiling->source, source));
    prefetch_start(&task->prefetch[1], address_of(task, tiling->target, target));
    if (source[SPATIAL + DEPTH] >= depth->source)
        task->prefetch[0].left = 0;
}
