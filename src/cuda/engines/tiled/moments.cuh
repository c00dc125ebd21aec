// The moments of a box that store.cuh has staged. Each warp takes all channels of some of its
// pixels, and the block writes one part.
#pragma once
#include "cuda/device/warp_moments.cuh"
#include "cuda/engines/tiled/store.cuh"

// `counts` says how much of the box is in the result, from `channel` on. This overwrites the box.
INLINE void write_moments(const PartialMoments &partials, u32 box, int channel,
                          const int (&counts)[4])
{
    using BoxMoments = WarpMoments<BOX_C, CHANNELS_INNER ? ORDER_LAST : ORDER_FIRST>;
    constexpr int WARPS = THREADS / WARP;
    constexpr int OCTETS = BOX_D * BOX_H * BOX_W / 8;
    constexpr int AT_ONCE = OCTETS % (4 * WARPS) == 0 ? 4 : 2; // strips have 2 pixels or more
    const bool whole = counts[1] == BOX_D && counts[2] == BOX_H && counts[3] == BOX_W;
    const auto present = [&](u32 octet) {
        const int x = take_small(octet, BOX_W / 8) * 8;
        const int y = take_small(octet, BOX_H);
        return int(octet) < counts[1] && y < counts[2] ? first_pixels(counts[3] - x) : 0;
    };

    const int warp = threadIdx.x / WARP;
    BoxMoments moments;
    NO_UNROLL
    for (int first = warp * AT_ONCE; first < OCTETS; first += WARPS * AT_ONCE) {
        UNROLL
        for (int slot = 0; slot < BoxMoments::SLOTS; slot++) {
            Quad octets[AT_ONCE];
            UNROLL
            for (int i = 0; i < AT_ONCE; i++)
                octets[i] = BoxMoments::load_octet(
                    slot, box + slot * WARP * PITCH_C + (first + i) * 8 * PITCH_W,
                    CHANNELS_INNER ? PITCH_W : PITCH_C);
            moments.add(slot, octets, whole, [&](int i) { return present(first + i); });
        }
    }
    moments.flush<WARPS>(partials, part_of(partials, blockIdx.x, 0),
                         channel + BoxMoments::lane_channel(), channel + min(counts[0], BOX_C),
                         warp, box, [] { __syncthreads(); });
}
