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
    bool by_lane; /* the keys are the lanes */
    int key;      /* the first one's index in coefficients and sums */
} Extent;

/* A tensor's part in a tile. `data` is NULL if there is no such tensor. */
typedef struct {
    void *data;
    int64_t pitch; /* reals from row to row */
} Plane;

typedef struct {
    double mean[MAX_KEYS], variance[MAX_KEYS];
} Moments;

/* z = (x - mean) * scale + shift + addend */
typedef struct {
    Plane x, addend;
    const Reals *mean, *scale, *shift;
    const Reals *parameter; /* of the activation */
    fal_activation activation;
} Affine;

/* With g for the gradient of z, the sums of g, of g * (x - mean), and of the terms of the
 * parameter's gradient. */
enum { SUM_GRAD, SUM_PRODUCT, SUM_PARAMETER, SUMS };

typedef struct {
    double *of[SUMS]; /* each may be NULL */
} Sums;

typedef struct {
    Plane output_grad;
    Plane grad, scaled; /* get g and g * scale, and may be the inputs' planes */
    Sums sums;          /* are added to */
} Derivative;

typedef struct {
    /* Adds the tile to moments that hold `before` elements each. Unless they are `centred`, the
     * mean is taken to be 0. */
    void (*moments)(const Extent *extent, Plane x, int64_t before, bool centred, Moments *moments);

    /* result = activation(z) */
    void (*activate)(const Extent *extent, const Affine *affine, Plane result);

    /* result = z, with the addend multiplied by the parameter, and with no activation. */
    void (*combine)(const Extent *extent, const Affine *affine, Plane result);

    void (*derive)(const Extent *extent, const Affine *affine, const Derivative *derivative);
} NormKernels;

SIMD_DECLARE(NormKernels, fal_norm_kernels);

#endif
