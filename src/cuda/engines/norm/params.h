/* The parameters that all kernels of the engine share. README.md has the words. */
#ifndef FAL_CUDA_ENGINES_NORM_PARAMS_H
#define FAL_CUDA_ENGINES_NORM_PARAMS_H

#include "cuda/stages/moments_params.h"

enum { NORM_THREADS = 256, MAX_DIGITS = 4 };

/* The most that a channel's thread shows the others of its block. */
enum { TABLE_REALS = 5 };

/* How a tile's parts get each other's sums. With none, the sweeps are launches of their own. */
enum { EXCHANGE_NONE, EXCHANGE_CLUSTER, EXCHANGE_GLOBAL };

/* Y is the output, or in the backward pass its gradient. */
enum { TENSOR_X, TENSOR_Y, TENSOR_ADDEND, TENSOR_DX, TENSOR_DADDEND, NORM_TENSORS };

/* Strides are in elements. */
typedef struct {
    void *data;
    i64 sample, channel;
    i64 digits[MAX_DIGITS]; /* the first is from pixel to pixel, not from item to item */
    i64 span;               /* the elements from `data` to the end of the last */
} NormTensor;

typedef struct {
    ChannelVector weight, bias, activation_weight;
} Parameters;

typedef struct {
    NormTensor tensors[NORM_TENSORS];
    Parameters parameters, grads;
    Statistics statistics;
    PartialPlanes partials;
    void *set_sums;  /* of the backward pass: a pair for each set */
    void *mailboxes; /* of a global exchange, one for each tile */
    double epsilon, inverse_epsilon, negative_slope;

    /* In a flattened tensor, each of a channel's `repeats` pixels counts as a channel here. */
    i64 samples, channels, group;
    Divisor repeats;
    i64 pixels;            /* of a sample */
    i64 sizes[MAX_DIGITS]; /* in pixels */
    unsigned zero;         /* that the compiler cannot know; see cache_policy.cuh */
    int frozen;
    int moments_are_sets; /* the caller has given moments, and they need no merge */
    int shared_activation_weight;
} NormParams;

/* How a kernel's blocks and threads divide the items. */
typedef struct {
    Divisor digits[MAX_DIGITS]; /* in items */
    unsigned items, batches;    /* of a sample */
    Divisor parts, channel_blocks;
    Divisor columns, lanes;
    Divisor lanes_in_warp; /* that are neighbours there */
    Divisor group;
    Divisor mergers; /* the threads that merge a channel's sums: a power of two, within a warp */
    Divisor cluster_samples; /* 1, or all where a cluster also adds the parameters' gradients */
    unsigned first_wave;     /* the blocks that the GPU holds at once */
    unsigned stagger_nanoseconds; /* between the starts of their tiles */

    /* Of a global exchange. */
    Divisor branch_parts; /* whose sums are merged first, or 1 */
    int branches;
    int mailbox_counters, mailbox_bytes;
} NormTiling;

/* The blocks of grad_sums.cu, in the order of their jobs. */
typedef struct {
    int set_blocks, set_width;
    int channel_blocks, channel_width;
} GradSumJobs;

#endif
