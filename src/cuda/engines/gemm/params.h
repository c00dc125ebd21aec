/* The parameters of the gemm engine's kernels. */
#ifndef FAL_CUDA_ENGINES_GEMM_PARAMS_H
#define FAL_CUDA_ENGINES_GEMM_PARAMS_H

#include "cuda/device/params.h"
#include "shared/gemm/indexing.h"

/* A block of threads takes `lanes` inner numbers, or runs of them, by `rows` outer numbers. */
typedef struct {
    unsigned lanes, rows;
    unsigned inner_tiles;
} MoveTiling;

enum { MOVE_THREADS = 256, GATHER_RUN = 4, VECTOR_BYTES = 16 };

typedef struct {
    Move move;
    MoveTiling tiling;
    const void *tensor;
    void *matrix;
    unsigned runs;  /* of a row, its padding included */
    int unit_bytes; /* that an inner number counts: an element, or a vector of both */
} GemmGatherParams;

typedef struct {
    Move move;
    MoveTiling tiling;
    EpilogueParams epilogue;
    const void *matrix;
    int run; /* the 16-bit results that an inner number counts, or 0 for any epilogue of one */
} GemmEpilogueParams;

#endif
