/* The tilings of the banded engine's kernels, and what each costs. */
#ifndef FAL_CUDA_ENGINES_BANDED_TILING_H
#define FAL_CUDA_ENGINES_BANDED_TILING_H

#include "cuda/device/params.h"
#include "cuda/runtime/gpu.h"

enum { SECTOR = SECTOR_BYTES / 2 /* elements */ };

/* How the kernels move a tensor. */
typedef struct {
    Role role;
    int order;          /* ORDER_FIRST or ORDER_LAST: what neighbouring threads follow */
    int vector;         /* the most elements that one access may take */
    int spacing;        /* elements, up to a sector, that divide the starts of its rows or pixels */
    int64_t strides[2]; /* the longest along the height and width, the addend's included */
} Access;

/* A problem as the kernels see it. An input gradient has become a forward pass, and where there is
 * no depth, the samples have taken its place. */
typedef struct {
    bool weight_grad, has_addend;
    bool samples_as_depth;
    bool flat; /* a plane is one row */
    int64_t batch, channels;
    Axis axes[AXES];
    Access input, output;
} BandedPass;

/* The same problem, with its height and width swapped if that takes far fewer MMAs. */
Problem fal_banded_arrange(const Problem *problem);

BandedPass fal_banded_pass(const Problem *problem);

typedef union {
    Config config;
    struct {
        int32_t channels, warps; /* of a block */
        int32_t strips_w;        /* strips in the tile's width */
        int32_t strip_h;         /* the rows of a strip */
        int32_t height_parts;    /* that a weight gradient's height taps are cut into */
    };
} BandedConfig;

/* One plane of a tile in shared memory: see Plane in tiles.cuh. */
typedef struct {
    int vector, height, width, pitch;
    int conflicts; /* the bank conflict degree of an ldmatrix */
    int accesses;  /* to global memory, by each thread */
    int bytes;
} Plane;

/* All that follows from a config. */
typedef struct {
    int warps_per_channel, channels_per_warp; /* one of them is 1 */
    int taps[AXES];                           /* that a block takes */
    int lead; /* the columns by which the input starts early, to align its vectors */
    int span; /* the input columns that a strip's MMAs take: 16 each, or 8 in a forward one */
    Plane input, output;
    int shared_bytes;
    int resident; /* blocks on a multiprocessor */

    /* See BandedParams. */
    int64_t channel_blocks, tiles[AXES], tile_depth, work_tiles, workers;
    size_t workspace;
    double seconds;
} BandedTiling;

/* False if the config does not fit the chip or the problem. */
bool fal_banded_tile(const BandedPass *pass, const Chip *chip, const BandedConfig *config,
                     BandedTiling *tiling);

/* Chooses a tiling's `tile_depth` and `workers`, and estimates its time. False if none will do. */
bool fal_banded_schedule(const BandedPass *pass, const Chip *chip, const BandedConfig *config,
                         BandedTiling *tiling);

/* Adds the configs that fit to the shortlist, if there is one, and says whether any does. */
bool fal_banded_search(const BandedPass *pass, const Chip *chip, Shortlist *shortlist);

#endif
