/* Copies a rectangle between a tensor of any type and strides and a tile of reals. */
#ifndef FAL_CPU_STAGES_DENSE_RECT_H
#define FAL_CPU_STAGES_DENSE_RECT_H

#include "cpu/runtime/isa.h"
#include "problem/problem.h"

/* The tensor that is moved, and beside a result those of its epilogue. */
enum { MOVED, MOVED_BIAS, MOVED_ADDEND, MOVED_SCALE, MOVED_ACTIVATION_WEIGHT, MOVED_TENSORS };

typedef struct {
    void *data;
    fal_type type; /* 0 if there is no such tensor */
    int64_t offset, along, across;
} Access;

/* Element i of line j is tile[j * pitch + i], and data[offset + i * along + j * across]. */
typedef struct {
    void *tile;
    int64_t length, lines, pitch;
    bool transposed; /* the tensor is denser across the lines than along them */
    bool padded;     /* loading fills each line up to whole vectors with zeros */
    int64_t next;    /* from the moved tensor's elements to those that are wanted next */
    Access tensors[MOVED_TENSORS];
} Rect;

typedef struct {
    void (*load)(const Rect *rect);

    /* Stores the tile through the epilogue. It reads whole vectors, and so past the ends of the
     * tile's lines. */
    void (*store)(const Rect *rect, const Operands *operands, fal_activation activation);
} Mover;

SIMD_DECLARE(Mover, fal_mover);

#endif
