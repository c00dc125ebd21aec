/* The legal tilings of the implicit engine's forward kernel. */
#ifndef FAL_CUDA_ENGINES_IMPLICIT_FORWARD_TILING_H
#define FAL_CUDA_ENGINES_IMPLICIT_FORWARD_TILING_H

#include "base/integers.h"
#include "cuda/engines/implicit/forward_pass.h"
#include "cuda/stages/epilogue_moments.h"

typedef union {
    Config config;
    struct {
        int32_t staged;
        int32_t block_n;   /* result channels of a tile */
        int32_t block_k;   /* source channels of a load */
        int32_t consumers; /* warpgroups */
        int32_t subtiles;  /* of 64 pixels, for each consumer */
        int32_t pingpong;  /* each consumer has a tile of its own */
        int32_t slide;     /* the taps along the width share a load */
        int32_t resident;  /* a block's weights stay in shared memory */
        int32_t multicast; /* MULTICAST_NONE, or the operand */
        int32_t split_k;   /* the blocks of a cluster that divide a work tile's K */
        int32_t moments;   /* from the epilogue */
    };
} ImplicitConfig;

/* All that follows from a config. Offsets and sizes are in bytes of shared memory. */
typedef struct {
    int subtiles, cluster;
    int input_rows, input_bytes, input_pitch, weight_bytes; /* of one load, and of one tap */
    int group;                                              /* the taps of a stage */
    int stages, inputs;
    int inputs_at, weights_at, barriers_at, shared_bytes;
    Registers registers;

    int64_t pitch; /* the pixels of M from one sample to the next */
    int64_t k_blocks;
    int64_t n_blocks, clusters; /* a cluster's tiles along N, and the grid */
    int64_t work_tiles;
} ImplicitTiling;

/* The channels of an N-major box of weights: the widest swizzle that divides block_n. */
static inline int weight_line(const ImplicitConfig *config)
{
    return (int)gcd64(config->block_n, 64);
}

/* In ping-pong each consumer has a walk of its own, and otherwise a part of each tile. */
static inline MomentsWalk moments_walk(const ImplicitConfig *config, const ImplicitTiling *tiling)
{
    const int64_t blocks = config->multicast == MULTICAST_WEIGHTS ? tiling->cluster : 1;
    return (MomentsWalk){tiling->work_tiles,
                         tiling->clusters * (config->pingpong ? config->consumers : 1),
                         tiling->n_blocks, blocks * (config->pingpong ? 1 : config->consumers)};
}

static inline int64_t implicit_waves(const Chip *chip, const ImplicitConfig *config,
                                     const ImplicitTiling *tiling)
{
    const int64_t at_once =
        config->split_k > 1 ? clusters_at_once(chip, config->split_k) : tiling->clusters;
    return ceil_div(tiling->work_tiles, at_once);
}

/* False if the config does not fit the chip or the problem. */
bool fal_implicit_tile(const ImplicitPass *pass, const Chip *chip, const ImplicitConfig *config,
                       ImplicitTiling *tiling);

double fal_implicit_seconds(const ImplicitPass *pass, const Chip *chip,
                            const ImplicitConfig *config, const ImplicitTiling *tiling);

void fal_implicit_forward_propose(const Problem *problem, const Device *device,
                                  Shortlist *shortlist);

#endif
