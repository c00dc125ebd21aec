/* The kernels that a plan launches: the engine's main one, and the stages before and after it. */
#ifndef FAL_CUDA_STAGES_LAUNCHES_H
#define FAL_CUDA_STAGES_LAUNCHES_H

#include "cuda/runtime/kernel.h"
#include "cuda/stages/pack_params.h"

/* A weight gradient packs nothing, and only it has partials to add. */
enum { MAIN_KERNEL, PACK_KERNEL, SUM_KERNEL = PACK_KERNEL, LAST_KERNEL, TERMS_KERNEL };

/* Where the main kernel leaves its partials in the workspace, counted in accumulators. */
typedef struct {
    int64_t splits; /* 0 if it writes the result itself */
    int64_t split_stride;
    int64_t first;         /* the place of weight 0 */
    int64_t strides[DIMS]; /* for the weight's dimensions; negative for flipped taps */
} Partials;

/* The first member of a plan's state, where the stages' functions find it. */
typedef struct {
    Kernel *kernels[PLAN_KERNELS];
    Grid grid; /* of the main kernel */
    PackParams pack;
    const void *pack_layout;
    Partials partials;
} Launches;

static inline fal_status launch_main(const Prepared *plan, void **arguments, fal_stream stream)
{
    const Launches *launches = plan->state;
    return fal_kernel_launch(launches->kernels[MAIN_KERNEL], launches->grid, arguments, stream);
}

#endif
