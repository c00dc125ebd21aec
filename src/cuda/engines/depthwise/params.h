/* What the depthwise engine's host and device sides both read. The host spells out the first two
 * structures as constants of a kernel. */
#ifndef FAL_CUDA_ENGINES_DEPTHWISE_PARAMS_H
#define FAL_CUDA_ENGINES_DEPTHWISE_PARAMS_H

#include "cuda/device/params.h"

/* How one axis maps outputs to inputs. Tiles cut the target: the output or, in the input
 * gradient, the input. The source is the other one. Tap t of target position r reads the source
 * position (r * scale + t * dilation + start) / divisor, if that is whole. In the input gradient
 * the stride is the divisor, and the taps count backwards.
 *
 * A tile's window is the source positions that it reads at once. Each of them has a slot in the
 * thread's registers. */
typedef struct {
    int taps, scale, dilation, start, divisor;
    int tile, spacing;       /* a tile's positions, and their distance */
    int window_taps;         /* all, or 1 if a loop moves the window from tap to tap */
    int accumulates_borders; /* a loop moves it through the copies of r in the padding */
    int dynamic;             /* the loop over the taps evaluates the formula above at run time */
    int low, unit, slots;    /* the window holds low, low + unit and so on, past its origin */
} AxisMap;

/* What a thread holds of one row of a tensor, and how that moves. */
typedef struct {
    int channels;
    int low, unit, slots;
    int order, width; /* of its vectors */
    int step;         /* the row's stride, or 0 if it is a run-time value */
    int padding_mode;
    int underhangs; /* the origin may lie before the row */
} RowForm;

enum { ROW_SOURCE, ROW_TARGET, ROW_ADDEND, ROW_FORMS };

/* A tile's number is a mixed-radix one, with these digits, innermost first. Neighbouring tiles
 * form boxes, whose halos the L1 cache then shares. Channels are innermost or, where they lie
 * apart, next to the batch. */
enum { DIGIT_NEAR_X, DIGIT_BOX_Z, DIGIT_BOX_Y, DIGIT_X, DIGIT_Y, DIGIT_Z, DIGITS };

/* The positions along an axis that the padding repeats: `low` of them from `inset` on, and the
 * others after a gap. All zeros stand for the whole axis. */
typedef struct {
    i64 inset, low, gap;
} Border;

typedef struct {
    EpilogueParams epilogue;
    View source;
    View target;         /* in the weight gradient, which reads it */
    const void *weights; /* packed, or at tap 0 as AxisMap counts them */
    i64 source_size[3], target_size[3];
    Divisor digits[DIGITS];
    unsigned tiles; /* of all channel tiles, or in the weight gradient of one */
    unsigned prefetch_lead, prefetch_bytes;
    i64 prefetch_end;
    Border borders[3]; /* with BORDERS_ONLY */

    void *partials;
    i64 partial_strides[5], split_stride;
    Divisor splits;
    double padding_value;
    InputNormParams input_norm;
} DepthwiseParams;

/* The packed weights are [window][chunk][channel tile][16 bytes of Real]. */
typedef struct {
    Divisor c_tiles, c_tiles_per_group, chunks;
    Divisor targets, groups, sources, window_taps[3]; /* the weights of a window, innermost first */
    Divisor windows[3];
    int flipped; /* the taps count backwards */
} DepthwisePackLayout;

#endif
