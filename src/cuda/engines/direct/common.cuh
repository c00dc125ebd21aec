// What the direct engine's two kernels share. Their geometry is all run-time values.
#pragma once
#include "cuda/device/epilogue.cuh"
#include "cuda/device/padding.cuh"
#include "cuda/engines/direct/params.h"

// Accumulators for sums of any length. They add in Real, and flush into a double before rounding
// errors can pile up.
template <int COUNT>
struct Accumulators {
    static constexpr int BLOCK = 256; // terms between flushes

    Real recent[COUNT] = {};
    double total[COUNT] = {};
    int terms = 0;

    INLINE void flush()
    {
        UNROLL
        for (int i = 0; i < COUNT; i++) {
            total[i] += recent[i];
            recent[i] = 0;
        }
        terms = 0;
    }

    // Follows the addition of up to BLOCK terms to each of `recent`.
    INLINE void added(int count)
    {
        terms += count;
        if (terms >= BLOCK)
            flush();
    }
};

// The bits that a position of the upsampled input has beyond those of the stored one.
INLINE int upsampling_bits(const DirectAxis &axis)
{
    return UPSAMPLES ? axis.upsampled : 0;
}

// The stored input position that a tap of an output position reads, or -1 for the padding value.
INLINE i64 input_position(const DirectAxis &axis, int padding_mode, i64 output, i64 tap)
{
    const i64 padded = output * axis.stride + tap * axis.dilation - axis.before;
    const i64 position = WIDE_PADDING ? unpadded_wide(padded, axis.input, padding_mode)
                                      : unpadded(padded, axis.input, padding_mode);
    return u64(position) < u64(axis.input) ? position >> upsampling_bits(axis) : -1;
}
