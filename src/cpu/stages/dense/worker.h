/* One thread's view of a run, and the steps of a work tile that the passes share. */
#ifndef FAL_CPU_STAGES_DENSE_WORKER_H
#define FAL_CPU_STAGES_DENSE_WORKER_H

#include "cpu/stages/dense/microkernel.h"
#include "cpu/stages/dense/move.h"

typedef struct {
    const Tiling *tiling;
    const Operands *operands;
    char *scratch;      /* this thread's */
    const char *packed; /* the filter's blocks, if they are prepacked */
    bool stores;        /* its sums are the result, and no part of another worker's */
} Worker;

static inline char *reals_at(const Worker *worker, const char *memory, int64_t offset)
{
    return (char *)memory + offset * worker->tiling->machine.real_bytes;
}

static inline char *tile_memory(const Worker *worker, const Tile *tile)
{
    return reals_at(worker, worker->scratch, tile->at);
}

static inline double load_real(const Worker *worker, const char *from)
{
    const bool wide = worker->tiling->machine.real_bytes == sizeof(double);
    return wide ? *(const double *)from : *(const float *)from;
}

static inline void store_real(const Worker *worker, char *to, double value)
{
    if (worker->tiling->machine.real_bytes == sizeof(double))
        *(double *)to = value;
    else
        *(float *)to = (float)value;
}

static inline const Microkernels *microkernels(const Worker *worker)
{
    return SIMD_PICK(fal_microkernels, worker->tiling->machine.isa, worker->tiling->machine.type);
}

/* Steps through all indices below `counts`, the last one fastest. False after the last. */
static inline bool next_index(int64_t *index, const int64_t *counts, int dims)
{
    for (int dim = dims - 1; dim >= 0; dim--) {
        if (++index[dim] < counts[dim])
            return true;
        index[dim] = 0;
    }
    return false;
}

static inline int64_t index_offset(const int64_t *index, const int64_t *strides, int dims)
{
    int64_t offset = 0;
    for (int dim = 0; dim < dims; dim++)
        offset += index[dim] * strides[dim];
    return offset;
}

/* The target index of the block's first position and phase. */
static inline int64_t first_target(const Tiling *tiling, const Block *block, int a)
{
    return block->first[POSITIONS + a] * tiling->shape->axes[a].spacing + block->first[PHASES + a] -
           phase_lead(tiling, a);
}

/* Where one of its taps lands, times the spacing. */
static inline int64_t landing(const Tiling *tiling, const Block *block, int a, int64_t tap)
{
    const ShapeAxis *axis = &tiling->shape->axes[a];
    return first_target(tiling, block, a) * axis->stride + tap * axis->dilation - axis->before;
}

/* Applies trims_positions. Returns where the first position that is left lies in the target's
 * tile, or -1 if there is none. */
static inline int64_t trim_positions(const Tiling *tiling, Block *block)
{
    int64_t offset = 0;
    for (int a = 0; a < GRID; a++) {
        if (!trims_positions(tiling, a))
            continue;
        const int64_t lands = landing(tiling, block, a, block->first[TAPS + a]);
        const int64_t first = max64(-lands, 0);
        const int64_t end =
            min64(block->count[POSITIONS + a], tiling->shape->axes[a].source - lands);
        if (first >= end)
            return -1;
        block->first[POSITIONS + a] += first;
        block->count[POSITIONS + a] = end - first;
        offset += first * tiling->tiles[TARGET].strides[a];
    }
    return offset;
}

/* A box of Winograd's points, and how many of the filter's subfilters or taps they have. */
typedef struct {
    int64_t first[GRID], count[GRID], subfilters[GRID];
} Points;

/* points.c. The first gives the r of the F(m, r) that a block gets: for one of its phases, or with
 * NULL for its longest subfilter. The second finds the boxes by their number, and is false after
 * the last. The third runs a GEMM along targets at each point; `gemm` is that of point 0. */
int fal_piece_taps(const Tiling *tiling, const Block *block, int a, const int64_t phase[GRID]);
bool fal_find_points(const Tiling *tiling, const Block *block, const int64_t phase[GRID],
                     int number, Points *points);
void fal_multiply_points(const Worker *worker, const Block *block, const Points *points, Gemm gemm);

/* pack.c: these pack the operands' tiles, or store the result's. The first two return the tiles,
 * or the place in a tensor that is already laid out like them. */
const char *fal_load_source(const Worker *worker, const Block *block);
const char *fal_load_target(const Worker *worker, const Block *block);
void fal_store_target(const Worker *worker, const Block *block); /* from the plain tile */
void fal_move_filter(const Worker *worker, const Block *block, char *tiles);
void fal_move_stage(const Worker *worker, const Block *block, char *stage); /* untransformed */

Box fal_source_box(const Tiling *tiling, const Block *block);

/* Where the GEMMs of a block find an image: in its tile, or in its tensor. */
typedef struct {
    const char *data;
    int64_t strides[BOX_DIMS], phase_strides[GRID];
    bool in_place;
    const char *bias; /* of a target in place, or NULL */
} Image;

/* in_place.c: these point the image at the tensor, or are false and leave it as it is. */
bool fal_place_source(const Worker *worker, const Block *block, Image *image);
bool fal_place_target(const Worker *worker, const Block *block, Image *image);

/* Starts to prefetch what a block has of the source or the target. */
Prefetch fal_block_prefetch(const Worker *worker, int factor, const Block *block);

/* winograd_tiles.c: between a plain tile and its tiles at Winograd's points. The result is false
 * if a local transform may have left an output that is not finite. The phase may be NULL. */
bool fal_transform_image(const Worker *worker, int factor, const Block *block,
                         const int64_t phase[GRID]);
void fal_transform_filter(const Worker *worker, const Block *block, char *stage, char *tiles);

/* screen.c: the first marks with NaNs those target channels of a stage that need plain sums. The
 * second guesses from samples whether most channels do not. */
void fal_screen_stage(const Worker *worker, const Block *block, char *memory);
bool fal_filter_suits_transforms(const Worker *worker);

/* repair.c: replaces what is not finite in the block's plain tile with the sums of `plain`. */
void fal_repair_target(const Worker *worker, const Block *block, const Worker *plain);

/* accumulate.c: tiles that add up one GEMM in each round. After every CARRY_ROUNDS they move
 * into totals by Kahan summation, so that the error does not grow with K. */
typedef struct {
    char *tiles;
    int64_t size, rounds;
} Accumulator;

void fal_accumulator_count_round(const Worker *worker, Accumulator *acc);
void fal_accumulator_finish(const Worker *worker, const Accumulator *acc);

/* forward.c: sums one block of the target, and leaves it in its plain tile unless it is STORED.
 * `next` is the block that this thread will probably take after it, or NULL. */
typedef enum { IN_TILE, NEEDS_REPAIR, STORED } Summed;

Summed fal_sum_target(const Worker *worker, const Block *result, const Block *next);

/* borders.c: adds the gradient of the padding to the block. `border` computes it, in scratch of
 * its own. */
void fal_add_borders(const Worker *worker, const Block *block, const Worker *border);

/* weight_grad.c: leaves one split's partials for a block of the filter in `tiles`. */
void fal_sum_filter(const Worker *worker, const Block *result, int64_t split, char *tiles);

#endif
