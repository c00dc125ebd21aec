/* The parameters of the halo engine's kernels. */
#ifndef FAL_CUDA_ENGINES_HALO_PARAMS_H
#define FAL_CUDA_ENGINES_HALO_PARAMS_H

#include "cuda/device/params.h"

enum { TRANSPOSERS = 3 }; /* the producer's warps that transpose or normalise the input */

/* The axes of the halo engine's arrays are depth, height, width. */
/* The `block_n` of a result with so few channels. All others are multiples of 32. */
enum { NARROW_N = 8 };

typedef struct {
    EpilogueParams epilogue;
    const void *weights; /* packed */
    int channels;        /* of the result */
    int size[3];         /* of the result */
    int before[3];
    int input_depth, input_height, input_width;
    int k_blocks, n_blocks; /* of BLOCK_K input and of BLOCK_N output channels */
    int tiles[3];           /* along each axis; a tile is `slab` planes deep */
    int slab;
    int work_tiles;
    PartialMoments moments;
    InputNormParams input_norm;
} HaloForwardParams;

/* A thread of pack.cu has a digit for each dimension of the weight. They count pairs of output
 * channels, vectors of input channels, and taps. */
typedef struct {
    Divisor places[5], sizes[5]; /* of the digits */
    Divisor block_n, block_k;    /* in channels, and in vectors */
    int k_blocks;
    int depth_in_n; /* the depth taps in one MMA: one, or all */
    int permute;    /* order the output channels for channels-last stores */
    int flip;       /* reverse the taps, for an input gradient */
} HaloPackLayout;

typedef struct {
    float *partials; /* [split][depth tap][width tap][A channel][height tap][B channel] */
    i64 split_stride;
    int a_blocks, b_blocks;
    int splits;
    int start[3]; /* the offset of tap 0: in B along the height, and in A along the other axes */
    int depth_dilation;
    int tiles[3];
    int tile_count;
} HaloWeightGradParams;

#endif
