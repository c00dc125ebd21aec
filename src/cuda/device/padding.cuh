// What the padding modes mean, from the padding to the input and back.
#pragma once
#include "cuda/device/types.cuh"

// The input position that a position of the padded input repeats. It lies outside the input for a
// zero, and may for a position that no window holds.
template <class Index>
INLINE Index unpadded(Index position, Index size, int padding_mode)
{
    if (position >= 0 && position < size)
        return position;
    const bool low = position < 0;
    switch (padding_mode) {
    case PAD_REFLECT:
        return low ? -position : 2 * (size - 1) - position;
    case PAD_SYMMETRIC:
        return low ? -1 - position : 2 * size - 1 - position;
    case PAD_REPLICATE:
        return low ? 0 : size - 1;
    case PAD_CIRCULAR:
        return low ? position + size : position - size;
    default:
        return position;
    }
}

// The same for padding of any width, whose pattern repeats.
template <class Index>
INLINE Index unpadded_wide(Index position, Index size, int padding_mode)
{
    if (padding_mode != PAD_ZEROS && padding_mode != PAD_REPLICATE &&
        (position <= -size || position >= 2 * size - 1)) {
        const Index period = padding_mode == PAD_CIRCULAR    ? size
                             : padding_mode == PAD_SYMMETRIC ? 2 * size
                                                             : max(2 * size - 2, Index(1));
        position %= period;
        position += position < 0 ? period : 0;
    }
    return unpadded(position, size, padding_mode);
}

// The padding value, as an element of the input would hold it.
INLINE Real rounded_padding_value(double value)
{
    if constexpr (IS_16_BIT)
        return widen(narrow(float(value)));
    return Real(value);
}

template <class Index>
struct Span {
    Index first, last;
};

// The positions within `padded` that hold input `position`: on side -1 in the padding before the
// input, on side 1 in the padding after it, and on side 0 the position itself.
template <class Index>
INLINE Span<Index> copies_of(Index position, Index size, int padding_mode, int side,
                             Span<Index> padded)
{
    const Index edge = side < 0 ? 0 : size - 1;
    Span<Index> span = {position, position};
    if (padding_mode == PAD_SYMMETRIC)
        span.first = span.last = side == 0 ? position : 2 * edge + side - position;
    else if (side != 0 && padding_mode == PAD_CIRCULAR)
        span = {position + side * size, position + side * size};
    else if (side != 0 && (position == edge) != (padding_mode == PAD_REPLICATE))
        span = {1, 0};
    else if (side != 0 && padding_mode == PAD_REFLECT)
        span = {2 * edge - position, 2 * edge - position};
    else if (side != 0)
        span = side < 0 ? Span<Index>{padded.first, -1} : Span<Index>{size, padded.last};
    return {max(span.first, padded.first), min(span.last, padded.last)};
}
