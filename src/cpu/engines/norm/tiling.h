/* How the norm engine divides a problem.
 *
 * A tensor is seen as channels by positions, where the positions number the pixels of all samples.
 * A set is the elements that share a mean and a variance. An item, which is what a thread takes at
 * once, has some samples, a block of channels, and a part of the positions:
 *
 *     samples   those of a group norm, whose sets differ. Other norms count the batch as one sample
 *     block     whole groups that fit the cache; all channels if the sets are pixels
 *     part      all positions, unless the sets are pixels, there are none, or the config splits
 * them
 */
#ifndef FAL_CPU_ENGINES_NORM_TILING_H
#define FAL_CPU_ENGINES_NORM_TILING_H

#include "cpu/engines/norm/kernels.h"
#include "cpu/runtime/spread.h"

enum { SPLIT, PARTIAL_GRADS }; /* the fields of a config */

enum { POSITION_AXES = 1 + AXES, INNER = POSITION_AXES - 1 };

typedef enum {
    SETS_GIVEN,    /* there are none, or they are frozen */
    SETS_CHANNELS, /* each has one or more channels */
    SETS_PIXELS,
} SetKind;

/* Where the second step of the backward pass finds the gradient through the activation. */
typedef enum {
    GRAD_FINAL,    /* there is no second step */
    GRAD_REREAD,   /* it is the addend's gradient, or else the output's */
    GRAD_KEPT,     /* the first step has left it in the input's gradient */
    GRAD_REPEATED, /* that has too few bits, so it is worked out again */
} GradSource;

typedef struct {
    int64_t strides[POSITION_AXES];
    bool transposed; /* the tensor is denser across a tile's rows than along them */
    bool staged;     /* its tiles pass through a buffer */
} View;

typedef struct {
    int64_t sizes[POSITION_AXES]; /* the batch and the spatial axes, merged where they nest */
    View views[ROLES];
    bool channel_lanes; /* a tile's lanes are channels and its rows pixels, and not the reverse */
    bool interleaved;   /* the lanes are channels, or some tensor has those innermost */
    bool transposes, buffered; /* some tensor is transposed; some tiles are in buffers */
    int keys;                  /* that a Reals holds */

    SetKind kind;
    GradSource grad_source;
    bool whole_pixels; /* one kernel takes both steps of the backward pass; see pixels.simd.c */
    int64_t samples, positions; /* the second are those of a sample */
    int64_t channels, set_channels;
    int64_t pixel_sets;     /* that are worked on together */
    bool prefetches_output; /* while it measures a region, whose x it has then prefetched */
    int64_t next_region;    /* bytes ahead in x, if the forward pass prefetches that, or 0 */

    int64_t sample_ranges, blocks, block_channels, parts;
    bool split;         /* several parts share a set, and their sums meet in the workspace */
    bool partial_grads; /* the items leave partial gradients of the parameters there */
    size_t split_bytes, grad_bytes;

    Work work;       /* of one round over the items; a split config takes two */
    Work merge_work; /* between those */
    Work grad_work;  /* for the parameters' gradients, with an item for each `keys` channels */
} Tiling;

/* Fills the candidate's time and workspace too. False if its config is of no use. */
bool fal_norm_tiling(const Problem *problem, const Device *device, Candidate *candidate,
                     Tiling *tiling);

static inline bool has_role(const Problem *problem, Role role)
{
    return problem->layouts[role].type != 0;
}

static inline bool has_parameter_grads(const Problem *problem)
{
    return has_role(problem, SCALE_GRAD) || has_role(problem, BIAS_GRAD) ||
           has_role(problem, ACTIVATION_WEIGHT_GRAD);
}

static inline int64_t set_count(const Tiling *tiling)
{
    return tiling->channels / tiling->set_channels;
}

#endif
