#include "cuda/stages/epilogue_moments.h"

#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/stages/moments.h"

enum { MERGE_KERNEL = LAST_KERNEL, CONDENSE_KERNEL };

enum {
    /* What a block of condense_moments.cu takes: one round of loads, of a sector each. */
    CONDENSED_PARTS = 256,
    CONDENSED_CHANNELS = 8,
    MAX_MERGED_PARTS = 4 * CONDENSED_PARTS, /* further rounds would take longer than condensing */
};

static PartialPlanes planes_of(const Problem *problem, int64_t parts)
{
    return (PartialPlanes){NULL, moment_samples(problem), parts,
                           problem->groups * result_channels(problem)};
}

static int64_t parts_of(const Problem *problem, MomentsWalk walk)
{
    const int64_t sample_tiles = walk.work_tiles / moment_samples(problem);
    return min64(walk.stride, sample_tiles) / walk.n_blocks * walk.writers;
}

static PartialPlanes condensed(PartialPlanes planes)
{
    planes.parts = ceil_div(planes.parts, CONDENSED_PARTS);
    return planes;
}

void fal_moments_surcharge(const Problem *problem, const Chip *chip, MomentsWalk walk,
                           Candidate *candidate)
{
    if (!has_moments(problem))
        return;
    PartialPlanes planes = planes_of(problem, parts_of(problem, walk));
    const size_t bytes = fal_partial_planes_bytes(problem, &planes);
    candidate->workspace += bytes;
    candidate->seconds += 2 * (double)bytes / chip->bandwidth;
    if (planes.parts > MAX_MERGED_PARTS) {
        planes = condensed(planes);
        candidate->workspace += fal_partial_planes_bytes(problem, &planes);
        candidate->seconds += fal_merge_seconds(chip, &planes, 1); /* which is as long */
    }
    candidate->seconds += fal_merge_seconds(chip, &planes, 1);
}

fal_status fal_moments_prepare(const Prepared *plan, MomentsWalk walk, PartialMoments *partials)
{
    const Problem *problem = plan->problem;
    if (!has_moments(problem))
        return FAL_OK;
    const PartialPlanes planes = planes_of(problem, parts_of(problem, walk));
    *partials = (PartialMoments){
        .plane = planes.samples * planes.parts * planes.channels,
        .sample_tiles = fal_divisor(walk.work_tiles / planes.samples),
        .stride = fal_divisor(walk.stride),
        .n_blocks = fal_divisor(walk.n_blocks),
        .writers = (int)walk.writers,
        .parts = (int)planes.parts,
        .channels = (int)planes.channels,
    };
    Source sources[] = {fal_merge_moments_source(problem),
                        {.name = "condense_moments", .awaits = true}};
    const Constant constants[] = {{"TYPE", sum_type(problem)},
                                  {"CONDENSED_PARTS", CONDENSED_PARTS},
                                  {"CONDENSED_CHANNELS", CONDENSED_CHANNELS}};
    fal_source_define_all(&sources[1], constants, COUNT_OF(constants));
    Launches *launches = plan->state;
    return fal_kernels_acquire(plan->device, 1 + (planes.parts > MAX_MERGED_PARTS), sources,
                               &launches->kernels[MERGE_KERNEL]);
}

fal_status fal_moments_finish(const Prepared *plan, const PartialMoments *partials,
                              const Operands *operands)
{
    if (!has_moments(plan->problem))
        return FAL_OK;
    Kernel *const *kernels = ((const Launches *)plan->state)->kernels;
    PartialPlanes planes = planes_of(plan->problem, partials->parts);
    planes.data = partials->data;
    if (kernels[CONDENSE_KERNEL]) {
        PartialPlanes fewer = condensed(planes);
        fewer.data = (char *)planes.data + fal_partial_planes_bytes(plan->problem, &planes);
        const Grid grid = {fewer.samples * fewer.parts *
                               ceil_div(fewer.channels, CONDENSED_CHANNELS),
                           MERGE_THREADS};
        TRY(fal_kernel_launch(kernels[CONDENSE_KERNEL], grid, (void *[]){&planes, &fewer},
                              operands->stream));
        planes = fewer;
    }
    return fal_merge_moments_launch(kernels[MERGE_KERNEL], planes, operands->data[MOMENTS],
                                    operands->stream);
}
