#include "cuda/stages/epilogue_moments.h"

#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/stages/finish_moments_params.h"

FITTED(FINISH_SECONDS, 3e-6); /* of a launch of finish_moments.cu */

/* Its blocks start early, and would all crowd onto the first multiprocessors that fall idle. So
 * each claims shared memory that it never uses, and only FINISH_RESIDENT fit on one. */
enum { FINISH_RESIDENT = 2, FINISH_MIN_THREADS = 128 };

static int64_t channels_of(const Problem *problem)
{
    return problem->groups * result_channels(problem);
}

static int64_t parts_of(const Problem *problem, MomentsWalk walk)
{
    const int64_t sample_tiles = walk.work_tiles / moment_samples(problem);
    return min64(walk.stride, sample_tiles) / walk.n_blocks * walk.writers;
}

void fal_moments_surcharge(const Problem *problem, const Chip *chip, MomentsWalk walk,
                           Candidate *candidate)
{
    if (!has_moments(problem))
        return;
    const int64_t sets = round_up(moment_samples(problem) * channels_of(problem), SECTOR_SETS);
    const size_t bytes = (size_t)(sets * parts_of(problem, walk)) * sizeof(PartMoments);
    candidate->workspace += bytes;
    candidate->seconds += FINISH_SECONDS + 2 * (double)bytes / chip->bandwidth;
}

fal_status fal_moments_prepare(const Prepared *plan, MomentsWalk walk, PartialMoments *partials)
{
    const Problem *problem = plan->problem;
    if (!has_moments(problem))
        return FAL_OK;
    *partials = (PartialMoments){
        .sample_tiles = fal_divisor(walk.work_tiles / moment_samples(problem)),
        .stride = fal_divisor(walk.stride),
        .n_blocks = fal_divisor(walk.n_blocks),
        .writers = (int)walk.writers,
        .parts = (int)parts_of(problem, walk),
        .channels = (int)channels_of(problem),
    };
    const int claimed = chip_of(plan->device)->shared_bytes / (FINISH_RESIDENT + 1);
    Source source = {.name = "finish_moments", .shared_bytes = claimed, .awaits = true};
    fal_source_define(&source, "TYPE", problem->type);
    Launches *launches = plan->state;
    return fal_kernels_acquire(plan->device, 1, &source, &launches->kernels[LAST_KERNEL]);
}

fal_status fal_moments_finish(const Prepared *plan, const PartialMoments *partials,
                              const Operands *operands)
{
    const Problem *problem = plan->problem;
    if (!has_moments(problem))
        return FAL_OK;
    FinishParams params = {
        .from = partials->data,
        .to = operands->data[MOMENTS],
        .sets = moment_samples(problem) * partials->channels,
        .parts = partials->parts,
        .result = fal_view(problem, operands, result_role(problem)),
        .channels = partials->channels,
    };
    int64_t shape[DIMS];
    fal_problem_shape(problem, result_role(problem), shape);
    for (int dim = 0; dim < DIMS; dim++)
        params.set_sizes[dim] = shape[dim];
    params.set_sizes[BATCH] /= moment_samples(problem);
    params.set_sizes[CHANNEL] = 1;

    const int64_t wanted = min64(ceil_div(params.parts, FINISH_IN_FLIGHT), FINISH_THREADS);
    while (1 << params.width_bits < wanted)
        params.width_bits++;
    const int64_t all_threads = params.sets << params.width_bits;
    const int64_t at_once = (int64_t)FINISH_RESIDENT * chip_of(plan->device)->multiprocessors;
    int threads = (int)max64(1 << params.width_bits, FINISH_MIN_THREADS);
    while (threads < FINISH_THREADS && threads * at_once < all_threads)
        threads *= 2;
    const Launches *launches = plan->state;
    const Grid grid = {ceil_div(all_threads, threads), threads};
    return fal_kernel_launch(launches->kernels[LAST_KERNEL], grid, (void *[]){&params},
                             operands->stream);
}
