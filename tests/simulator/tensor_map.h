/* What the simulated driver keeps in a CUtensorMap, and how a box of it is copied. */
#ifndef SIMULATOR_TENSOR_MAP_H
#define SIMULATOR_TENSOR_MAP_H

#include "machine.h"

enum { MAX_RANK = 5, TENSOR_MAP_MARK = 0x7E45 };

/* The innermost axis comes first, also in im2col's corners, whatever cuda.h suggests. For im2col,
 * box[0] is the channels and box[1] the pixels. */
typedef struct {
    u64 address, sizes[MAX_RANK], strides[MAX_RANK - 1];
    u16 mark, box[MAX_RANK];
    int16_t lower[MAX_RANK - 2], upper[MAX_RANK - 2];
    u8 steps[MAX_RANK];
    u8 rank, element_bytes, swizzle_bytes;
    bool im2col, rounds;
} TensorMap;

/* The arguments of cuTensorMapEncodeTiled, or with `lower` those of cuTensorMapEncodeIm2col. */
typedef struct {
    u32 type, rank;
    const void *address;
    const u64 *sizes, *strides;
    const u32 *box, *steps;
    const int *lower, *upper;
    u32 interleave, swizzle, fill;
} Encoding;

void encode_map(void *map, const Encoding *encoding);

size_t box_bytes(const TensorMap *map);

/* Copies between the tensor and `data`, where the box is dense. `taps` are im2col's offsets. */
void copy_box(const TensorMap *map, const i64 corner[MAX_RANK], const i64 *taps, u8 *data,
              bool stores);

#endif
