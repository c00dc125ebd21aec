/* The kernels' parameters, as both the host's C and the device's C++ read them. */
#ifndef FAL_CUDA_DEVICE_PARAMS_H
#define FAL_CUDA_DEVICE_PARAMS_H

#include "base/kernel_types.h"

/* How a tensor can be accessed: one element at a time, in vectors along a row (channels first),
 * or in vectors along the channels (channels last). */
enum { ORDER_ANY, ORDER_FIRST, ORDER_LAST };

/* A tensor as (batch, channel, depth, height, width), or the like for a weight. */
typedef struct {
    void *data;
    i64 strides[5];
} View;

/* A divisor for numbers below 2^31, with what turns the division into a multiply and a shift. */
typedef struct {
    unsigned value, multiplier, shift;
} Divisor;

/* A number in the accumulators' type. */
typedef union {
    double f64;
    float f32;
} Scalar;

/* A tensor with one value for each channel. */
typedef struct {
    const void *data;
    i64 stride;
} PerChannel;

/* The steps of an epilogue, which epilogue.cuh carries out. A tensor that is absent has TYPE_NONE.
 */
typedef struct {
    int scaled, bias_type, has_addend, activation, result_type;
    int scale_type, activation_weight_type;
} EpilogueChain;

/* out = activation(alpha * scale * sum + bias + beta * addend) */
typedef struct {
    View out, addend;
    PerChannel bias, scale, activation_weight;
    Scalar alpha, beta, negative_slope;
    EpilogueChain chain;
} EpilogueParams;

/* Where warp_moments.cuh leaves a kernel's partial moments; see stages/epilogue_moments.h. */
typedef struct {
    float *data;          /* the counts, as [sample][part][channel] */
    i64 plane;            /* from there to the means, and on to the sums of squared deviations */
    Divisor sample_tiles; /* the work tiles of a sample, or of the batch if it counts as one */
    Divisor stride, n_blocks;
    int writers, parts, channels;
} PartialMoments;

#endif
