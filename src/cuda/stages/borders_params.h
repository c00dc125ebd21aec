/* The parameters of borders.cu. */
#ifndef FAL_CUDA_STAGES_BORDERS_PARAMS_H
#define FAL_CUDA_STAGES_BORDERS_PARAMS_H

#include "cuda/device/params.h"

typedef struct {
    EpilogueParams epilogue;
    View padded;         /* in the accumulators' type */
    i64 sizes[5];        /* with the channels counted in runs */
    Divisor divisors[5]; /* the same, unless WIDE */
    i64 channels;
    i64 before[3], last[3]; /* the padded input runs from -before to last */
    i64 count;
} BorderParams;

enum { BORDER_THREADS = 256 };

#endif
