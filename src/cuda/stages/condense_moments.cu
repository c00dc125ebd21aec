// Merges each CONDENSED_PARTS partial moments into one. The blocks of merge_moments.cu would be too
// few for the parts of a kernel that leaves one for every tile.
#include "cuda/device/reduce.cuh"
#include "cuda/stages/statistics.cuh"

extern "C" __global__ void __launch_bounds__(MERGE_THREADS)
    fal_condense_moments(const __grid_constant__ PartialPlanes from,
                         const __grid_constant__ PartialPlanes to)
{
    constexpr int PARTS = CONDENSED_PARTS, WIDTH = CONDENSED_CHANNELS;
    i64 row = blockIdx.x;
    const i64 channel =
        take(row, (from.channels + WIDTH - 1) / WIDTH) * WIDTH + threadIdx.x % WIDTH;
    const i64 first = row % to.parts * PARTS;
    const i64 start =
        (row / to.parts * from.parts + first) * from.channels + min(channel, from.channels - 1);
    launch_dependents();
    grid_dependency_wait();
    const Moments total = reduce_columns<MERGE_THREADS, Moments>(
        min(i64(PARTS), from.parts - first), WIDTH, [&](i64 part) {
            const i64 index = start + part * from.channels;
            return Moments{partial_at(from, 0, index), partial_at(from, 1, index),
                           partial_at(from, 2, index)};
        });
    if (threadIdx.x < WIDTH && channel < to.channels) {
        const i64 index = row * to.channels + channel;
        partial_at(to, 0, index) = total.count;
        partial_at(to, 1, index) = total.mean;
        partial_at(to, 2, index) = total.m2;
    }
}
