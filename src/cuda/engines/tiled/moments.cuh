// The moments of a box that store.cuh has staged, on the tensor cores. A warp takes all pixels of 8
// channels at a time, so it writes their part without meeting another.
//
// With X as 8 channels by 16 pixels, one MMA multiplies X and 8 constant rows by the transpose of
// X. The upper half then has the squares on its diagonal, and each row of the lower half has the
// sums. Neither meets another channel's NaN.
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
constexpr int BOX_PIXELS = BOX_D * BOX_H * BOX_W;

// Four runs, each of which ends up in a quarter of the lanes.
class RunSums
{
    static constexpr int FACTORS = TYPE == TYPE_FLOAT16 ? 2 : 1;
    static constexpr u32 LEADING_BITS = 0xFFC0FFC0; // 5 of the 11 of each float16

    // The constant rows hold 1 / RUN, so that no sum overflows.
    static constexpr u32 WEIGHTS = TYPE == TYPE_FLOAT16 ? 0x28002800 : 0x3D003D00;

    float products[FACTORS][4][4] = {};

    static INLINE u32 factor(u32 pair, int index)
    {
        u32 part = FACTORS == 1 ? pair : pair & LEADING_BITS;
        if (index == 1)
            asm("sub.f16x2 %0, %1, %0;" : "+r"(part) : "r"(pair));
        return part;
    }

    // That of the lane's run.
    template <class OfRun>
    static INLINE float own(OfRun of_run)
    {
        const float values[4] = {of_run(0), of_run(1), of_run(2), of_run(3)};
        const int lane = lane_index();
        const float low = lane & 8 ? values[1] : values[0], high = lane & 8 ? values[3] : values[2];
        return lane & 16 ? high : low;
    }

    // Of the lane's two columns, the one that is odd if its row is.
    static INLINE float column(const float *pair)
    {
        return lane_index() & 4 ? pair[1] : pair[0];
    }

    INLINE float diagonal(int index) const
    {
        return own([&](int run) {
            return __shfl_sync(ALL_LANES, column(products[index][run]), channel() * 9 / 2);
        });
    }

  public:
    // The lane's, of the 8.
    static INLINE int channel()
    {
        return lane_index() % 4 * 2 + lane_index() / 4 % 2;
    }

    // Each matrix has 8 pixels as its columns. Those that are absent must be 0.
    INLINE void add(int run, const Quad &pixels)
    {
        UNROLL
        for (int i = 0; i < 2 * FACTORS; i++) {
            const Duo x = {{pixels.pairs[i % 2 * 2], pixels.pairs[i % 2 * 2 + 1]}};
            const Quad rows = {
                {factor(x.pairs[0], i / 2), WEIGHTS, factor(x.pairs[1], i / 2), WEIGHTS}};
            mma_sync(products[i / 2][run], rows, x);
        }
    }

    // Of the lane's run, which has `count` pixels. The sums move to a pivot, the mean in 16 bits,
    // and stay exact if they were. The squares of bfloat16 may overflow: see finish_moments.cu.
    INLINE Moments moments(float count) const
    {
        const float sum = own([&](int run) { return column(products[0][run] + 2); }); // over RUN
        const float filled = count / RUN, inverse = __fdividef(RUN, fmaxf(count, 1));
        const float pivot = widen(u16(narrow_pair(sum * inverse, 0)));
        const float deviations = fmaf(-filled, pivot, sum), shift = deviations * inverse;
        float squares = fmaf(-RUN * pivot, sum, diagonal(0));
        if constexpr (FACTORS == 2)
            squares += diagonal(1);
        squares = fmaf(-RUN * pivot, deviations, squares);
        return {count, pivot + shift, fmaf(-RUN * shift, deviations, squares)};
    }
};

// A bit for each pixel of the run from `first` on that is in the result.
INLINE u32 present_pixels(u32 first, const int (&counts)[4])
{
    u32 pixel = first + lane_index();
    const int x = take_small(pixel, BOX_W), y = take_small(pixel, BOX_H);
    return __ballot_sync(ALL_LANES, int(pixel) < counts[1] && y < counts[2] && x < counts[3]);
}

// The four runs from pixel `first` on, of the 8 channels at `address`. WHOLE says that all their
// pixels are in the result.
template <bool WHOLE>
INLINE Moments moments_of_runs(u32 address, int first, const int (&counts)[4])
{
    const int lane = lane_index();
    RunSums sums;
    float count = RUN;
    UNROLL
    for (int run = 0; run < 4; run++, first += RUN) {
        const int wanted = first + (CHANNELS_INNER ? lane : lane / 8 * 8);
        const u32 from = address + (WHOLE || wanted < BOX_PIXELS ? wanted : 0) * PITCH_W;
        Quad pixels =
            CHANNELS_INNER ? ldmatrix_x4_trans(from) : ldmatrix_x4(from + lane % 8 * PITCH_C);
        if constexpr (!WHOLE) {
            const u32 present = present_pixels(first, counts);
            count = lane / 8 == run ? __popc(present) : count;
            UNROLL
            for (int i = 0; i < 4; i++) {
                const u32 bits = present >> (8 * i + lane % 4 * 2);
                pixels.pairs[i] &= (bits & 1 ? 0xFFFF : 0) | (bits & 2 ? 0xFFFF0000 : 0);
            }
        }
        sums.add(run, pixels);
    }
    return sums.moments(count);
}

// The first 8 lanes get those of all pixels.
template <bool WHOLE>
INLINE Moments moments_of_channels(u32 address, const int (&counts)[4])
{
    constexpr int STEPS = (BOX_PIXELS - 1) / (4 * RUN) + 1;
    Moments all = moments_of_runs<WHOLE>(address, 0, counts);
    PRAGMA(unroll(WHOLE && STEPS > 1 ? STEPS - 1 : 1))
    for (int step = 1; step < STEPS; step++)
        all = merge(all, moments_of_runs<WHOLE>(address, step * 4 * RUN, counts));
    UNROLL
    for (int apart = 8; apart < WARP; apart *= 2) {
        const auto partners = [&](float own) { return __shfl_xor_sync(ALL_LANES, own, apart); };
        all = merge(
            all, {WHOLE ? all.count : partners(all.count), partners(all.mean), partners(all.m2)});
    }
    return all;
}

// `counts` says how much of the box is in the result, and `channel` is its first.
INLINE void write_moments(const PartialMoments &partials, u32 box, int channel,
                          const int (&counts)[4])
{
    const bool whole = BOX_PIXELS % (4 * RUN) == 0 && counts[1] == BOX_D && counts[2] == BOX_H &&
                       counts[3] == BOX_W;
    const int channels = min(counts[0], BOX_C);
    NO_UNROLL
    for (int first = warp_index() * 8; first < channels; first += THREADS / WARP * 8) {
        const u32 address = box + first * PITCH_C;
        const Moments moments = whole ? moments_of_channels<true>(address, counts)
                                      : moments_of_channels<false>(address, counts);
        const int own = first + RunSums::channel();
        if (lane_index() < 8 && own < channels)
            part_of(partials, blockIdx.x, 0, channel + own) = {moments.count, moments.mean,
                                                               moments.m2};
    }
}
