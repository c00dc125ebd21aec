/* The parameters of windows.cu and totals.cu. */
#ifndef FAL_CUDA_ENGINES_BOX_PARAMS_H
#define FAL_CUDA_ENGINES_BOX_PARAMS_H

#include "cuda/device/params.h"
#include "shared/box_params.h"

typedef struct {
    EpilogueParams epilogue;
    View input, weight;
    View totals; /* of the core's chunks, then the others from the second on; like the output */
    Divisor items[5]; /* like the output's sizes, but with chunks along the filter */
    Divisor multiplier;
    unsigned item_count;
    int size, outputs, before, taps; /* along the filter */
    double padding_value;
    BoxCore core;
    int core_chunks;
} BoxParams;

enum { BOX_THREADS = 128 };

#endif
