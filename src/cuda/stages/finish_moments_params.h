/* The parameters of finish_moments.cu. */
#ifndef FAL_CUDA_STAGES_FINISH_MOMENTS_PARAMS_H
#define FAL_CUDA_STAGES_FINISH_MOMENTS_PARAMS_H

#include "cuda/device/params.h"

enum {
    FINISH_CHANNELS = 8,  /* of a block: one sector */
    FINISH_IN_FLIGHT = 4, /* the parts that a thread loads at once */
    FINISH_THREADS = 1024 /* at most */
};

/* With one slice, `to` gets the moments. Otherwise it gets partials again, a part for each slice.
 */
typedef struct {
    const float *from;
    float *to;
    i64 from_plane, to_plane;
    Divisor channel_blocks, slices;
    int channels, parts, slice_parts;
} FinishParams;

#endif
