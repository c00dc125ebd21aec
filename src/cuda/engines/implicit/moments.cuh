// The moments of forward.cu. A warp reads its 16 rows of a subtile back from the epilogue's
// scratch, transposed, so that each lane has one of every 32 channels. Branches are few, since each
// keeps loads from overlapping arithmetic.
#pragma once
#include "cuda/device/warp_moments.cuh"
#include "cuda/engines/implicit/scheduler.cuh"

constexpr int MOMENT_SLOTS = (BLOCK_N + WARP - 1) / WARP;
using TileMoments = WarpMoments<MOMENT_SLOTS>;

// Adds the warp's rows of up to 64 channels from `first` on. `address` is that of the first row in
// the first of them, and `pitch` the bytes between channels or, channels last, between rows.
// `present` has a bit for each row that is in the result. Lanes beyond BLOCK_N repeat others.
INLINE void add_moments(TileMoments &moments, int first, u32 address, int pitch, u32 present)
{
    constexpr int ROWS = 16, SLOTS = MOMENT_SLOTS > 1 ? 2 : 1;
    const int lane = lane_index();
    const int pivot = present >> PIVOT & 1 ? PIVOT : __ffs(present | 1U << (ROWS - 1)) - 1;
    Quad octets[SLOTS][ROWS / 8];
    u32 lines[SLOTS];
    UNROLL
    for (int s = 0; s < SLOTS; s++) {
        const int channel = s * WARP + (OUTPUT_FIRST ? lane : lane % 8 / 2 * 8);
        const bool inside = first + (s + 1) * WARP <= BLOCK_N || first + channel < BLOCK_N;
        lines[s] = address + (inside ? channel : 0) * (OUTPUT_FIRST ? pitch : 2);
        UNROLL
        for (int i = 0; i < ROWS / 8; i++) {
            // Channels last, pair j gets the rows j and j + 4, which avoids bank conflicts. A row
            // that is absent repeats the pivot.
            const int row = 8 * i + lane / 8 + lane % 2 * 4;
            if constexpr (OUTPUT_FIRST)
                octets[s][i] = load_shared_quad(lines[s] + 16 * i);
            else
                octets[s][i] =
                    ldmatrix_x4_trans(lines[s] + (present >> row & 1 ? row : pivot) * pitch);
        }
    }

    const auto value = [&](int s, int row) {
        const u32 *pairs = octets[s][row / 8].pairs;
        return widen(u16(OUTPUT_FIRST ? pairs[row % 8 / 2] >> row % 2 * 16
                                      : pairs[row % 4] >> row % 8 / 4 * 16));
    };
    if (!OUTPUT_FIRST || present == (1U << ROWS) - 1) {
        moments.add<SLOTS, ROWS>(first / WARP, OUTPUT_FIRST ? ROWS : __popc(present), value,
                                 [](int) { return true; });
        return;
    }
    float pivots[SLOTS];
    UNROLL
    for (int s = 0; s < SLOTS; s++)
        pivots[s] = widen(load_shared_half(lines[s] + 2 * pivot));
    moments.add<SLOTS, ROWS>(
        first / WARP, __popc(present), value, [&](int s) { return pivots[s]; },
        [&](int row) { return present >> row & 1; });
}

// Consumers that divide a tile's pixels write a part each, and so do the blocks of a cluster.
INLINE void flush_moments(const Params &p, int index, int channel, int consumer,
                          TileMoments &moments)
{
    const int lane = lane_index();
    const int rank = MULTICAST == MULTICAST_WEIGHTS ? blockIdx.x % CLUSTER : 0;
    moments.flush(shared_base() + consumer * CONSUMER_SCRATCH, consumer, p.moments, index,
                  PINGPONG ? rank : rank * CONSUMERS + consumer,
                  channel + (OUTPUT_FIRST ? lane : lane % 4 * 8 + lane / 4),
                  min(channel + BLOCK_N, p.channels));
    moments = {};
}
