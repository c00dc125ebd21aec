// Which results a thread of forward.cu holds, in its accumulators and in the vectors that it
// stores.
#pragma once
#include "cuda/engines/halo/scheduler.cuh"

constexpr bool NARROW = BLOCK_N == NARROW_N;     // such a block stores no vectors
constexpr int OCTETS = NARROW ? 4 : BLOCK_N / 8; // runs of 8 output channels
constexpr int VECTORS = PATCHES * OCTETS / 2;

// A vector takes its pairs from WIDE patches side by side, and from 4 / WIDE octets.
constexpr int WIDE = OUTPUT_ORDER != ORDER_FIRST ? 1 : PATCHES < PATCHES_W ? PATCHES : PATCHES_W;

// In unaligned rows, a warp stores a vector of each thread in several rounds of a few channels.
constexpr bool IN_ROUNDS = OUTPUT_ORDER == ORDER_FIRST && OUTPUT_WIDTH < 8;
constexpr int ROW_LANES = 8 * WIDE / OUTPUT_WIDTH;

// Of a pair among the thread's vectors.
struct Place {
    int vector, pair;
};

struct Pair {
    int patch, group, row; // the row is the first or second of the warp's two in the patch

    // Pair i of a vector.
    static INLINE constexpr Pair of(int vector, int i)
    {
        const int run = vector / 2;
        return {run % (PATCHES / WIDE) * WIDE + i % WIDE,
                run / (PATCHES / WIDE) * (4 / WIDE) + i / WIDE, vector % 2};
    }

    INLINE constexpr Place place() const
    {
        const int run = group / (4 / WIDE) * (PATCHES / WIDE) + patch / WIDE;
        return {2 * run + row, group % (4 / WIDE) * WIDE + patch % WIDE};
    }

    INLINE float &in(WgmmaAcc (&acc)[PATCHES], int element) const
    {
        return acc[patch][group * 4 + row * 2 + element];
    }
};

// A compile-time offset from the thread's first element.
struct Delta {
    int channel, y, x;

    static INLINE constexpr Delta at(int channel, int y, int x)
    {
        return LINEAR ? Delta{channel, 0, y * TILE_W + x} : Delta{channel, y, x};
    }

    static INLINE constexpr Delta of(Pair pair, int element = 0)
    {
        const int channel =
            OUTPUT_ORDER == ORDER_LAST ? pair.group / 4 * 32 + pair.group % 4 * 2 : pair.group * 8;
        return at(channel + element, patch_y(pair.patch) + pair.row, patch_x(pair.patch));
    }
};

// The coordinates of the thread's first element: after the transposition for ORDER_FIRST, and
// otherwise as the accumulators hold it.
template <int ORDER>
INLINE Corner thread_corner(Corner warp)
{
    const int lane = lane_index();
    if constexpr (ORDER == ORDER_FIRST && IN_ROUNDS) {
        warp.channel += lane / ROW_LANES;
        warp.x += lane % ROW_LANES * OUTPUT_WIDTH;
    } else if constexpr (ORDER == ORDER_FIRST) {
        warp.channel += lane % 4 / WIDE * 8 + lane / 4;
        warp.x += lane % WIDE * 8;
    } else {
        warp.channel += lane % 4 * (OUTPUT_ORDER == ORDER_LAST ? 8 : 2);
        warp.x += lane / 4;
    }
    return warp;
}
