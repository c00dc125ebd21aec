/* The parameters of merge_moments.cu, and of whatever else writes a norm's statistics. */
#ifndef FAL_CUDA_STAGES_MOMENTS_PARAMS_H
#define FAL_CUDA_STAGES_MOMENTS_PARAMS_H

#include "cuda/device/params.h"

enum { MERGE_THREADS = 256 };

/* A tensor with one value for each channel. */
typedef struct {
    void *data; /* NULL if it is absent */
    i64 stride;
    int type;
} ChannelVector;

/* A set is what has one mean and variance: a group of channels, of one sample or of all. */
typedef struct {
    void *data; /* all means, and then all biased variances; may be NULL */
    i64 sets;
    ChannelVector running_mean, running_variance;
    i64 *batch_count; /* may be NULL */
    double momentum;
} Statistics;

/* Planes of partial results, each [sample][part][channel]. */
typedef struct {
    void *data;
    i64 samples, parts, channels;
} PartialPlanes;

typedef struct {
    PartialPlanes partials; /* counts, means and sums of squared deviations */
    i64 given_count;        /* unless 0, each part's count; the planes are means and variances */
    i64 group;              /* the channels of a set */
    int width;              /* the sets of a block */
    Statistics statistics;
} MergeParams;

#endif
