#include "cuda/stages/moments.h"

#include "base/integers.h"

enum {
    SECTOR_REALS = SECTOR_BYTES / sizeof(float),
    IN_FLIGHT = 8, /* loads of a thread, as in device/reduce.cuh */
};

FITTED(START_SECONDS, 1.6e-6); /* from the end of the kernel before it, and its tree */
FITTED(ROUND_SECONDS, 0.6e-6); /* a round of loads from L2 */

size_t fal_partial_planes_bytes(const Problem *problem, const PartialPlanes *planes)
{
    return 3 * (size_t)(planes->samples * planes->parts * planes->channels) * sum_size(problem);
}

int fal_merge_width(int64_t parts, int64_t group)
{
    int width = 1;
    while (width < MERGE_THREADS &&
           (width * group < SECTOR_REALS || MERGE_THREADS / width >= 2 * parts * group))
        width *= 2;
    return width;
}

double fal_merge_seconds(const Chip *chip, const PartialPlanes *planes, int64_t group)
{
    const int64_t width = fal_merge_width(planes->parts, group);
    const int64_t blocks = ceil_div(planes->samples * planes->channels / group, width);
    const int64_t rounds =
        ceil_div(planes->parts * group * width, (int64_t)MERGE_THREADS * IN_FLIGHT);
    const int64_t waves = ceil_div(blocks, INT64_C(4) * chip->multiprocessors);
    return START_SECONDS + (double)(rounds * waves) * ROUND_SECONDS;
}

Source fal_merge_moments_source(const Problem *problem)
{
    const bool running =
        problem->layouts[RUNNING_MEAN].type || problem->layouts[RUNNING_VARIANCE].type;
    Source source = {.name = "merge_moments", .awaits = true};
    fal_source_define(&source, "TYPE", running ? problem->type : sum_type(problem));
    return source;
}

fal_status fal_merge_moments_launch(const Kernel *kernel, MergeParams params, fal_stream stream)
{
    params.width = fal_merge_width(params.partials.parts, params.group);
    params.statistics.sets = params.partials.samples * params.partials.channels / params.group;
    const Grid grid = {ceil_div(params.statistics.sets, params.width), MERGE_THREADS};
    return fal_kernel_launch(kernel, grid, (void *[]){&params}, stream);
}
