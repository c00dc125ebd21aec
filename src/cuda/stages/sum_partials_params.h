/* The parameters of sum_partials.cu. */
#ifndef FAL_CUDA_STAGES_SUM_PARTIALS_PARAMS_H
#define FAL_CUDA_STAGES_SUM_PARTIALS_PARAMS_H

#include "cuda/device/params.h"

enum {
    SUM_THREADS = 256,
    SUM_RESIDENT = 4,
    SUM_RUN = 4 /* partials that a thread reads at once */
};

/* A divisor of up to SUM_THREADS * SUM_RUN, for numbers below that: the quotient is
 * x * inverse >> SMALL_SHIFT. */
typedef struct {
    int value, inverse;
} SmallDivisor;

enum { SMALL_SHIFT = 20 };

/* One of the weight's dimensions, as the reduction cuts it into boxes. */
typedef struct {
    i64 size, stride; /* the latter in the partials */
    Divisor boxes;
    SmallDivisor extent; /* of a box */
    /* The elements of a box from one index to the next, in the partials and in the result. */
    SmallDivisor read_place;
    int write_place;
} SumDim;

typedef struct {
    EpilogueParams epilogue;
    const void *partials; /* element 0 of the first split */
    SumDim dims[5];       /* in the order of the partials, from the innermost on */
    i64 split_stride;
    int splits;
    int volume;   /* of a box */
    int row_bits; /* 2^row_bits threads share an element's splits */
    int aligned;  /* each run is whole, dense, and starts on 16 bytes */
} SumParams;

#endif
