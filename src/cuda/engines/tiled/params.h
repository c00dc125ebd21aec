/* The tiled engine's kernel parameters, as both the host's C and the device's C++ read them. */
#ifndef FAL_CUDA_ENGINES_TILED_PARAMS_H
#define FAL_CUDA_ENGINES_TILED_PARAMS_H

#include "cuda/device/params.h"

/* A cell is 8 channels of one pixel, which is one row of ldmatrix. */
enum { CELL = 8, CELL_BYTES = 16 };

enum {
    LOAD_CELLS,    /* channels are dense: asynchronous copies of a vector of channels */
    LOAD_ROWS,     /* rows are dense: a vector of pixels of 8 channels, transposed in registers */
    LOAD_ELEMENTS, /* any strides */
    LOAD_UNFOLDED, /* few channels: im2col, so a slot holds all taps along the width */
};

/* As (batch, channel, depth, height, width). */
typedef struct {
    const void *data;
    i64 sizes[5];
    i64 pitches[5]; /* bytes */
} TileTensor;

/* The taps of the tile that each serial phase along an axis uses. */
typedef struct {
    unsigned short first[MAX_PHASES], count[MAX_PHASES];
} PhaseRanges;

typedef struct {
    EpilogueParams epilogue; /* first, for fal_launch_with_borders */
    TileTensor source;
    const void *weights; /* packed */
    i64 set_bytes;       /* of the weights that one warp reads for an N tile */
    i64 sizes[3];        /* of the result */
    i64 before[3];
    Divisor n_blocks, bundle_blocks, tiles[3]; /* the digits of a block's index */
    int channels;                              /* of the result */
    int source_channels, result_channels;      /* of a bundle */
    int k_tiles;
    PhaseRanges ranges[3];
    PartialMoments moments;
    InputNormParams input_norm;
} TiledForwardParams;

typedef struct {
    Divisor result_channels, source_channels; /* of a group */
    Divisor bundle_sets, k_tiles;
    int offsets[3]; /* of the TiledTapMaps */
    PhaseRanges ranges[3];
} TiledPackLayout;

#endif
