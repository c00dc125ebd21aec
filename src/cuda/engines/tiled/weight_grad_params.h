/* The parameters of weight_grad.cu, as both the host and the device read them. */
#ifndef FAL_CUDA_ENGINES_TILED_WEIGHT_GRAD_PARAMS_H
#define FAL_CUDA_ENGINES_TILED_WEIGHT_GRAD_PARAMS_H

#include "cuda/engines/tiled/params.h"

/* How an operand lies in shared memory, and so how a warp reads it. */
enum {
    FORM_CELLS,    /* a tile of load.cuh, read by ldmatrix.trans */
    FORM_LINES,    /* a tile of lines.cuh whose octets start on 16 bytes, read by ldmatrix */
    FORM_WORDS,    /* such a tile of one line for each channel, whose words serve several taps */
    FORM_GATHERED, /* any other such tile, read element by element */
};

/* The arrays of 4 are digits of a tile's number: sample, depth, height, width. */
typedef struct {
    TileTensor a, b;
    float *partials; /* [split][tap][A's channel in the group][B's channel] */
    i64 before[3];
    unsigned tiles[4];
    unsigned step[4]; /* `splits`, which leads from one of a block's tiles to the next */
    int tile_count;
    int run_tiles; /* that the tensor cores may accumulate before their truncation matters */
    int slices, splits;
    int split_stride;
} TiledWeightGradParams;

#endif
