/* The legal tilings of the halo engine's forward kernel, and what each costs. */
#ifndef FAL_CUDA_ENGINES_HALO_FORWARD_TILING_H
#define FAL_CUDA_ENGINES_HALO_FORWARD_TILING_H

#include "cuda/device/hopper.h"
#include "cuda/engines/halo/params.h"
#include "cuda/stages/epilogue_moments.h"
#include "cuda/stages/input_terms.h"

/* A forward pass or an input gradient with stride 1, seen as a forward pass. */
typedef struct {
    Role source;
    int element; /* bytes */
    int64_t batch, in_channels, out_channels;
    Axis axes[AXES];
    int input_order, output_order;
    int output_width; /* elements that a thread stores at once */
    bool linear;      /* there is no height, so tiles lie along the width */
    bool moments, normalises;
    fal_activation input_activation;
    double bytes;
} Forward;

Forward fal_halo_forward_of(const Problem *problem);

typedef union {
    Config config;
    struct {
        int32_t staged;     /* see cuda/stages/staging.h */
        int32_t block_n;    /* output channels of a work tile */
        int32_t block_k;    /* input channels of a stage */
        int32_t depth_in_n; /* N spans the depth taps */
        int32_t resident;   /* a block's weights stay in shared memory */
        int32_t consumers;  /* warpgroups */
        int32_t patches;    /* of 8x8 pixels, for each consumer */
        int32_t patches_w;  /* patches in the tile's width */
        int32_t moments;    /* from the epilogue */
    };
} ForwardConfig;

enum { SCRATCH_BYTES = 512 }; /* with which a warp transposes four 8x8 matrices */

/* All that follows from a config. Offsets and sizes are in bytes of shared memory. */
typedef struct {
    int n;             /* of one wgmma */
    int rows, columns; /* of a tile with its halo */
    Box box;           /* what TMA fetches for a stage, `copies` times */
    int copies, box_lead;
    int input_bytes, weight_bytes, stage_bytes;
    int stages, boxes;
    int scratch_bytes; /* of each of the consumers' warps */
    int weights_at, boxes_at, scratch_at, spare_at, barriers_at, shared_bytes;
    Registers registers;
    int moment_registers; /* of a consumer's thread */

    int64_t k_blocks, n_blocks, tiles[AXES], slab, work_tiles, grid;
    size_t packed;
} ForwardTiling;

static inline int fetched_bytes(const ForwardTiling *tiling)
{
    return tiling->copies * box_bytes(&tiling->box);
}

static inline MomentsWalk moments_walk(const ForwardConfig *config, const ForwardTiling *tiling)
{
    return (MomentsWalk){tiling->work_tiles, tiling->grid, tiling->n_blocks, config->consumers};
}

/* Whether results leave in the vectors of store.cuh, or else straight from the registers. */
static inline bool stores_vectors(const Forward *pass, const ForwardConfig *config)
{
    return pass->element == HALF_BYTES && config->block_n != NARROW_N;
}

/* False if the config does not fit the chip or the problem. */
bool fal_halo_forward_tile(const Forward *pass, const Chip *chip, const ForwardConfig *config,
                           ForwardTiling *tiling);

/* The config with the smallest tile. If that does not fit, none does. */
ForwardConfig fal_halo_smallest_forward(const Forward *pass);

double fal_halo_forward_seconds(const Forward *pass, const Chip *chip, const ForwardConfig *config,
                                const ForwardTiling *tiling);

void fal_halo_forward_propose(const Problem *problem, const Device *device, Shortlist *shortlist);

#endif
