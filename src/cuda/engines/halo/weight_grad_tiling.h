/* The tilings of weight_grad.cu, and what each costs. */
#ifndef FAL_CUDA_ENGINES_HALO_WEIGHT_GRAD_TILING_H
#define FAL_CUDA_ENGINES_HALO_WEIGHT_GRAD_TILING_H

#include "cuda/device/hopper.h"

typedef union {
    Config config;
    struct {
        int32_t staged;           /* see cuda/stages/staging.h */
        int32_t a_block, b_block; /* channels of a work tile */
        int32_t planes;           /* depth taps of a work tile: one, or all */
        int32_t rows, columns;    /* of the pixels in a stage */
    };
} WeightGradConfig;

/* One of the two tensors that are multiplied. */
typedef struct {
    Box box;
    int64_t blocks; /* of channels */
} Operand;

/* All that follows from a config. */
typedef struct {
    Operand a, b; /* the input, and the output's gradient */
    int64_t start[AXES];
    int a_lead;
    int runs; /* the boxes of each operand that make up the rows of a tile */
    int n, slices, consumers, batch;
    Registers registers;
    int a_plane_bytes, stage_bytes, stages, shared_bytes;

    int64_t tiles[AXES], tile_count, work_tiles;
    int64_t split_size; /* the floats of one split's partials */
} WeightGradTiling;

/* False if the config does not fit the chip or the problem. */
bool fal_halo_weight_grad_tile(const Problem *problem, const Chip *chip,
                               const WeightGradConfig *config, WeightGradTiling *tiling);

/* The config with the smallest tile. If that does not fit, none does. */
extern const WeightGradConfig fal_halo_smallest_weight_grad;

double fal_halo_weight_grad_seconds(const Problem *problem, const Chip *chip,
                                    const WeightGradConfig *config, const WeightGradTiling *tiling,
                                    int64_t splits);

void fal_halo_weight_grad_propose(const Problem *problem, const Device *device,
                                  Shortlist *shortlist);

#endif
