/* Plain sums for a box of the target, beside a work tile that is being finished. A helper with a
 * tiling and scratch memory of its own computes the box in parts, one phase at a time. */
#ifndef FAL_CPU_STAGES_DENSE_PARTS_H
#define FAL_CPU_STAGES_DENSE_PARTS_H

#include "cpu/stages/dense/worker.h"

/* The target indices from `first` to before `end`. */
typedef struct {
    int64_t first, end;
} Interval;

typedef struct {
    const Worker *worker, *helper;
    const Block *block; /* the worker's */
} Parts;

typedef void PartTask(const Parts *parts, const Block *part);

/* From the block's first index in the target to its last. */
Interval fal_block_interval(const Parts *parts, int a);

/* Cuts the box, with some of the block's channels, into blocks of the helper's tiling. */
void fal_for_each_part(const Parts *parts, const Interval box[GRID], Interval channels,
                       PartTask *task);

/* Where the first channel of one of the part's positions falls in the block's plain tile, or -1 if
 * that is another phase. A position in the padding falls on the one that it is a copy of. */
int64_t fal_find_place(const Parts *parts, const Block *part, const int64_t index[GRID]);

#endif
