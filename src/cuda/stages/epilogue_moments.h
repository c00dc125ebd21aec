/* The host's side of device/part_moments.cuh: where a convolution's kernel leaves partial moments,
 * what they cost, and their merge. Each function does nothing for a problem without moments. */
#ifndef FAL_CUDA_STAGES_EPILOGUE_MOMENTS_H
#define FAL_CUDA_STAGES_EPILOGUE_MOMENTS_H

#include "cuda/stages/launches.h"

/* Work tiles are numbered with their block of channels innermost, and their sample outermost unless
 * the batch counts as one. A walk takes every `stride`-th of them, which is a multiple of
 * `n_blocks`, so it keeps its channels. In each sample that it meets, it leaves a part for each of
 * its `writers`. So every part is written exactly once. */
typedef struct {
    int64_t work_tiles, stride, n_blocks, writers;
} MomentsWalk;

static inline bool has_moments(const Problem *problem)
{
    return problem->layouts[MOMENTS].type != 0;
}

/* The bytes of shared memory in which a warp stashes its moments of so many channels. */
static inline int stash_bytes(int channels)
{
    return (1 + 2 * ((channels + WARP - 1) / WARP)) * WARP * (int)sizeof(float);
}

/* As CONFIG_NAMES. A problem with moments has a last field, which is 1 if the epilogue gives them
 * and 0 if a second plan does. */
#define CONFIG_NAMES_WITH_MOMENTS(...)                                                             \
    static const char *const *config_names(const Problem *problem)                                 \
    {                                                                                              \
        static const char *const plain[] = {__VA_ARGS__, NULL};                                    \
        static const char *const with_moments[] = {__VA_ARGS__, "moments", NULL};                  \
        return has_moments(problem) ? with_moments : plain;                                        \
    }

/* Adds the partials' workspace, and the time of writing and merging them. */
void fal_moments_surcharge(const Problem *problem, const Chip *chip, MomentsWalk walk,
                           Candidate *candidate);

/* Acquires finish_moments.cu as the plan's LAST_KERNEL, and fills in all of `partials` but
 * the pointer, which is the workspace. */
fal_status fal_moments_prepare(const Prepared *plan, MomentsWalk walk, PartialMoments *partials);

/* Follows the main kernel. */
fal_status fal_moments_finish(const Prepared *plan, const PartialMoments *partials,
                              const Operands *operands);

#endif
