// The main loop of forward.cu. A strip is MMAS_M output pixels, one for each of a warp's fragments
// along M. A warp owns 16 strips, one for each row of an MMA, and MMAS_N x 8 columns of each of its
// BUNDLES bundles.
//
// A is read from the tile by ldmatrix. B, the weights, comes straight from global memory in the
// order of its use, so that all blocks share it in L1.
#pragma once
#include "cuda/device/confined.cuh"
#include "cuda/engines/tiled/load.cuh"

// A strip runs down the height, where its pixels' windows overlap, so that a fragment of A serves
// several taps. In a tile of one row, its pixels lie 16 apart along that row.
constexpr bool IN_LINE = S::H::OUTPUTS == 1;
constexpr int STRIPS = S::D::OUTPUTS * S::H::OUTPUTS * S::W::OUTPUTS / MMAS_M;
constexpr int WARPS_M = (STRIPS + 15) / 16;
constexpr int THREADS = WARPS_N * WARPS_M * WARP;

struct Coord {
    int z, y, x;
};

// The first pixel of a strip. The last warp may have only 8 strips, and then does them twice.
INLINE Coord first_pixel_of(u32 strip)
{
    if (STRIPS % 16 && strip >= STRIPS)
        strip -= 8;
    if constexpr (IN_LINE) {
        const int x = take_small(strip, S::W::OUTPUTS / MMAS_M);
        return {S::D::OUTPUTS > 1 ? int(strip) : 0, 0, x / 16 * 16 * MMAS_M + x % 16};
    } else {
        const int x = take_small(strip, S::W::OUTPUTS);
        const int y = take_small(strip, S::H::OUTPUTS / MMAS_M) * MMAS_M;
        return {S::D::OUTPUTS > 1 ? int(strip) : 0, y, x};
    }
}

// A step is the K of one MMA: one tap of two cells, or of the odd cell that ends a bundle.
constexpr int STEP_CELLS = S::BUNDLE_CELLS > 1 ? 2 : 1;
constexpr int STEP_WORDS = MMAS_N * STEP_CELLS;
constexpr int TAP_STEPS = BUNDLES * ((S::BUNDLE_CELLS + 1) / 2);

struct StepWeights {
    u32 words[STEP_WORDS];
};

// The fragments of B. It reads AHEAD steps before their use, and so as many beyond the last.
class WeightStream
{
    static constexpr int VECTOR = STEP_WORDS % 4 == 0 ? 4 : STEP_WORDS % 2 == 0 ? 2 : 1;
    using Words = Choose<VECTOR == 4, uint4, Choose<VECTOR == 2, uint2, u32>::Type>::Type;
    const u32 *from;
    StepWeights queue[AHEAD];

    INLINE StepWeights read()
    {
        StepWeights step;
        UNROLL
        for (int i = 0; i < STEP_WORDS; i += VECTOR, from += VECTOR * WARP) {
            const Words *words = reinterpret_cast<const Words *>(from);
            *reinterpret_cast<Words *>(step.words + i) = STARTS_EARLY ? *words : __ldg(words);
        }
        return step;
    }

  public:
    INLINE WeightStream(const void *start)
        : from(static_cast<const u32 *>(start) + lane_index() * VECTOR)
    {
        UNROLL
        for (StepWeights &step : queue)
            step = read();
    }

    // Where a stream would start that gives the same steps as this one from now on.
    INLINE const void *position() const
    {
        return from - lane_index() * VECTOR - AHEAD * STEP_WORDS * WARP;
    }

    INLINE void skip(int steps)
    {
        if (steps > 0)
            *this = WeightStream(static_cast<const u32 *>(position()) + steps * STEP_WORDS * WARP);
    }

    INLINE StepWeights next()
    {
        const StepWeights step = queue[0];
        UNROLL
        for (int i = 1; i < AHEAD; i++)
            queue[i - 1] = queue[i];
        queue[AHEAD - 1] = read();
        return step;
    }
};

using BundleAccumulators = float[MMAS_M][MMAS_N][4];
using Accumulators = BundleAccumulators[BUNDLES];

template <int CELLS>
struct Fragment {
    typename Choose<CELLS == 2, Quad, Duo>::Type matrices;

    INLINE void load(u32 address)
    {
        if constexpr (CELLS == 2)
            matrices = ldmatrix_x4(address);
        else
            matrices = ldmatrix_x2(address);
    }

    template <bool CONFINED>
    INLINE void multiply(float (&acc)[MMAS_N][4], const StepWeights &step) const
    {
        // Rolled up, the loop would put the weights in local memory: few are worth the code.
        PRAGMA(unroll(CONFINED && MMAS_N > 2 ? 1 : MMAS_N))
        for (int n = 0; n < MMAS_N; n++) {
            const u32 *words = step.words + n * STEP_CELLS;
            if constexpr (CELLS == 2)
                accumulate<CONFINED>(acc[n], matrices, Duo{{words[0], words[1]}});
            else
                accumulate<CONFINED>(acc[n], matrices, words[0]);
        }
    }
};

// The steps of one or two cells. With HEIGHT_INSIDE they are all taps along the height, segment by
// segment, and a row that several of them need is loaded once.
template <bool CONFINED, int CELLS>
INLINE void multiply_cells(BundleAccumulators &acc, u32 address, WeightStream &weights)
{
    using H = S::H;
    constexpr int TAPS = HEIGHT_INSIDE ? H::TAPS : 1;
    constexpr int SHIFT = H::SHIFT < MMAS_M && !IN_LINE ? H::SHIFT : MMAS_M;
    constexpr int ROW_PITCH = cell_offset<S>(0, 0, !IN_LINE, IN_LINE * 16);
    constexpr int SEGMENTS = H::PERIOD < TAPS ? H::PERIOD : TAPS;
    UNROLL_UNLESS_CONFINED(SEGMENTS)
    for (int segment = 0; segment < SEGMENTS; segment++) {
        Fragment<CELLS> fragments[MMAS_M + (TAPS - 1) * SHIFT];
        UNROLL_UNLESS_CONFINED((TAPS - 1) / H::PERIOD + 1)
        for (int tap = segment; tap < TAPS; tap += H::PERIOD) {
            const StepWeights step = weights.next();
            const u32 top = address + cell_offset<S>(0, 0, tap_slot<H>(tap), 0);
            UNROLL_UNLESS_CONFINED(MMAS_M)
            for (int m = 0; m < MMAS_M; m++) {
                Fragment<CELLS> &fragment = fragments[CONFINED ? 0 : tap / H::PERIOD * SHIFT + m];
                if (CONFINED || tap == segment || m + SHIFT >= MMAS_M)
                    fragment.load(top + m * ROW_PITCH);
                fragment.template multiply<CONFINED>(acc[m], step);
            }
        }
    }
}

template <bool CONFINED>
INLINE void multiply_tap(Accumulators &acc, u32 address, WeightStream &weights)
{
    // Lanes 16 to 31 address a step's second cell. ldmatrix.x2 ignores them.
    const u32 of_pair = address + lane_index() / 16 * S::CELL_PITCH;
    UNROLL_UNLESS_CONFINED(BUNDLES)
    for (int bundle = 0; bundle < BUNDLES; bundle++) {
        const int first = bundle * S::BUNDLE_CELLS, end = first + S::BUNDLE_CELLS;
        UNROLL_UNLESS_CONFINED((S::BUNDLE_CELLS + 1) / 2)
        for (int cell = first; cell + 1 < end; cell += 2)
            multiply_cells<CONFINED, 2>(acc[bundle], of_pair + cell * S::CELL_PITCH, weights);
        if constexpr (S::BUNDLE_CELLS % 2)
            multiply_cells<CONFINED, 1>(acc[bundle], address + (end - 1) * S::CELL_PITCH, weights);
    }
}

// The taps of a phase along one axis.
struct TapRange {
    int first, count;
};

// `address` is that of this lane's pixel, in its warp's first cell.
template <bool CONFINED>
INLINE void multiply_tile(Accumulators &acc, u32 address, const TapRange (&taps)[3],
                          WeightStream &weights)
{
    NO_UNROLL
    for (int i = 0; i < taps[0].count; i++) {
        const int z = tap_slot<S::D>(taps[0].first + i * TAP_STEP_D);
        NO_UNROLL
        for (int j = 0; j < (HEIGHT_INSIDE ? 1 : taps[1].count); j++) {
            const int y = tap_slot<S::H>(taps[1].first + j * TAP_STEP_H);
            UNROLL_UNLESS_CONFINED(UNROLLED_TAPS)
            for (int k = 0; k < taps[2].count; k++) {
                const int x = tap_slot<S::W>(taps[2].first + k * TAP_STEP_W);
                multiply_tap<CONFINED>(acc, address + cell_offset<S>(0, z, y, x), weights);
            }
        }
    }
}
