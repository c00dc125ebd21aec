/* How forward.cu divides its work and its shared memory, and what that costs. */
#ifndef FAL_CUDA_ENGINES_TILED_FORWARD_TILING_H
#define FAL_CUDA_ENGINES_TILED_FORWARD_TILING_H

#include "cuda/engines/tiled/pass.h"
#include "cuda/runtime/gpu.h"
#include "cuda/stages/epilogue_moments.h"
#include "cuda/stages/input_terms.h"

enum { WARP_STRIPS = 16, MMA_N = 8, SECTOR_ELEMENTS = 16 };

typedef union {
    Config config;
    struct {
        int32_t outputs[AXES]; /* of a tile */
        int32_t mmas_m;        /* a warp's fragments along M, and so the pixels of a strip */
        int32_t mmas_n;        /* a warp's fragments along N, in each of its bundles */
        int32_t bundles;       /* of a warp; 0 if all the block's warps share one */
        int32_t warps_n;       /* warps that have the same pixels and different channels */
        int32_t n_tiles;       /* that a block computes in turn from the same pixels */
        int32_t k_cells;       /* cells of a bundle in a K tile; 0 is im2col along the width */
        int32_t phases_in_n;   /* a decimal digit for each axis; 0 if phases are serial */
        int32_t spread;        /* a tile's outputs lie a dilation apart along the width too */
        int32_t moments;       /* from the epilogue */
    };
} TiledConfig;

/* The results that a block stages at a time, as (channel, depth, height, width). */
typedef struct {
    int sizes[1 + AXES], pitches[1 + AXES];
    int bundle_channels;
    bool channels_inner;
    bool flat;         /* channels and width are one dense dimension */
    bool matrices;     /* it is filled by stmatrix */
    bool addend_alike; /* the addend is read by vectors too */
    int vector, repeats, repeated;
    int element_bytes;
    int64_t bytes;
} ResultBox;

typedef struct {
    Tile tile;
    ResultBox box;
    int warps_m, threads;
    bool height_inside, normalises;
    bool trims;         /* a tile skips the depth taps at which it reads only padding */
    double depth_share; /* of those taps, that the average tile takes */
    int ahead;          /* steps by which the weights are read early */
    int k_tiles, n_blocks, bundle_blocks;
    int serial_phases, taps; /* the latter of all phases */
    int64_t tiles[AXES], work_tiles;
    int box_at, shared_bytes;
    int resident; /* blocks on a multiprocessor */
    int64_t step_bytes, set_bytes;
    int64_t packed_words;
    size_t packed; /* bytes, with room for reading ahead */
} TiledTiling;

/* One digit of a config's `phases_in_n`. */
static inline int phases_along(int phases_in_n, int axis)
{
    return phases_in_n / (axis == DEPTH ? 100 : axis == HEIGHT ? 10 : 1) % 10;
}

/* Each block has one work tile. */
static inline MomentsWalk moments_walk(const TiledTiling *tiling)
{
    return (MomentsWalk){tiling->work_tiles, tiling->work_tiles,
                         (int64_t)tiling->n_blocks * tiling->bundle_blocks, 1};
}

/* False if the config does not fit the chip. `axes` are the pass's, for its `phases_in_n`. */
bool fal_tiled_forward_tile(const TiledPass *pass, const PassAxis axes[AXES], const Chip *chip,
                            const TiledConfig *config, TiledTiling *tiling);

double fal_tiled_forward_seconds(const TiledPass *pass, const Chip *chip, const TiledConfig *config,
                                 const TiledTiling *tiling);

void fal_tiled_forward_propose(const Problem *problem, const Device *device, Shortlist *shortlist);

#endif
