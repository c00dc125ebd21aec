/* The forward pass and the input gradient as one GEMM.
 *
 * Along an axis, output u of the GEMM reads the source at u * stride + e * dilation - before, for
 * taps e, and gives the results u * phases + p. A plain forward pass has one phase. An input
 * gradient has one for each step of the layer's stride, and each uses some of the taps.
 *
 * Phases are either serial, each a GEMM with its own taps, or lie side by side in N, with
 * structural zeros for the taps that they lack. Where the result has too few channels to fill N,
 * either pass may put several times as many phases there, by taking neighbouring outputs along. */
#ifndef FAL_CUDA_ENGINES_TILED_PASS_H
#define FAL_CUDA_ENGINES_TILED_PASS_H

#include "cuda/engines/tiled/tile.h"

/* Tap t of the filter is at tap e of the tile for phase p, if
 * t * dilation = e * per_tap + p * per_phase + offset. */
typedef struct {
    int dilation, per_tap, per_phase, offset;
    int phases;   /* that are in N */
    int total;    /* of the taps of all serial phases */
    int tap_step; /* within a phase */
} TiledTapMap;

typedef struct {
    Axis axis; /* from the source to the GEMM's outputs */
    int phases;
    bool gaps; /* some phase lacks some tap */
    TiledTapMap pack;
    PhaseRanges ranges;
} PassAxis;

typedef struct {
    /* Arranged. With border accumulation it is the problem of the padded input. */
    Problem problem;
    bool backward, padded;
    int result_bytes; /* of an element */
    Role source, result;
    int64_t sizes[AXES];                  /* of the result */
    int source_channels, result_channels; /* of a group */
    /* A bundle is `merged` groups that are multiplied as one, with block-diagonal weights. Only
     * groups narrower than a cell are merged. */
    int merged, bundles;
    size_t workspace;
} TiledPass;

TiledPass fal_tiled_pass(const Problem *problem);

/* A `phases_in_n` of 0 makes the phases serial. There must be no more than MAX_PHASES. */
PassAxis fal_tiled_pass_axis(const TiledPass *pass, int index, int phases_in_n);

#endif
