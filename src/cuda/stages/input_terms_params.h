/* The parameters of input_terms.cu. */
#ifndef FAL_CUDA_STAGES_INPUT_TERMS_PARAMS_H
#define FAL_CUDA_STAGES_INPUT_TERMS_PARAMS_H

#include "cuda/stages/moments_params.h"

enum { TERMS_THREADS = 64 }; /* a block's channels, to which the table's rows are padded */

typedef struct {
    void *table;
    const float *moments;
    i64 plane; /* from the means to the variances */
    ChannelVector weight, bias;
    int channels, padded_channels, group;
    float epsilon;
} InputTermsParams;

#endif
