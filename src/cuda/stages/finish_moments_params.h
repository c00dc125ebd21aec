/* The parameters of finish_moments.cu. */
#ifndef FAL_CUDA_STAGES_FINISH_MOMENTS_PARAMS_H
#define FAL_CUDA_STAGES_FINISH_MOMENTS_PARAMS_H

#include "cuda/device/params.h"

enum {
    FINISH_IN_FLIGHT = 8,  /* the parts that a thread loads at once */
    FINISH_THREADS = 1024, /* the most of a set */
};

typedef struct {
    const PartMoments *from;
    float *to;
    i64 sets;
    int parts;
    int width_bits; /* a set has 2^width_bits threads */

    /* For summing a set again. */
    View result;
    i64 channels, set_sizes[5];
} FinishParams;

#endif
