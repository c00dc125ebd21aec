// Merges partial moments, from a norm's first sweep or from its caller, into statistics.
// A block takes a few neighbouring sets, so that it reads whole sectors.
#include "cuda/device/reduce.cuh"
#include "cuda/stages/statistics.cuh"

INLINE Moments fetch(const MergeParams &p, i64 index)
{
    const auto plane = [&](int number) { return partial_at(p.partials, number, index); };
    if (p.given_count)
        return {Real(p.given_count), plane(0), plane(1) * p.given_count};
    return {plane(0), plane(1), plane(2)};
}

extern "C" __global__ void __launch_bounds__(MERGE_THREADS)
    fal_merge_moments(const __grid_constant__ MergeParams p)
{
    const i64 set = i64(blockIdx.x) * p.width + threadIdx.x % p.width;
    const SetEntries entries(p.partials, p.group, min(set, p.statistics.sets - 1));
    launch_dependents();
    grid_dependency_wait();
    const Moments total =
        reduce_columns<MERGE_THREADS, Moments>(p.partials.parts * p.group, p.width, [&](u32 entry) {
            return fetch(p, entries.index_of(entry));
        });
    if (threadIdx.x < p.width && set < p.statistics.sets)
        write_statistics(p.statistics, set, total);
}
