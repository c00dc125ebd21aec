/* The parameters of forward.cu and weight_grad.cu. */
#ifndef FAL_CUDA_ENGINES_DIRECT_PARAMS_H
#define FAL_CUDA_ENGINES_DIRECT_PARAMS_H

#include "cuda/device/params.h"

typedef struct {
    i64 input, output, taps, stride, dilation, before; /* the input's size once it is upsampled */
    i64 whole_strides, rest;                           /* the dilation, divided by the stride */
    int upsampled; /* 1 if each stored input is repeated, or else 0 */
} DirectAxis;

typedef struct {
    EpilogueParams epilogue;
    View source; /* the input, or in the input gradient the output's gradient */
    View weight; /* as (result channel, source channel, taps...) */
    i64 weight_group_stride;
    DirectAxis axes[3];
    i64 groups, source_channels, result_channels;
    i64 tiles;  /* of result channels, in a group */
    i64 pixels; /* of one sample of the result */
    i64 items;
    int padding_mode;
    int channels_inner; /* neighbouring threads take neighbouring channels, not pixels */
    double padding_value;
} DirectForwardParams;

typedef struct {
    EpilogueParams epilogue;
    View input, output;
    void *partials; /* [split][weight]; NULL with a single split, which writes the result */
    DirectAxis axes[3];
    i64 batch, in_channels, out_channels;
    i64 in_tiles, out_tiles; /* in a group */
    i64 taps, weights;
    i64 work_tiles, splits;
    i64 step[4]; /* between a thread's positions, as digits of (batch, depth, height, width) */
    int padding_mode;
    double padding_value;
} DirectWeightGradParams;

enum { DIRECT_THREADS = 128, DIRECT_TILE = 4 };

#endif
