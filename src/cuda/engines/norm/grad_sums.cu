// Adds up the partials of a backward pass, in a fixed order. The first blocks give the sums of each
// set, for dx. The next give each channel's parameter gradients, and a last one may give that of an
// activation weight which all channels share.
#include "cuda/device/reduce.cuh"
#include "cuda/engines/norm/affine.cuh"

INLINE GradSums fetch(const NormParams &p, i64 index)
{
    const auto plane = [&](int number) { return partial_at(p.partials, number, index); };
    return {plane(0), plane(1), plane(2)};
}

INLINE void sum_sets(const NormParams &p, int block, int width)
{
    const i64 set = i64(block) * width + threadIdx.x % width;
    const SetEntries entries(p.partials, p.group, min(set, p.statistics.sets - 1));
    const GradSums total =
        reduce_columns<MERGE_THREADS, GradSums>(p.partials.parts * p.group, width, [&](u32 entry) {
            return fetch(p, entries.index_of(entry))
                .times(load_channel(p.parameters.weight,
                                    caller_channel(p, entries.channel_of(entry)), 1));
        });
    if (threadIdx.x < width && set < p.statistics.sets) {
        static_cast<Real *>(p.set_sums)[2 * set] = total.bias;
        static_cast<Real *>(p.set_sums)[2 * set + 1] = total.weight;
    }
}

INLINE void sum_channels(const NormParams &p, int block, int width)
{
    const i64 channel = i64(block) * width + threadIdx.x % width;
    const i64 channels = caller_channel(p, p.channels);
    const SetEntries entries(p.partials, p.repeats.value, min(channel, channels - 1));
    const GradSums total = reduce_columns<MERGE_THREADS, GradSums>(
        p.partials.samples * p.partials.parts * p.repeats.value, width,
        [&](u32 entry) { return fetch(p, entries.index_of(entry)); });
    if (threadIdx.x < width && channel < channels)
        total.store_grads(p, channel);
}

INLINE void sum_all(const NormParams &p)
{
    const GradSums total =
        reduce_columns<MERGE_THREADS, GradSums>(p.partials.samples * p.partials.parts * p.channels,
                                                1, [&](i64 index) { return fetch(p, index); });
    if (threadIdx.x == 0)
        store_channel(p.grads.activation_weight, 0, total.activation_weight);
}

extern "C" __global__ void __launch_bounds__(MERGE_THREADS)
    fal_norm_grad_sums(const __grid_constant__ NormParams p, const GradSumJobs jobs)
{
    launch_dependents();
    grid_dependency_wait();
    const int block = blockIdx.x;
    if (block < jobs.set_blocks)
        sum_sets(p, block, jobs.set_width);
    else if (block - jobs.set_blocks < jobs.channel_blocks)
        sum_channels(p, block - jobs.set_blocks, jobs.channel_width);
    else
        sum_all(p);
}
