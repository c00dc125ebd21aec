// Reading and writing the small tensors around a norm: partials, statistics and per-channel values.
#pragma once
#include "cuda/device/moments.cuh"
#include "cuda/stages/moments_params.h"

// It has no effect on any value, so it may come before grid_dependency_wait.
INLINE void prefetch_to_l2(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// A channel's value as memory holds it. Nothing waits for the load before `value` is called, and
// nothing branches on the type, so that the loads of several vectors are in flight together.
struct ChannelBits {
    Element low = 0, high = 0;

    ChannelBits() = default;

    INLINE ChannelBits(const ChannelVector &vector, i64 channel)
    {
        const int wide = IS_16_BIT && vector.type != TYPE;
        const Element *const from =
            static_cast<const Element *>(vector.data) + (channel * vector.stride << wide);
        low = vector.data ? from[0] : 0;
        high = IS_16_BIT && vector.data ? from[wide] : 0;
    }

    INLINE Real value(const ChannelVector &vector, Real absent) const
    {
        const bool wide = IS_16_BIT && vector.type != TYPE;
        const Real present = wide ? __uint_as_float(u32(high) << 16 | u32(low)) : widen(low);
        return vector.data ? present : absent;
    }
};

INLINE Real load_channel(const ChannelVector &vector, i64 channel, Real absent = 0)
{
    return ChannelBits(vector, channel).value(vector, absent);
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
    if (set == 0 && statistics.batch_count)
        ++*statistics.batch_count;
}
