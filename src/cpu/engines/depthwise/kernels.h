/* The depthwise engine's vector code: microkernels multiply, and moves connect tiles with
 * tensors. Steps and offsets count elements of the real type, or of the tensor's. */
#ifndef FAL_CPU_ENGINES_DEPTHWISE_KERNELS_H
#define FAL_CPU_ENGINES_DEPTHWISE_KERNELS_H

#include "cpu/runtime/isa.h"
#include "cpu/runtime/prefetch.h"
#include "problem/problem.h"

enum {
    /* A microtile is the pixels whose accumulators are in registers together. Eight keep two FMA
     * units busy. With 7 weights and a value they fill the 16 registers of AVX2. */
    MIN_MICROTILE = 8,
    MAX_GROUP_TAPS = 7,
    /* With only eight, any delay idles a unit. So with 16 registers, a long filter of scalars comes
     * in smaller groups, beside more pixels. */
    MEDIUM_MICROTILE = 10,
    MEDIUM_GROUP_TAPS = 4,
    /* A filter that is this narrow spends more on starting a microtile than on its FMAs, and leaves
     * registers for more pixels. */
    NARROW_FILTER_TAPS = 3,
    NARROW_FILTER_MICROTILE = 12,
    /* With 32 registers, a long filter comes in larger groups: its loads mostly straddle cache
     * lines, and fewer of them then keep up with the FMAs. */
    LONG_GROUP_TAPS = 13,
    /* The tap groups of one serial sum, which float32 adds well within the contract's error. The
     * forward kernels add longer lists in such blocks. */
    BLOCK_GROUPS = 1024,
};

/* Pixels of `lanes` reals, in blocks of one vector. Block b of pixel i is at
 * data[i * step + b * block]. */
typedef struct {
    void *data;
    int64_t step, block;
    int64_t count, lanes;
} Tile;

/* Taps that read consecutive pixels of the source, so that one load serves them all. Tap j of pixel
 * i reads the group's pixel i + j. */
typedef struct {
    int32_t source, weight; /* where the first tap finds them, for pixel 0 of block 0 */
    int16_t taps;
    int16_t first, end; /* its other pixels count as zeros, and are not read */
} TapGroup;

/* The arguments of a microkernel, which multiplies each pixel of `target` with the pixels of
 * `source` that the tap groups name. Only the target has a size. The source has whole vectors, and
 * so have the weights, unless they are scalars. With columns in the lanes, it ignores the groups'
 * `first` and `end`, and may read the source up to the next multiple of MIN_MICROTILE pixels. */
typedef struct {
    Tile target, source, weights;
    const TapGroup *tap_groups;
    int group_count;
    int microtile;      /* the most pixels that the forward pass takes at once, but for `medium` */
    bool narrow_target; /* it has bfloat16 in place of reals; only where narrow kernels exist */
    bool medium;        /* the groups are small enough for medium microtiles */
    bool skips_zero_taps;
    bool scaled; /* whether to apply alpha, the bias and any scale */
    double alpha;
    int64_t bias, scale; /* their places in weights.data; a scale's is 0 if there is none */
    Prefetch *prefetch;  /* in the source and in the target */
} KernelCall;

typedef void Microkernel(const KernelCall *call);

typedef struct {
    /* The first writes the target, and the second adds target times source to `weights`. */
    Microkernel *forward, *weight_grad;

    /* The same with columns in the lanes. In the first, each weight is a scalar for all lanes. */
    Microkernel *forward_columns, *weight_grad_columns;

    /* The same for channels of bfloat16. Most instruction sets have NULL. The first takes blocks in
     * pairs, whose weights, bias and scale must have been dealt. */
    Microkernel *forward_narrow, *weight_grad_narrow;

    bool masks_loads; /* so that the source need not have whole vectors */
} DepthwiseKernels;

SIMD_DECLARE(DepthwiseKernels, fal_depthwise_kernels);

/* A tile's counterpart in a tensor. Lane l of pixel i is at
 * data[offset + i * step + (lane_offsets ? lane_offsets[l] : l * lane_step)]. */
typedef struct {
    void *data;
    fal_type type;
    int64_t offset, step, lane_step;
    const int64_t *lane_offsets; /* only for loads */
} Pixels;

typedef struct {
    /* These two write whole vectors. */
    void (*load)(const Tile *tile, const Pixels *pixels);
    void (*fill)(const Tile *tile, double value);

    void (*store)(const Tile *tile, const Pixels *pixels);

    /* The epilogue after the bias. `addend` is laid out like the tile, or NULL. A block's
     * activation weights are its one pixel of `weights`, which may be NULL if there are none. */
    void (*epilogue)(const Tile *tile, const void *addend, fal_activation activation,
                     const Tile *weights, const Operands *operands);

    /* Of each pair of blocks, the first gets the even lanes of both, and the second the odd ones.
     */
    void (*deal)(const Tile *tile);

    /* For the first `lanes` lanes of `count` vectors: totals += acc. All of `acc` becomes 0. */
    void (*flush)(void *acc, double *totals, int64_t count, int lanes);

    /* Rounds factor * totals, for `count` vectors. */
    void (*scale)(void *reals, const double *totals, int64_t count, double factor);
} DepthwiseMoves;

SIMD_DECLARE(DepthwiseMoves, fal_depthwise_moves);

#endif
