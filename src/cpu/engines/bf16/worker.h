/* A plan's tables, one thread's view of a run, and the steps of the passes. */
#ifndef FAL_CPU_ENGINES_BF16_WORKER_H
#define FAL_CPU_ENGINES_BF16_WORKER_H

#include "cpu/engines/bf16/tiling.h"

typedef struct {
    int64_t weight;           /* its offset in the filter */
    int32_t row;              /* of the box, for the first position */
    int16_t step, slab_steps; /* under the first slab, and from there to the next */
} Tap;

/* The state of a plan. Taps are sorted by their phase, and steps are [phase][slab][tap]. */
typedef struct {
    Shape shape;
    Tiling tiling;
    const GemmKernels *gemm;
    const MoveKernels *move;
    const Mover *mover;
    Tap taps[MAX_TAPS];
    int32_t first_taps[MAX_TAPS + 1]; /* of each phase, and the end of the last */
    Step steps[MAX_STEPS];
} Bf16Plan;

typedef struct {
    const Bf16Plan *plan;
    const Tiling *tiling;
    const Operands *operands;
    char *scratch;
} Worker;

static inline void *area(const Worker *worker, int which)
{
    return worker->scratch + worker->tiling->areas[which];
}

static inline const uint16_t *elements_of(const Worker *worker, int factor, int64_t group)
{
    const View *view = &worker->plan->shape.views[factor];
    return (const uint16_t *)worker->operands->data[view->role] + view->origin +
           group * view->group_stride;
}

/* Steps through all indices of the outer axes below `counts`. False after the last. */
static inline bool next_row(int64_t index[INNER], const int64_t counts[INNER])
{
    for (int a = INNER - 1; a >= 0; a--) {
        if (++index[a] < counts[a])
            return true;
        index[a] = 0;
    }
    return false;
}

/* taps.c: fills in the tables of taps and steps. */
void fal_bf16_list_taps(Bf16Plan *plan);

/* The stride, 1 or -1, with which all taps are one run in a view of the filter; or else 0. */
int64_t fal_bf16_tap_run(const Tiling *tiling, const View *view);

/* source.c: packs the block's box. */
typedef struct {
    Magnitudes magnitudes;
    const bool *blanks; /* NULL if there are none to skip */
} Packed;

Packed fal_bf16_pack_source(const Worker *worker, const Block *block);

/* prefetch.c: a stream over the block's part of the source or the target, in so many steps. It is
 * empty with AMX, where its gain has not been measured. */
Prefetch fal_bf16_prefetch(const Worker *worker, int factor, const Block *block, int64_t steps);

/* filter.c: packs one part. */
void fal_bf16_pack_filter(const Worker *worker, int64_t part, uint16_t *to);

/* store.c: stores lines of sums through the epilogue. Indices are those of the result's view. */
typedef struct {
    const float *sums;
    int64_t group, first[BOX_DIMS];
    int along, across; /* dimensions */
    int64_t length, lines, pitch;
} Lines;

void fal_bf16_store(const Worker *worker, const Lines *lines);

/* forward.c: one item of a forward pass or an input gradient. `filter` is NULL unless prepacked. */
void fal_bf16_forward(const Worker *worker, int64_t item, const uint16_t *filter);

/* weight_grad.c: leaves one item's sums, and stores some target channels of a result's. */
void fal_bf16_sum_filter(const Worker *worker, int64_t item, float *sums);
void fal_bf16_store_filter(const Worker *worker, int64_t result, const float *sums, int64_t first,
                           int64_t count);

#endif
