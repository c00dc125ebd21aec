// The moments of a box that store.cuh has staged, on the tensor cores. A warp takes all pixels of 8
// channels at a time, so it writes their part without meeting another.
//
// With X as 8 channels by some pixels, X times its transpose has the squares on its diagonal, and X
// times a constant has the sums. Neither meets another channel's NaN. The kernel's time follows its
// instructions, so the MMAs take the registers just as ldmatrix leaves them.
//
// Nothing is subtracted first, since a difference would be rounded to 16 bits. But a product has
// only 16 bits, so float32 holds the sums of a run of 32 pixels exactly unless they differ by more
// than a factor of 2, and then their variance is large. At worst, with one small value among equal
// ones, it is off by some 60 roundings. float16 has longer products, so one factor is split in two.
#pragma once
#include "cuda/device/moments.cuh"
#include "cuda/device/part_moments.cuh"
#include "cuda/engines/tiled/store.cuh"

constexpr int RUN = 32;
constexpr int FACTORS = TYPE == TYPE_FLOAT16 ? 2 : 1;
constexpr int BOX_PIXELS = BOX_D * BOX_H * BOX_W;

// Two runs: the even matrices of two quads, which are the upper rows of an MMA, and the odd ones.
// A lane's channel is lane / 4, and only the lanes on the diagonal get its squares.
class RunPair
{
    static constexpr u32 LEADING_BITS = 0xFFC0FFC0; // 5 of the 11 of each float16

    // The constant is 1 / RUN, so that no sum overflows.
    static constexpr u32 WEIGHTS = TYPE == TYPE_FLOAT16 ? 0x28002800 : 0x3D003D00;

    float products[FACTORS][2][4] = {}, sums[4] = {};

    static INLINE u32 factor(u32 pair, int index)
    {
        u32 part = FACTORS == 1 ? pair : pair & LEADING_BITS;
        if (index == 1)
            asm("sub.f16x2 %0, %1, %0;" : "+r"(part) : "r"(pair));
        return part;
    }

  public:
    float counts[2] = {};

    static INLINE bool on_diagonal()
    {
        return lane_index() % 4 == lane_index() / 8;
    }

    // Each matrix has 8 pixels as its columns. Those without a bit in `present` must be 0.
    INLINE void add(const Quad &pixels, u32 present)
    {
        mma_sync(sums, pixels, Duo{{WEIGHTS, WEIGHTS}});
        UNROLL
        for (int i = 0; i < 4 * FACTORS; i++) {
            const Duo rows = {{pixels.pairs[i & 2], pixels.pairs[(i & 2) + 1]}};
            mma_sync(products[i / 4][i % 2], rows, factor(pixels.pairs[i % 4], i / 4));
        }
        counts[0] += __popc(present & 0x00FF00FF);
        counts[1] += __popc(present & 0xFF00FF00);
    }

    // Divided by RUN.
    INLINE float sum(int run) const
    {
        return sums[2 * run];
    }

    INLINE float squares(int run, int index) const
    {
        const float *pair = products[index][run] + 2 * run;
        return lane_index() & 4 ? pair[1] : pair[0];
    }
};

// Each run's sums move to a pivot, the mean of all in 16 bits, and stay exact if they were. The
// squares of bfloat16 may overflow: see finish_moments.cu.
template <int PAIRS>
INLINE Moments moments_of_runs(const RunPair (&pairs)[PAIRS])
{
    float count = 0, mean = 0, deviations = 0, squares = 0;
    UNROLL
    for (const RunPair &pair : pairs)
        count += pair.counts[0] + pair.counts[1];
    const float inverse = __fdividef(RUN, fmaxf(count, 1));
    UNROLL
    for (int i = 0; i < 2 * PAIRS; i++)
        mean = fmaf(pairs[i / 2].sum(i % 2), inverse, mean);
    const float pivot = widen(u16(narrow_pair(mean, 0)));
    UNROLL
    for (int i = 0; i < 2 * PAIRS; i++) {
        const RunPair &pair = pairs[i / 2];
        const float sum = pair.sum(i % 2);
        const float deviation = fmaf(-pair.counts[i % 2] / RUN, pivot, sum);
        float own = fmaf(-RUN * pivot, sum, pair.squares(i % 2, 0));
        if constexpr (FACTORS == 2)
            own += pair.squares(i % 2, 1);
        squares += fmaf(-RUN * pivot, deviation, own);
        deviations = fmaf(deviation, inverse, deviations);
    }
    return {count, pivot + deviations, fmaf(-count * deviations, deviations, squares)};
}

// A bit for each of the 32 pixels from `first` on that is in the result.
INLINE u32 present_pixels(u32 first, const int (&counts)[4])
{
    u32 pixel = first + lane_index();
    const int x = take_small(pixel, BOX_W), y = take_small(pixel, BOX_H);
    return __ballot_sync(ALL_LANES, int(pixel) < counts[1] && y < counts[2] && x < counts[3]);
}

// PAIRS pairs of runs from pixel `first` on, of the 8 channels at `address`. WHOLE says that all
// their pixels are in the result.
template <bool WHOLE, int PAIRS>
INLINE Moments moments_of_step(u32 address, int first, const int (&counts)[4])
{
    const int lane = lane_index();
    RunPair pairs[PAIRS];
    UNROLL
    for (int quad = 0; quad < 2 * PAIRS; quad++, first += RUN) {
        const int wanted = first + (CHANNELS_INNER ? lane : lane / 8 * 8);
        const u32 from = address + (WHOLE || wanted < BOX_PIXELS ? wanted : 0) * PITCH_W;
        Quad pixels =
            CHANNELS_INNER ? ldmatrix_x4_trans(from) : ldmatrix_x4(from + lane % 8 * PITCH_C);
        const u32 present = WHOLE ? ALL_LANES : present_pixels(first, counts);
        if constexpr (!WHOLE) {
            UNROLL
            for (int i = 0; i < 4; i++) {
                const u32 bits = present >> (8 * i + lane % 4 * 2);
                pixels.pairs[i] &= (bits & 1 ? 0xFFFF : 0) | (bits & 2 ? 0xFFFF0000 : 0);
            }
        }
        pairs[quad / 2].add(pixels, present);
    }
    return moments_of_runs(pairs);
}

template <bool WHOLE>
INLINE Moments moments_of_channels(u32 address, const int (&counts)[4])
{
    constexpr int ALL_PAIRS = (BOX_PIXELS - 1) / (2 * RUN) + 1;
    constexpr int MOST = WHOLE ? 4 / FACTORS : 1; // whose accumulators fit in the registers
    constexpr int PAIRS = ALL_PAIRS % MOST ? ALL_PAIRS & -ALL_PAIRS : MOST;
    constexpr int STEPS = ALL_PAIRS / PAIRS;
    Moments all = {};
    PRAGMA(unroll(WHOLE ? STEPS : 1))
    for (int step = 0; step < STEPS; step++) {
        const Moments added =
            moments_of_step<WHOLE, PAIRS>(address, step * PAIRS * 2 * RUN, counts);
        all = step == 0 ? added : merge(all, added);
    }
    return all;
}

// Which part a block writes, and the first channel of its box.
struct BoxPart {
    u32 sample, part;
    int channel;
};

template <bool WHOLE>
INLINE void write_parts(const PartialMoments &partials, u32 box, BoxPart to, const int (&counts)[4])
{
    constexpr int APART = THREADS / WARP * 8;
    const int channels = min(counts[0], BOX_C);
    NO_UNROLL
    for (int round = 0; round < (BOX_C - 1) / APART + 1; round++) {
        const int first = round * APART + threadIdx.x / WARP * 8, own = first + lane_index() / 4;
        if (BOX_C % APART && first >= BOX_C)
            break;
        const Moments moments = moments_of_channels<WHOLE>(box + first * PITCH_C, counts);
        if (RunPair::on_diagonal() && own < channels)
            part_at(partials, to.sample, to.part, to.channel + own) = {moments.count, moments.mean,
                                                                       moments.m2};
    }
}

// `counts` says how much of the box is in the result.
INLINE void write_moments(const PartialMoments &partials, u32 box, BoxPart to,
                          const int (&counts)[4])
{
    if (BOX_PIXELS % (2 * RUN) == 0 && counts[1] == BOX_D && counts[2] == BOX_H &&
        counts[3] == BOX_W)
        write_parts<true>(partials, box, to, counts);
    else
        write_parts<false>(partials, box, to, counts);
}
