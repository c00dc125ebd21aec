/* How the filter engine divides an arranged problem. load.cuh defines the words. */
#ifndef FAL_CUDA_ENGINES_FILTER_TILING_H
#define FAL_CUDA_ENGINES_FILTER_TILING_H

#include "cuda/runtime/chip.h"
#include "plan/engine.h"

/* The first three are a block's threads along each axis. */
enum { FIELD_ROWS = AXES, FIELD_FLAT };

typedef struct {
    int threads[AXES], rows;
    bool flat, loads_vectors, stores_vectors;
    int chunk, lead, dilation; /* along the width */
    int tile[AXES], stage[AXES], unit[AXES];
    int64_t tiles[AXES], blocks;
} FilterTiling;

/* Fails if the config does not suit the problem. */
bool fal_filter_tiling(const Problem *problem, const Config *config, FilterTiling *tiling);

double fal_filter_seconds(const Problem *problem, const FilterTiling *tiling, const Chip *chip);

#endif
