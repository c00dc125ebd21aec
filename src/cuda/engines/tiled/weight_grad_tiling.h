/* What follows from a config of the tiled engine's weight gradient, and what that costs. The terms
 * are those of weight_grad.cu. A is the input of the problems here, which have been
 * arranged and, if the config says so, swapped. */
#ifndef FAL_CUDA_ENGINES_TILED_WEIGHT_GRAD_TILING_H
#define FAL_CUDA_ENGINES_TILED_WEIGHT_GRAD_TILING_H

#include "cuda/engines/tiled/lines.h"
#include "cuda/engines/tiled/weight_grad_params.h"
#include "cuda/runtime/gpu.h"

typedef union {
    Config config;
    struct {
        int32_t staged;  /* see staging.h */
        int32_t swap;    /* the taps shift the output's gradient, and not the input */
        int32_t bundles; /* of a slice */
        int32_t
            channels_m;  /* A's channels of a bundle in a slice: part of a group, or whole ones */
        int32_t block_n; /* B's, likewise */
        int32_t taps;    /* of a slice: those of the width, then the height and the depth */
        int32_t height_in_warp; /* a warp owns all of the slice's taps along the height */
        int32_t warps_m, warps_n, warps_k;
        int32_t extents[AXES]; /* of a tile, in outputs */
    };
} SliceConfig;

typedef struct {
    int form;     /* such as FORM_CELLS */
    int vector;   /* elements of an asynchronous copy, or 1 if they pass through registers */
    Lines lines;  /* unless the form is FORM_CELLS */
    double words; /* in FORM_WORDS, that are read for each tap of two outputs */
    Tile tile;
    int bytes;
    TileCost cost;
} SliceOperand;

/* What does not depend on the tile's extents. */
typedef struct {
    int merged; /* groups of a bundle */
    int taps[AXES];
    int warp_taps_h;              /* a warp's taps along the height */
    int fragments_m, fragments_n; /* of a warp */
    int warps;
    int64_t count; /* of slices */
} Slicing;

typedef struct {
    Slicing slicing;
    SliceOperand a, b;
    int halved;      /* the axis along which an MMA's two octets lie apart */
    int rows;        /* of a strip */
    int warp_strips; /* strips of a warp in a tile */
    int stages, resident, shared_bytes;
    int64_t tiles[AXES], tile_count;
    int64_t run_tiles;
} SliceTiling;

/* The problem in which the input and the output's gradient have changed places. Its taps come in
 * the opposite order. It needs one group, stride 1, and zeros for padding. */
Problem fal_tiled_swap(const Problem *problem);

void fal_tiled_slice_taps(const Problem *problem, int taps, int along[AXES]);

/* Fills in the slicing, and the operands' forms and vectors. */
void fal_tiled_slice(const Problem *problem, const SliceConfig *config, SliceTiling *tiling);

/* How far apart a tile's outputs lie in their tensor. */
int64_t fal_tiled_slice_lattice(const Problem *problem, const SliceTiling *tiling, int axis);

/* Fills in the rest. False if the config does not fit the chip. */
bool fal_tiled_slice_tile(const Problem *problem, const Chip *chip, const SliceConfig *config,
                          SliceTiling *tiling);

/* Seconds with a typical tile, for comparing slicings. */
double fal_tiled_slicing_cost(const Problem *problem, const Chip *chip, const SliceConfig *config,
                              const SliceTiling *tiling);

/* With the best number of splits that fit in `limit` bytes. */
Candidate fal_tiled_slice_cost(const Problem *problem, const Chip *chip, const SliceConfig *config,
                               const SliceTiling *tiling, size_t limit);

void fal_tiled_weight_grad_propose(const Problem *problem, const Device *device,
                                   Shortlist *shortlist);

#endif
