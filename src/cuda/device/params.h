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

/* The table that input_norm.cuh reads; see stages/input_terms.h. */
typedef struct {
    void *data;
    int sample_pitch; /* in channels; 0 in a batch norm */
    float negative_slope;
} InputNormParams;

/* Of some of a channel's pixels. m2 is the sum of their squared deviations. */
typedef struct __attribute__((aligned(16))) {
    float count, mean, m2, unused;
} PartMoments;

/* A set is a channel of one sample, or of the batch. Neighbouring sets share a sector, so that a
 * warp writes it whole. */
enum { SECTOR_SETS = 2 };

/* Where a kernel leaves its partial moments; see stages/epilogue_moments.h. */
typedef struct {
    PartMoments *data;    /* as [set / SECTOR_SETS][part][set % SECTOR_SETS] */
    Divisor sample_tiles; /* the work tiles of a sample, or of the batch if it counts as one */
    Divisor stride, n_blocks;
    int writers, parts, channels;
} PartialMoments;

#endif
