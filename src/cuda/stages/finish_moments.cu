// Merges the partial moments of a convolution's epilogue, in a fixed order. A block takes a slice
// of one sample's parts, for FINISH_CHANNELS channels.
//
// The whole layer waits for it, so it does less than merge_moments.cu: it only adds, in float64 and
// about the first part's mean. On an H200 that saves a microsecond of four.
#include "cuda/device/types.cuh"
#include "cuda/stages/finish_moments_params.h"

struct Sums {
    double count, deviations, squares;

    INLINE void operator+=(const Sums &other)
    {
        count += other.count;
        deviations += other.deviations;
        squares += other.squares;
    }

    // Adds up the lanes that have the same channel.
    INLINE void add_lanes()
    {
        UNROLL
        for (int step = FINISH_CHANNELS; step < WARP; step *= 2)
            *this += {__shfl_xor_sync(ALL_LANES, count, step),
                      __shfl_xor_sync(ALL_LANES, deviations, step),
                      __shfl_xor_sync(ALL_LANES, squares, step)};
    }
};

// The thread's share of the parts. `first` is its channel's count in the first of them.
INLINE Sums add_parts(const FinishParams &p, const float *first, int parts, double pivot)
{
    const int height = blockDim.x / FINISH_CHANNELS;
    Sums sums = {};
    NO_UNROLL
    for (int row = threadIdx.x / FINISH_CHANNELS; row < parts; row += FINISH_IN_FLIGHT * height) {
        UNROLL
        for (int i = 0; i < FINISH_IN_FLIGHT; i++) {
            const bool exists = row + i * height < parts;
            const float *part = first + i64(exists ? row + i * height : row) * p.channels;
            const float count = part[0], m2 = part[2 * p.from_plane];
            const double weight = exists ? count : 0, deviation = part[p.from_plane] - pivot;
            sums += {weight, weight * deviation,
                     fma(weight * deviation, deviation, double(exists ? m2 : 0))};
        }
    }
    return sums;
}

// The first warp gets the totals.
INLINE Sums add_threads(Sums sums)
{
    __shared__ Sums warps[FINISH_THREADS / WARP * FINISH_CHANNELS];
    sums.add_lanes();
    if (threadIdx.x % WARP < FINISH_CHANNELS)
        warps[threadIdx.x / WARP * FINISH_CHANNELS + threadIdx.x % WARP] = sums;
    __syncthreads();
    Sums total = {};
    if (threadIdx.x < WARP) {
        NO_UNROLL
        for (int i = threadIdx.x; i < blockDim.x / WARP * FINISH_CHANNELS; i += WARP)
            total += warps[i];
        total.add_lanes();
    }
    return total;
}

extern "C" __global__ void __launch_bounds__(FINISH_THREADS)
    fal_finish_moments(const __grid_constant__ FinishParams p)
{
    u32 row = blockIdx.x;
    const int channel =
        take(row, p.channel_blocks) * FINISH_CHANNELS + threadIdx.x % FINISH_CHANNELS;
    u32 sample = row;
    const int skipped = take(sample, p.slices) * p.slice_parts;
    const float *first =
        p.from + (i64(sample) * p.parts + skipped) * p.channels + min(channel, p.channels - 1);
    launch_dependents();
    grid_dependency_wait();

    const double pivot = first[p.from_plane];
    const Sums total =
        add_threads(add_parts(p, first, min(p.slice_parts, p.parts - skipped), pivot));
    if (threadIdx.x >= FINISH_CHANNELS || channel >= p.channels)
        return;
    const double shift = total.deviations / max(total.count, 1.0);
    const double m2 = fma(-total.deviations, shift, total.squares);
    float *to = p.to + i64(row) * p.channels + channel;
    if (p.slices.value == 1) {
        to[0] = pivot + shift;
        to[p.to_plane] = m2 / total.count;
    } else {
        to[0] = total.count;
        to[p.to_plane] = pivot + shift;
        to[2 * p.to_plane] = m2;
    }
}
