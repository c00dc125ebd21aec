// The moments of a box that store.cuh has staged. Each warp takes all channels of some of its
// pixels, and the block writes one part.
#pragma once
#include "cuda/device/warp_moments.cuh"
#include "cuda/engines/tiled/store.cuh"

using BoxMoments = WarpMoments<BOX_C, CHANNELS_INNER ? ORDER_LAST : ORDER_FIRST>;

// A bit for each of the pixels in OCTETS octets from `first` on that is in the result.
template <int OCTETS>
INLINE u32 present_pixels(u32 first, const int (&counts)[4])
{
    if (counts[1] == BOX_D && counts[2] == BOX_H && counts[3] == BOX_W)
        return ~0U >> (32 - 8 * OCTETS);
    u32 octet = first + lane_index() / 8;
    const int x = take_small(octet, BOX_W / 8) * 8 + lane_index() % 8;
    const int y = take_small(octet, BOX_H);
    return __ballot_sync(ALL_LANES, lane_index() < 8 * OCTETS && int(octet) < counts[1] &&
                                        y < counts[2] && x < counts[3]);
}

// `counts` says how much of the box is in the result.
INLINE void stash_moments(u32 box, u32 stashes, const int (&counts)[4])
{
    constexpr int WARPS = THREADS / WARP;
    constexpr int OCTETS = BOX_D * BOX_H * BOX_W / 8;
    constexpr int AT_ONCE = OCTETS % (4 * WARPS) == 0 ? 4 : 2; // strips have 2 pixels or more
    const int warp = threadIdx.x / WARP;
    BoxMoments moments;
    NO_UNROLL
    for (int first = warp * AT_ONCE; first < OCTETS; first += WARPS * AT_ONCE) {
        const u32 present = present_pixels<AT_ONCE>(first, counts);
        UNROLL
        for (int slot = 0; slot < BoxMoments::SLOTS; slot += BoxMoments::STAGED_SLOTS)
            moments.add_staged<AT_ONCE>(slot, box + slot * WARP * PITCH_C + first * 8 * PITCH_W,
                                        CHANNELS_INNER ? PITCH_W : PITCH_C, present);
    }
    moments.stash(stashes, warp);
}

INLINE void write_moments(const PartialMoments &partials, u32 stashes, Channels channels)
{
    __syncthreads();
    BoxMoments::merge<THREADS / WARP>(
        stashes, threadIdx.x / WARP, partials, part_of(partials, blockIdx.x, 0),
        channels.first + BoxMoments::lane_channel(), channels.first + min(channels.count, BOX_C));
}
