// Reading and writing the small tensors around a norm: partials, statistics and per-channel values.
#pragma once
#include "cuda/device/moments.cuh"
#include "cuda/stages/moments_params.h"

// It has no effect on any value, so it may come before grid_dependency_wait.
INLINE void prefetch_to_l2(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Nothing here branches on the type, so that the loads of several vectors are in flight together.
INLINE Real load_channel(const ChannelVector &vector, i64 channel, Real absent = 0)
{
    const i64 index = channel * vector.stride;
    if constexpr (IS_16_BIT) {
        const int wide = vector.type != TYPE;
        const u16 *const halves = static_cast<const u16 *>(vector.data) + (index << wide);
        const u16 low = vector.data ? halves[0] : 0, high = vector.data ? halves[wide] : 0;
        const Real value = wide ? __uint_as_float(u32(high) << 16 | low) : widen(low);
        return vector.data ? value : absent;
    }
    return vector.data ? static_cast<const Real *>(vector.data)[index] : absent;
}

INLINE void prefetch_channel(const ChannelVector &vector, i64 channel)
{
    const int bytes = vector.type == TYPE ? sizeof(Element) : sizeof(Real);
    if (vector.data)
        prefetch_to_l2(static_cast<const char *>(vector.data) + channel * vector.stride * bytes);
}

INLINE void store_channel(const ChannelVector &vector, i64 channel, Real value)
{
    if (vector.data)
        store(vector.data, channel * vector.stride, value, vector.type);
}

// `index` counts within a plane.
INLINE Real &partial_at(const PartialPlanes &planes, int plane, i64 index)
{
    return static_cast<Real *>(
        planes.data)[plane * planes.samples * planes.parts * planes.channels + index];
}

// The partials of one set, as a list of parts x group entries.
struct SetEntries {
    i64 first, channel, channels;
    u32 group;

    INLINE SetEntries(const PartialPlanes &planes, u32 group, i64 set)
        : channels(planes.channels), group(group)
    {
        channel = take(set, channels / group) * group;
        first = set * planes.parts * channels + channel;
    }

    INLINE i64 channel_of(u32 entry) const
    {
        return channel + entry % group;
    }

    INLINE i64 index_of(u32 entry) const
    {
        return first + entry / group * channels + entry % group;
    }
};

INLINE void update_running(const ChannelVector &running, i64 channel, Real value, double momentum)
{
    const Real kept = Real(1 - momentum) * load_channel(running, channel);
    store_channel(running, channel, fma(Real(momentum), value, kept));
}

INLINE void write_statistics(const Statistics &statistics, i64 set, const Moments &moments)
{
    if (Real *const data = static_cast<Real *>(statistics.data)) {
        data[set] = moments.mean;
        data[statistics.sets + set] = moments.variance();
    }
    update_running(statistics.running_mean, set, moments.mean, statistics.momentum);
    update_running(statistics.running_variance, set, moments.m2 / (moments.count - 1),
                   statistics.momentum);
}
