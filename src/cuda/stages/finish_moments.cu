// Merges the partial moments of a convolution's epilogue, in a fixed order. Each set has a few
// neighbouring threads, or a whole block.
//
// The whole layer waits for it, so it does less than merge_moments.cu: it only adds, in float64 and
// about the first part's mean.
#include "cuda/device/part_moments.cuh"
#include "cuda/stages/finish_moments_params.h"

struct Sums {
    double count, deviations, squares;

    INLINE void operator+=(const Sums &other)
    {
        count += other.count;
        deviations += other.deviations;
        squares += other.squares;
    }
};

// Gives each of `lanes` neighbours their total.
INLINE Sums add_lanes(Sums sums, int lanes)
{
    NO_UNROLL
    for (int step = 1; step < lanes; step *= 2)
        sums += {__shfl_xor_sync(ALL_LANES, sums.count, step),
                 __shfl_xor_sync(ALL_LANES, sums.deviations, step),
                 __shfl_xor_sync(ALL_LANES, sums.squares, step)};
    return sums;
}

// The threads of a set.
struct Team {
    int width, rank;
    i64 set;

    // Gives them all their total.
    INLINE Sums add(Sums sums) const
    {
        __shared__ Sums warps[FINISH_THREADS / WARP];
        sums = add_lanes(sums, min(width, WARP));
        if (width <= WARP)
            return sums;
        if (rank % WARP == 0)
            warps[threadIdx.x / WARP] = sums;
        __syncthreads();
        const Sums *own = warps + (threadIdx.x - rank) / WARP;
        return add_lanes(own[rank & (width / WARP - 1)], width / WARP);
    }
};

// The thread's share of the parts. It also finds the pivot.
INLINE Sums add_parts(const FinishParams &p, Team team, const PartMoments *parts, float &pivot)
{
    Sums sums = {};
    int next = team.rank;
    NO_UNROLL
    do {
        // Ahead of the loop, the other loads would wait for this one.
        pivot = static_cast<const volatile PartMoments *>(parts)->mean;
        PartMoments loaded[FINISH_IN_FLIGHT];
        UNROLL
        for (int i = 0; i < FINISH_IN_FLIGHT; i++, next += team.width)
            loaded[i] = next < p.parts ? parts[i64(next) * SECTOR_SETS] : PartMoments{};
        UNROLL
        for (const PartMoments &part : loaded) {
            const double count = part.count, deviation = double(part.mean) - pivot;
            sums += {count, count * deviation, fma(count * deviation, deviation, double(part.m2))};
        }
    } while (next < p.parts);
    return sums;
}

INLINE void write(const FinishParams &p, i64 set, double pivot, const Sums &total)
{
    // The shift is corrected once, so that it is exact for a constant set.
    const double inverse = 1 / total.count, rough = total.deviations * inverse;
    const double shift = fma(fma(-rough, total.count, total.deviations), inverse, rough);
    const double m2 = fma(-total.deviations, shift, total.squares);
    p.to[set] = pivot + shift;
    p.to[p.sets + set] = m2 < 0 ? 0 : m2 * inverse; // squares that underflow can make it negative
}

// The epilogue's float32 cannot hold the squares of bfloat16 from 2^61 on, although their variance
// may be small. Sets where they have `overflowed` are summed again, from the result.
__device__ __noinline__ void repeat(const FinishParams &p, Team team, double pivot, bool overflowed)
{
    const i64 *sizes = p.set_sizes;
    const i64 pixels = overflowed ? sizes[0] * sizes[2] * sizes[3] * sizes[4] : 0;
    Sums sums = {};
    NO_UNROLL
    for (i64 pixel = team.rank; pixel < pixels; pixel += team.width) {
        i64 index[5];
        unravel(pixel, p.set_sizes, false, index);
        index[0] += team.set / p.channels;
        index[1] = team.set % p.channels;
        const double deviation = load(p.result.data, offset(p.result.strides, index)) - pivot;
        sums += {1, deviation, deviation * deviation};
    }
    const Sums total = team.add(sums);
    if (overflowed && team.rank == 0)
        write(p, team.set, pivot, total);
}

extern "C" __global__ void __launch_bounds__(FINISH_THREADS)
    fal_finish_moments(const __grid_constant__ FinishParams p)
{
    const int width = 1 << p.width_bits;
    const i64 set = (i64(blockIdx.x) * blockDim.x + threadIdx.x) >> p.width_bits;
    const Team team = {width, int(threadIdx.x) & (width - 1), min(set, p.sets - 1)};
    const PartMoments *parts = p.from + start_of_set(team.set, p.parts);
    launch_dependents();
    grid_dependency_wait();

    float pivot;
    const Sums total = team.add(add_parts(p, team, parts, pivot));
    if (team.rank == 0 && set < p.sets)
        write(p, set, pivot, total);
    if constexpr (TYPE == TYPE_BFLOAT16) {
        const bool overflowed =
            set < p.sets && isfinite(total.deviations) && !isfinite(total.squares);
        if (__syncthreads_or(overflowed))
            repeat(p, team, pivot, overflowed);
    }
}
