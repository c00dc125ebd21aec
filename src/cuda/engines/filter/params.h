/* The parameters of forward.cu. */
#ifndef FAL_CUDA_ENGINES_FILTER_PARAMS_H
#define FAL_CUDA_ENGINES_FILTER_PARAMS_H

#include "cuda/device/params.h"

typedef struct {
    int input, output, before;
    Divisor tiles;
} FilterAxis;

typedef struct {
    EpilogueParams epilogue;
    View input, weight;
    FilterAxis axes[3];
    Divisor channels, multiplier; /* of the output: all, and those that read one input channel */
    int height_first;             /* neighbouring blocks lie along the height, not the width */
    double padding_value;
} FilterParams;

enum { FILTER_THREADS = 128, FILTER_RESIDENT = 4 };

#endif
