/* The norm engine's vector code. A kernel takes one tile: rows of dense reals, whose elements are
 * called lanes. Its coefficients and sums have one entry for each key, and the keys are either the
 * rows or the lanes. So one kernel serves channels and pixels, in both layouts. */
#ifndef FAL_CPU_ENGINES_NORM_KERNELS_H
#define FAL_CPU_ENGINES_NORM_KERNELS_H

#include "cpu/runtime/isa.h"

enum { MAX_KEYS = 512 }; /* and half as many in double */

typedef union {
    float floats[MAX_KEYS];
    double doubles[MAX_KEYS / 2];
} Reals;

typedef struct {
    int rows, lanes;
    bool by_lane;  /* the keys are the lanes */
    int key;       /* the first one's index in coefficients and sums */
    int cross_key; /* the same along the other axis */
} Extent;

/* A tensor's part in a tile. `data` is NULL if there is no such tensor. */
typedef struct {
    void *data;
    int64_t pitch; /* reals from row to row */
    int64_t ahead; /* bytes from each vector to the line that is prefetched with it */
} Plane;

typedef struct {
    double mean[MAX_KEYS], variance[MAX_KEYS];
} Moments;

typedef struct {
    /* Adds the tile to moments that hold `before` elements each. Unless they are `centred`, the
     * mean is taken to be 0. */
    void (*add_tile)(const Extent *extent, Plane x, int64_t before, bool centred, Moments *moments);
} NormMoments;

SIMD_DECLARE(NormMoments, fal_norm_moments);

/* z = centred * scale + shift + addend, with centred = x - mean. If there is a `cross_scale`, the
 * mean goes with the other axis as that does, and centred = (x - mean) * cross_scale. */
typedef struct {
    Plane x, addend;
    const Reals *mean, *cross_scale, *scale, *shift;
    fal_activation activation;
    const Reals *parameter; /* of the activation */
} Affine;

/* With g for the gradient of z, the sums of g, of g * centred, and of the terms of the
 * parameter's gradient. */
enum { SUM_GRAD, SUM_PRODUCT, SUM_PARAMETER, SUMS };

typedef struct {
    double *of[SUMS]; /* each may be NULL */
} Sums;

typedef struct {
    Plane output_grad;
    Plane grad, scaled; /* get g and g * scale, and may be the inputs' planes */
    Sums sums;          /* are added to */
    Sums cross_sums;    /* with a `cross_scale`: the first two sums along that axis, of g * scale */
} Derivative;

typedef struct {
    /* result = activation(z) */
    void (*activate)(const Extent *extent, const Affine *affine, Plane result);
    void (*derive)(const Extent *extent, const Affine *affine, const Derivative *derivative);
} NormLoops;

typedef struct {
    /* result = z, with the addend multiplied by the parameter. There is no `cross_scale`. */
    void (*combine)(const Extent *extent, const Affine *affine, Plane result);

    const NormLoops *(*loops_for)(fal_activation activation);
} NormPointwise;

SIMD_DECLARE(NormPointwise, fal_norm_pointwise);

/* The backward pass of a layer or RMS norm without an activation. Each row is a whole pixel. */
typedef struct {
    Plane x, output_grad, input_grad;
    const Reals *weight;
    double epsilon;
    bool centred;
    Sums sums;
} WholePixels;

typedef struct {
    void (*backward)(const Extent *extent, const WholePixels *pixels);
} NormPixels;

SIMD_DECLARE(NormPixels, fal_norm_pixels);

#endif
