/* The parameters of staging.cu and staging_planes.cu. */
#ifndef FAL_CUDA_STAGES_STAGING_PARAMS_H
#define FAL_CUDA_STAGES_STAGING_PARAMS_H

#include "cuda/device/params.h"

typedef struct {
    View source; /* with the axes merged that continue each other */
    void *copy;
    Divisor sizes[3];
    Divisor blocks; /* of STAGE_CHANNELS */
    unsigned channels, pixels;
    unsigned pitch; /* of the pixels in a channels-last copy */
} StageParams;

/* What a warp copies, and the warps of a block. */
enum { STAGE_CHANNELS = 32, STAGE_PIXELS = 64, STAGE_WARPS = 4 };

#endif
