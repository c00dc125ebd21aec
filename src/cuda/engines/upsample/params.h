/* The parameters of resample.cu. */
#ifndef FAL_CUDA_ENGINES_UPSAMPLE_PARAMS_H
#define FAL_CUDA_ENGINES_UPSAMPLE_PARAMS_H

#include "cuda/device/params.h"

typedef struct {
    EpilogueParams epilogue;
    View input;
    i64 group_stride;                    /* of the input */
    i64 input_sizes[5], output_sizes[5]; /* of one group */
    Divisor tiles[5];
} ResampleParams;

enum { RESAMPLE_THREADS = 256 };

#endif
