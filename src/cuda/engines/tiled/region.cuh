// Where the slots of a tile lie, in shared memory and in their tensor. tile.h explains the layout,
// and tile.c writes the struct T that describes one tile, with its axes T::D, T::H and T::W.
#pragma once
#include "cuda/device/padding.cuh"
#include "cuda/engines/tiled/params.h"

// Positions, and pitches other than the batch's.
template <class T>
using Index = typename Choose<T::WIDE != 0, i64, int>::Type;

// `take` for an index within a tile and a constant size. Left to itself, the compiler divides such
// numbers in 16 bits, which takes three times the instructions.
INLINE u32 take_small(u32 &index, u32 size)
{
    const u32 rest = size & (size - 1) ? __umulhi(index, ~0U / size + 1) : index / size;
    const u32 coordinate = index - rest * size;
    index = rest;
    return coordinate;
}

// address + count * pitch. In 32 bits that is one instruction, which the compiler seldom finds.
INLINE const char *advanced(const char *address, int count, int pitch)
{
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(count), "r"(pitch));
    return address;
}

INLINE const char *advanced(const char *address, i64 count, i64 pitch)
{
    return address + count * pitch;
}

// The slot in which the first output finds a tap.
template <class A>
INLINE constexpr int tap_slot(int tap)
{
    return tap % A::PERIOD * A::LENGTH + tap / A::PERIOD * A::SHIFT;
}

// The first output of tile `index`. The others follow at steps of A::LATTICE.
template <class A, class I>
INLINE I first_output(I index)
{
    return index / A::LATTICE * (A::OUTPUTS * A::LATTICE) + index % A::LATTICE;
}

// Bytes from the start of the tile.
template <class T>
INLINE constexpr int cell_offset(int cell, int z, int y, int x)
{
    return cell * T::CELL_PITCH + ((z * T::H::SLOTS + y) * T::W::SLOTS + x) * T::SLOT_PITCH;
}

// Where a tile starts: `at` is the position of the first window's first tap, and may be negative.
template <class T>
struct Corner {
    i64 sample;
    int channel;
    Index<T> at[3];
    int channel_end = 1 << 30; // channels from here on count as absent
};

template <class I>
INLINE bool is_within(I position, I size)
{
    using Unsigned = typename Choose<sizeof(I) == 8, u64, u32>::Type;
    return Unsigned(position) < Unsigned(size);
}

// Moves a position in the padding to the one that it repeats, and tells whether there is one.
template <class A, class I>
INLINE bool find_position(I &position, I size)
{
    position = unpadded(position, size, A::PADDING);
    return is_within(position, size);
}

template <class A>
INLINE int slot_position(u32 slot)
{
    if constexpr (A::SLOTS == A::LENGTH)
        return slot * A::STEP;
    const u32 along = take_small(slot, A::LENGTH);
    return slot * A::SPACING + along * A::STEP;
}

// The part of a tensor that one tile comes from.
template <class T>
struct Region {
    using I = Index<T>;

    // A place in global memory, which may be read only if it is `present`.
    struct Place {
        const char *address;
        bool present;
    };

    const TileTensor &tensor;
    const Corner<T> &corner;
    const char *base;
    int channels; // from the corner's to the last

    INLINE Region(const TileTensor &tensor, const Corner<T> &corner)
        : tensor(tensor), corner(corner),
          base(static_cast<const char *>(tensor.data) + corner.sample * tensor.pitches[0] +
               i64(corner.channel) * pitch(1)),
          channels(min(int(tensor.sizes[1]), corner.channel_end) - corner.channel)
    {
    }

    static INLINE constexpr int known_pitch(int dim)
    {
        return 2 * (dim == 1 ? T::CHANNEL_STRIDE : dim == 4 ? T::WIDTH_STRIDE : 0);
    }

    INLINE I pitch(int dim) const
    {
        return known_pitch(dim) ? known_pitch(dim) : I(tensor.pitches[dim]);
    }

    // `count` is a constant, so that a known pitch gives an immediate offset.
    INLINE const char *beyond(const char *address, int dim, int count) const
    {
        if (known_pitch(dim) || count == 0)
            return address + i64(count) * known_pitch(dim);
        return advanced(address, I(count), pitch(dim));
    }

    template <class A>
    INLINE Place along(Place place, int axis, int from_corner) const
    {
        I position = corner.at[axis] + from_corner;
        const bool present = find_position<A>(position, I(tensor.sizes[2 + axis]));
        return {advanced(place.address, position, pitch(2 + axis)), place.present && present};
    }

    // Rows are numbered through the planes.
    INLINE Place row(u32 row) const
    {
        using D = typename T::D;
        using H = typename T::H;
        const u32 y = D::SLOTS > 1 ? take_small(row, H::SLOTS) : H::SLOTS > 1 ? row : 0;
        const Place plane = along<D>({base, true}, 0, D::SLOTS > 1 ? slot_position<D>(row) : 0);
        return along<H>(plane, 1, slot_position<H>(y));
    }

    INLINE Place pixel(Place row, int from_corner) const
    {
        return along<typename T::W>(row, 2, from_corner);
    }

    INLINE Place slot(u32 slot) const
    {
        using W = typename T::W;
        const u32 x = take_small(slot, W::SLOTS);
        return pixel(row(slot), slot_position<W>(x));
    }

    // Moves to a cell's first channel, and gives the number of channels from there on.
    INLINE int enter_cell(Place &place, u32 cell) const
    {
        u32 bundle = cell;
        const int within = take_small(bundle, T::BUNDLE_CELLS) * CELL;
        const int first =
            T::BUNDLE_CHANNELS % CELL == 0 ? cell * CELL : bundle * T::BUNDLE_CHANNELS + within;
        place.address = advanced(place.address, I(first), pitch(1));
        if constexpr (!T::RAGGED)
            return place.present && first < channels ? CELL : 0;
        else
            return place.present ? min(channels - first, T::BUNDLE_CHANNELS - within) : 0;
    }
};
