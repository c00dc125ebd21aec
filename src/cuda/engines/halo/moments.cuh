// The moments of forward.cu. A thread takes them from the vectors that it has stored, whichever
// channels those hold. Lanes that have the same channels merge only when they leave a sample.
#pragma once
#include "cuda/device/warp_moments.cuh"
#include "cuda/engines/halo/vectors.cuh"

// Whether those vectors are 8 pixels of one channel, or pairs of channels as in the accumulators.
constexpr bool ALONG_ROWS = OUTPUT_ORDER == ORDER_FIRST && !IN_ROUNDS;

constexpr int SHARING_LANES = ALONG_ROWS ? WIDE : 8;
constexpr int MOMENT_SLOTS = OCTETS / 4 * SHARING_LANES;
using TileMoments = WarpMoments<MOMENT_SLOTS>;

// A slot's pixels of a plane come in runs: one for each of the warp's two rows of a patch, or of
// WIDE patches.
constexpr int RUN_PIXELS = ALONG_ROWS ? 8 : 1;
constexpr int RUN_PATCHES = ALONG_ROWS ? WIDE : 1;
constexpr int RUNS = 2 * PATCHES / RUN_PATCHES;
constexpr int STEP_RUNS = RUNS * RUN_PIXELS > 32 ? 32 / RUN_PIXELS : RUNS;

INLINE float stored_value(const Quad (&vectors)[VECTORS], int slot, int run, int pixel)
{
    if constexpr (ALONG_ROWS)
        return widen(u16(vectors[slot * RUNS + run].pairs[pixel / 2] >> pixel % 2 * 16));
    const Place place = Pair{run / 2, slot / 2, run % 2}.place();
    return widen(u16(vectors[place.vector].pairs[place.pair] >> slot % 2 * 16));
}

// `corner` is that of the warp's two rows of the consumer's first patch.
INLINE void add_moments(const HaloForwardParams &p, Corner corner, const Quad (&vectors)[VECTORS],
                        TileMoments &moments)
{
    constexpr int PIXELS = STEP_RUNS * RUN_PIXELS;
    const Corner own = thread_corner < ALONG_ROWS ? ORDER_FIRST : ORDER_ANY > (corner);
    const int rows = p.size[1] - own.y, columns = p.size[2] - own.x;
    UNROLL
    for (int first = 0; first < RUNS; first += STEP_RUNS) {
        const auto value = [&](int slot, int i) {
            return stored_value(vectors, slot, first + i / RUN_PIXELS, i % RUN_PIXELS);
        };
        // Rows that are stored by vectors end with a whole one.
        const auto exists = [&](int run) {
            const Delta start = Delta::of(Pair{(first + run) / 2 * RUN_PATCHES, 0, run % 2});
            return start.y < rows && start.x < columns;
        };
        if (__all_sync(ALL_LANES, exists(STEP_RUNS - 1))) {
            moments.add<MOMENT_SLOTS, PIXELS>(0, PIXELS, value, [](int) { return true; });
            continue;
        }
        int added = 0;
        UNROLL
        for (int run = 0; run < STEP_RUNS; run++)
            added += exists(run) ? RUN_PIXELS : 0;
        moments.add<MOMENT_SLOTS, PIXELS>(0, added, value,
                                          [&](int i) { return exists(i / RUN_PIXELS); });
    }
}

INLINE void flush_moments(const HaloForwardParams &p, int index, int n_block, int consumer,
                          TileMoments &moments)
{
    const int lane = lane_index();
    const Corner corner = {0, n_block * BLOCK_N};
    const int channel = ALONG_ROWS
                            ? thread_corner<ORDER_FIRST>(corner).channel + lane % WIDE * WARP / WIDE
                            : thread_corner<ORDER_ANY>(corner).channel +
                                  Delta::of(Pair{0, lane / 8}, lane / 4 % 2).channel;
    moments.reduce_scatter<SHARING_LANES, ALONG_ROWS ? 1 : 4>().flush(
        shared_base() + SCRATCH_AT + consumer * 4 * SCRATCH_BYTES, consumer, p.moments, index,
        consumer, channel, p.channels);
    moments = {};
}
