/* The host side of packing weights; see pack.cuh. */
#ifndef FAL_CUDA_STAGES_PACK_H
#define FAL_CUDA_STAGES_PACK_H

#include "cuda/stages/launches.h"

/* N is the layer's output channel and K its input channel or, if `transposed`, the reverse.
 * `layout`, in the plan's state, is the kernel's second parameter, which is the engine's own. */
void fal_pack_describe(Launches *launches, const Problem *problem, bool transposed, int64_t items,
                       const void *layout);

/* The source of an engine's packing kernel, for the types of the problem and its weight. */
Source fal_pack_source(const char *name, const Problem *problem);

/* An implementation's `pack`. */
fal_status fal_pack(const Prepared *plan, const void *weight, void *packed, fal_stream stream);

#endif
