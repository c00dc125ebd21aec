/* How the gemm engines move elements between a tensor and dense matrices. This is both C and
 * device code, so that the CPU and the GPU share their index arithmetic.
 *
 * A move is a loop nest with two sides, inner and outer. Each side numbers its iterations in
 * mixed-radix digits, such as a channel or a tap. An element's offsets and positions, its
 * Coords, are linear in those digits. So they are the sum of an inner and an outer part, each
 * worked out once. */
#ifndef FAL_SHARED_GEMM_INDEXING_H
#define FAL_SHARED_GEMM_INDEXING_H

#include "base/kernel_types.h"

#ifdef __CUDACC__
#define PORTABLE __device__ __forceinline__
#define ROLLED NO_UNROLL
typedef Choose<WIDE, i64, int>::Type Position;
#else
#include <stdbool.h>
#define PORTABLE static inline
#define ROLLED
typedef i64 Position;
#endif

/* Offsets in elements, the result's channel, and then the position in the input along each axis. */
enum { AT_TENSOR, AT_MATRIX, AT_ADDEND, AT_CHANNEL, AT_AXIS, COORDS = AT_AXIS + 3 };

typedef struct {
    i64 at[COORDS];
} Coords;

enum { MAX_DIGITS = 8 };

typedef struct {
    unsigned total; /* the product of the sizes */
    int count;
    unsigned sizes[MAX_DIGITS]; /* the least significant first */
    Coords steps[MAX_DIGITS];
    Coords origin;
} Side;

typedef struct {
    i64 input, output, reach, stride, dilation, before;
    i64 tensor_step;           /* of an input position */
    i64 output_step, tap_step; /* in the matrix */
} MoveAxis;

typedef struct {
    Side inner, outer;
    MoveAxis axes[3];
    i64 splits, split_step; /* the partials that a result has in the matrices */
    int padding_mode;
} Move;

PORTABLE Coords coords_of(const Side *side, unsigned number)
{
    Coords coords = side->origin;
    ROLLED
    for (int i = 0; i < side->count; i++) {
        const unsigned digit = number % side->sizes[i];
        number /= side->sizes[i];
        for (int coord = 0; coord < COORDS; coord++)
            coords.at[coord] += digit * side->steps[i].at[coord];
    }
    return coords;
}

/* From a position of the padded input to the element that it repeats, in the tensor. */
PORTABLE i64 padding_shift(const MoveAxis *axis, int padding_mode, Position position)
{
    const Position last = (Position)axis->input - 1;
    if (position >= 0 && position <= last)
        return 0;
    const Position to_edge = (position < 0 ? 0 : last) - position;
    const Position period = position < 0 ? last + 1 : -last - 1;
    return axis->tensor_step * (padding_mode == PAD_REFLECT ? 2 * to_edge
                                : padding_mode == PAD_SYMMETRIC
                                    ? 2 * to_edge + (position < 0 ? -1 : 1)
                                : padding_mode == PAD_REPLICATE ? to_edge
                                                                : period);
}

/* Positions counted from the start of the padding. There are none if `next` is past `last`. */
typedef struct {
    Position next, last;
} Copies;

/* The copies of an input position in the padding before the input if `low`, or else after it. */
PORTABLE Copies copies_of(const MoveAxis *axis, int padding_mode, Position position, bool low)
{
    const Position input = (Position)axis->input;
    const Position before = (Position)axis->before;
    const Position from = low ? -before : input;
    const Position to =
        low ? -1 : (Position)((axis->output - 1) * axis->stride + axis->reach) - 1 - before;
    const Position edge = low ? 0 : input - 1;
    const Position copy = padding_mode == PAD_REFLECT     ? 2 * edge - position
                          : padding_mode == PAD_SYMMETRIC ? 2 * edge - position + (low ? -1 : 1)
                                                          : position + (low ? -input : input);
    const bool spreads = padding_mode == PAD_REPLICATE;
    const bool any = spreads ? position == edge : from <= copy && copy <= to;
    const Position first = (spreads ? from : copy) + before;
    const Copies copies = {first, any ? (spreads ? to : copy) + before : first - 1};
    return copies;
}

enum { ZONE_LOW = 1, ZONE_HIGH = 2 };

/* For col2im: iterates over the windows that hold one input position, or a copy of it in the
 * padding. */
typedef struct {
    Position position;
    Copies copies;             /* that are left in this zone */
    Position output, distance; /* the next window, and how far into it the copy lies */
    /* Those left that have copies. It must depend on the position: ptxas 13 takes a counter that
     * starts alike in all lanes for uniform, even after they have counted at different paces. */
    int zones;
} Windows;

PORTABLE Windows windows_of(const MoveAxis *axis, int padding_mode, Position position)
{
    const Position padded = position + (Position)axis->before;
    Windows windows = {position, {padded, padded}, -1, 0, 0};
    if (padding_mode != PAD_ZEROS) {
        const Copies low = copies_of(axis, padding_mode, position, true);
        const Copies high = copies_of(axis, padding_mode, position, false);
        windows.zones =
            (low.next <= low.last ? ZONE_LOW : 0) | (high.next <= high.last ? ZONE_HIGH : 0);
    }
    return windows;
}

/* Gives the next term's offset in the matrix, or false at the end. */
PORTABLE bool next_window(const MoveAxis *axis, int padding_mode, Windows *windows, i64 *offset)
{
    const Position stride = (Position)axis->stride;
    const Position dilation = (Position)axis->dilation;
    for (;;) {
        if (windows->output >= 0 && windows->distance < (Position)axis->reach) {
            const Position distance = windows->distance;
            const Position tap = dilation == 1 ? distance : distance / dilation;
            *offset = windows->output * axis->output_step + tap * axis->tap_step;
            windows->output--;
            windows->distance += stride;
            if (tap * dilation == distance)
                return true;
        } else if (windows->copies.next <= windows->copies.last) {
            const Position padded = windows->copies.next++;
            const Position output = stride == 1   ? padded
                                    : stride == 2 ? padded >> 1
                                                  : padded / stride;
            windows->output = output < (Position)axis->output ? output : (Position)axis->output - 1;
            windows->distance = padded - windows->output * stride;
        } else if (windows->zones != 0) {
            windows->copies =
                copies_of(axis, padding_mode, windows->position, (windows->zones & ZONE_LOW) != 0);
            windows->zones &= windows->zones - 1;
        } else {
            return false;
        }
    }
}

#endif
