#include "cuda/stages/epilogue_moments.h"

#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/stages/finish_moments_params.h"
#include "cuda/stages/moments.h"

enum {
    SLICE_PARTS = FINISH_THREADS / FINISH_CHANNELS * FINISH_IN_FLIGHT, /* one round of loads */
    MAX_UNSLICED_PARTS = 3 * SLICE_PARTS, /* further rounds take longer than a second launch */
};

FITTED(FINISH_SECONDS, 3e-6); /* of a launch of finish_moments.cu */

static PartialPlanes planes_of(const Problem *problem, int64_t parts)
{
    return (PartialPlanes){NULL, moment_samples(problem), parts,
                           problem->groups * result_channels(problem)};
}

static int64_t plane_size(const PartialPlanes *planes)
{
    return planes->samples * planes->parts * planes->channels;
}

static int64_t parts_of(const Problem *problem, MomentsWalk walk)
{
    const int64_t sample_tiles = walk.work_tiles / moment_samples(problem);
    return min64(walk.stride, sample_tiles) / walk.n_blocks * walk.writers;
}

/* What finish_moments.cu makes of these planes. */
static PartialPlanes merged(PartialPlanes planes)
{
    planes.parts = planes.parts > MAX_UNSLICED_PARTS ? ceil_div(planes.parts, SLICE_PARTS) : 1;
    return planes;
}

void fal_moments_surcharge(const Problem *problem, const Chip *chip, MomentsWalk walk,
                           Candidate *candidate)
{
    if (!has_moments(problem))
        return;
    PartialPlanes planes = planes_of(problem, parts_of(problem, walk));
    do {
        const size_t bytes = fal_partial_planes_bytes(problem, &planes);
        candidate->workspace += bytes;
        candidate->seconds += FINISH_SECONDS + 2 * (double)bytes / chip->bandwidth;
        planes = merged(planes);
    } while (planes.parts > 1);
}

fal_status fal_moments_prepare(const Prepared *plan, MomentsWalk walk, PartialMoments *partials)
{
    const Problem *problem = plan->problem;
    if (!has_moments(problem))
        return FAL_OK;
    const PartialPlanes planes = planes_of(problem, parts_of(problem, walk));
    *partials = (PartialMoments){
        .plane = plane_size(&planes),
        .sample_tiles = fal_divisor(walk.work_tiles / planes.samples),
        .stride = fal_divisor(walk.stride),
        .n_blocks = fal_divisor(walk.n_blocks),
        .writers = (int)walk.writers,
        .parts = (int)planes.parts,
        .channels = (int)planes.channels,
    };
    Source source = {.name = "finish_moments", .awaits = true};
    fal_source_define(&source, "TYPE", FAL_FLOAT32);
    Launches *launches = plan->state;
    return fal_kernels_acquire(plan->device, 1, &source, &launches->kernels[LAST_KERNEL]);
}

static fal_status launch_finish(const Prepared *plan, const PartialPlanes *from,
                                const PartialPlanes *to, fal_stream stream)
{
    FinishParams params = {
        .from = from->data,
        .to = to->data,
        .from_plane = plane_size(from),
        .to_plane = plane_size(to),
        .channel_blocks = fal_divisor(ceil_div(from->channels, FINISH_CHANNELS)),
        .slices = fal_divisor(to->parts),
        .channels = (int)from->channels,
        .parts = (int)from->parts,
        .slice_parts = to->parts > 1 ? SLICE_PARTS : (int)from->parts,
    };
    const int64_t threads = ceil_div(params.slice_parts, FINISH_IN_FLIGHT) * FINISH_CHANNELS;
    const Grid grid = {to->samples * to->parts * params.channel_blocks.value,
                       (int)min64(round_up(threads, WARP), FINISH_THREADS)};
    const Launches *launches = plan->state;
    return fal_kernel_launch(launches->kernels[LAST_KERNEL], grid, (void *[]){&params}, stream);
}

fal_status fal_moments_finish(const Prepared *plan, const PartialMoments *partials,
                              const Operands *operands)
{
    if (!has_moments(plan->problem))
        return FAL_OK;
    PartialPlanes from = planes_of(plan->problem, partials->parts);
    from.data = partials->data;
    do {
        PartialPlanes to = merged(from);
        to.data = to.parts > 1 ? (char *)from.data + fal_partial_planes_bytes(plan->problem, &from)
                               : operands->data[MOMENTS];
        TRY(launch_finish(plan, &from, &to, operands->stream));
        from = to;
    } while (from.parts > 1);
    return FAL_OK;
}
