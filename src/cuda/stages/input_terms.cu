// Turns an input norm's moments and parameters into the table that device/input_norm.cuh reads.
// A thread takes one channel of one sample, and merges the moments of its group.
#include "cuda/stages/input_terms_params.h"
#include "cuda/stages/statistics.cuh"

INLINE float4 terms_of(const InputTermsParams &p, i64 sample, int channel)
{
    const float *means = p.moments + sample * p.channels + channel / p.group * p.group;
    float sum = 0, squares = 0;
    for (int i = 0; i < p.group; i++)
        sum += means[i] - means[0];
    const float mean = means[0] + sum / p.group;
    for (int i = 0; i < p.group; i++)
        squares += fma(means[i] - mean, means[i] - mean, means[p.plane + i]);
    return {mean, rsqrtf(squares / p.group + p.epsilon) * load_channel(p.weight, channel, 1),
            load_channel(p.bias, channel), 0};
}

extern "C" __global__ void __launch_bounds__(TERMS_THREADS)
    fal_input_terms(const __grid_constant__ InputTermsParams p)
{
    launch_dependents();
    grid_dependency_wait();
    const i64 index = i64(blockIdx.x) * TERMS_THREADS + threadIdx.x;
    i64 sample = index;
    const int channel = take(sample, i64(p.padded_channels));
    static_cast<float4 *>(p.table)[index] =
        channel < p.channels ? terms_of(p, sample, channel) : float4{};
}
