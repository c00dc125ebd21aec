/* The parameters of the implicit engine's forward pass, which also serves the input gradient. */
#ifndef FAL_CUDA_ENGINES_IMPLICIT_FORWARD_PARAMS_H
#define FAL_CUDA_ENGINES_IMPLICIT_FORWARD_PARAMS_H

#include "cuda/device/params.h"

enum {
    MAX_STRIDE = 16,            /* and so the phases along an axis */
    PACKED_LINE = 32,           /* packed weights have a multiple of this many input channels */
    CONSUMER_SCRATCH = 64 * 144 /* bytes: 64 lines of 128, padded against bank conflicts */
};

/* The operand that TMA multicasts to a cluster of two blocks. */
enum { MULTICAST_NONE, MULTICAST_WEIGHTS, MULTICAST_INPUT };

/* Some taps of an axis: the first, its distance from the corner of a window, and their number. */
typedef struct {
    int tap, offset, count;
} TapRun;

/* Pixel u reads the source from u * stride - before on, and gives the results u * phases + phase.
 * `tile_phases` of the phases are separate work tiles, each with its own run of taps. */
typedef struct {
    Divisor pixels, tile_phases;
    int source, result; /* sizes */
    int stride, before, phases;
    int taps; /* of the layer */
    int tap_step, offset_step;
    TapRun runs[MAX_STRIDE];
} ImplicitAxis;

typedef struct {
    EpilogueParams epilogue;
    ImplicitAxis axes[3];
    Divisor pitch;       /* pixels of a sample */
    int pixels;          /* of the batch: M */
    int channels;        /* of the result */
    int k_blocks;        /* of source channels */
    Divisor n_blocks;    /* or pairs of them, where the input is multicast */
    Divisor tile_phases; /* of all axes */
    Divisor wave;        /* the (M tile, phase) pairs that the grid works on at once */
    int skew;            /* by which each wave rotates the phases */
    int work_tiles;
    PartialMoments moments;
} ImplicitForwardParams;

typedef struct {
    Divisor taps[3], quads; /* a quad is four vectors of 16 bytes */
    Divisor neighbours;     /* outer channels that a warp takes together */
} ImplicitPackLayout;

#endif
