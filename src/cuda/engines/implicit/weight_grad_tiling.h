/* The tilings of weight_grad.cu, and what each costs. */
#ifndef FAL_CUDA_ENGINES_IMPLICIT_WEIGHT_GRAD_TILING_H
#define FAL_CUDA_ENGINES_IMPLICIT_WEIGHT_GRAD_TILING_H

#include "cuda/device/hopper.h"
#include "cuda/engines/implicit/weight_grad_params.h"

enum {
    GROUP = 4, /* channels that a thread writes at once, where it can */
    NO_FETCH = -1,
    LINE_FLOATS = LINE_BYTES / 4,
};

typedef union {
    Config config;
    struct {
        int32_t staged; /* see staging.h */
        int32_t a_box;  /* input channels of a TMA box */
        int32_t consumers, subtiles, block_n;
        int32_t block_k;       /* pixels of a stage */
        int32_t multicast;     /* blocks of a cluster that share loads */
        int32_t split_k;       /* or that add up their splits */
        int32_t split_k_waves; /* that the splits fill; 0 needs no workspace */
    };
} GradConfig;

/* How the two tensors are read, which no config changes. */
typedef struct {
    int a_fetch, b_fetch; /* or NO_FETCH */
    int64_t runs, run_pixels;
} GradSources;

/* All that follows from a config. */
typedef struct {
    int block_m, n, b_box, b_boxes;
    Registers registers;
    bool a_in_registers;
    int stages, barriers_at, shared_bytes;
    int64_t a_boxes; /* of all tiles */
    int64_t m_tiles, n_tiles;
    int64_t run_steps, steps;
} GradTiling;

GradSources fal_implicit_grad_sources(const Problem *problem);

/* The tensor map of an operand that is loaded in tiled mode. */
Tiles fal_implicit_grad_run(const Problem *problem, const GradSources *sources, Role role,
                            int channels, int pixels);

/* False if the config does not fit the chip. */
bool fal_implicit_grad_tile(const Problem *problem, const Chip *chip, const GradSources *sources,
                            const GradConfig *config, GradTiling *tiling);

/* The floats of one split's partials: [output channel][tap][input channel, in whole groups]. */
int64_t fal_implicit_grad_split_size(const Problem *problem);

/* Whether channels are farther apart in the result than taps are. */
bool fal_implicit_grad_taps_inner(const Problem *problem);

double fal_implicit_grad_seconds(const Problem *problem, const Chip *chip,
                                 const GradSources *sources, const GradConfig *config,
                                 const GradTiling *tiling, int64_t splits);

void fal_implicit_grad_propose(const Problem *problem, const Device *device, Shortlist *shortlist);

#endif
