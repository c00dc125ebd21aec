// The forward pass of the norms whose sets are made of channels; tile.cuh has the tiling.
//
// The first sweep SUMS the moments of each channel, and the second APPLIES the norm. They are
// either launches of their own, with stages/merge_moments.cu between them, or FUSED.
#include "cuda/engines/norm/affine.cuh"
#include "cuda/engines/norm/tile.cuh"

template <class Visit>
INLINE void each_element(const Batch &batch, const Loaded<TENSOR_X> &x, const Visit &visit)
{
    UNROLL
    for (int item = 0; item < IN_FLIGHT; item++) {
        if (!batch[item].mask)
            continue;
        UNROLL
        for (int i = 0; i < VECTOR; i++)
            if (batch[item].has(i))
                visit(i % ITEM_CHANNELS, x[item][i]);
    }
}

// Welford's update, for a batch at a time. The sums are about the running mean, so they don't
// cancel.
INLINE void add_batch(Moments (&moments)[ITEM_CHANNELS], const Batch &batch,
                      const Loaded<TENSOR_X> &x)
{
    if (moments[0].count == 0)
        each_element(batch, x, [&](int channel, Real value) { moments[channel].mean = value; });

    Real sums[ITEM_CHANNELS] = {}, squares[ITEM_CHANNELS] = {};
    each_element(batch, x, [&](int channel, Real value) {
        const Real deviation = value - moments[channel].mean;
        sums[channel] += deviation;
        squares[channel] = fma(deviation, deviation, squares[channel]);
    });
    int added = 0;
    UNROLL
    for (const Item &item : batch)
        added += __popc(item.mask) / ITEM_CHANNELS;
    const Real count = moments[0].count + added;
    const Real share = divide(1, max(count, Real(1)));
    UNROLL
    for (int i = 0; i < ITEM_CHANNELS; i++) {
        const Real shift = sums[i] * share;
        moments[i] = {count, moments[i].mean + shift,
                      moments[i].m2 + fma(-sums[i], shift, squares[i])};
    }
}

INLINE const Moments *sum_moments(const NormParams &p, const NormTiling &tiling, const Tile &tile)
{
    Moments moments[ITEM_CHANNELS] = {};
    tile.sweep(p, tiling, false, [&](const Batch &batch) {
        add_batch(moments, batch, {p, batch});
    });
    return reduce_lanes(tiling, tile, moments);
}

// Channels have equal counts, so plain loops merge them.
INLINE Moments merge_group(const Moments *channels, int group)
{
    Real sum = 0, m2 = 0;
    for (int i = 0; i < group; i++)
        sum += channels[i].mean - channels[0].mean;
    const Real mean = channels[0].mean + sum / group;
    for (int i = 0; i < group; i++) {
        const Real deviation = channels[i].mean - mean;
        m2 += fma(deviation * deviation, channels[i].count, channels[i].m2);
    }
    return {channels[0].count * group, mean, m2};
}

// Each thread with a channel has the moments of its set, and one of them writes those.
INLINE Scaling publish(const NormParams &p, const Tile &tile, const Moments &moments)
{
    if (tile.has_channel() && tile.part == 0 && threadIdx.x % u32(p.group) == 0)
        write_statistics(p.statistics, set_of(p, tile.sample, tile.channel()), moments);
    return Scaling::of(p, moments.mean, moments.variance());
}

INLINE Scaling fused_statistics(const NormParams &p, const NormTiling &tiling, const Tile &tile)
{
    Moments moments = Cluster(tiling).total(tile, sum_moments(p, tiling, tile));
    if (p.group > 1) {
        const Moments *const channels = gather_group(p, tile, moments);
        if (tile.has_channel())
            moments = merge_group(channels, p.group);
    }
    return publish(p, tile, moments);
}

// The caller's moments, where each channel is a set.
INLINE Scaling given_statistics(const NormParams &p, const Tile &tile)
{
    const i64 index = tile.partial_index(p.partials);
    const Real count = p.pixels;
    return publish(
        p, tile,
        {count, partial_at(p.partials, 0, index), partial_at(p.partials, 1, index) * count});
}

struct Channel {
    Scaling scaling;
    Affine affine;
};

INLINE void apply(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                  const Channel &own)
{
    Channel channels[ITEM_CHANNELS];
    tile.spread(own, channels);
    tile.sweep(p, tiling, true, [&](const Batch &batch) {
        const Loaded<TENSOR_X> x(p, batch, STREAMS);
        const Loaded<TENSOR_ADDEND> addend(p, batch, STREAMS);
        UNROLL
        for (int item = 0; item < IN_FLIGHT; item++) {
            Real y[VECTOR];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                const auto &[scaling, affine] = channels[i % ITEM_CHANNELS];
                const Real value = affine.apply(scaling.normalize(x[item][i]), addend[item][i],
                                                has_tensor(TENSOR_ADDEND));
                y[i] = activate(value, ACTIVATION, affine.activation_parameter);
            }
            if (batch[item].mask)
                Packed<TENSOR_Y>(y).store(p, batch[item], STREAMS);
        }
    });
}

extern "C" __global__ void __launch_bounds__(NORM_THREADS, RESIDENT)
    fal_norm_forward(const __grid_constant__ NormParams p,
                     const __grid_constant__ NormTiling tiling)
{
    const Tile tile(p, tiling, !SUMS);
    launch_dependents();
    if (APPLIES && tile.has_channel())
        Affine::prefetch(p, tile.channel());
    if constexpr (!SUMS)
        tile.prefetch<TENSOR_X, TENSOR_ADDEND>(p, tiling, true);
    grid_dependency_wait();
    Channel own = {};
    if (APPLIES && tile.has_channel())
        own.affine = Affine::of(p, tile.channel());

    if constexpr (FUSED) {
        own.scaling = fused_statistics(p, tiling, tile);
    } else if constexpr (SUMS) {
        const Moments *const totals = sum_moments(p, tiling, tile);
        if (tile.has_channel()) {
            const i64 index = tile.partial_index(p.partials);
            partial_at(p.partials, 0, index) = totals[threadIdx.x].count;
            partial_at(p.partials, 1, index) = totals[threadIdx.x].mean;
            partial_at(p.partials, 2, index) = totals[threadIdx.x].m2;
        }
    } else if (tile.has_channel()) {
        own.scaling = p.moments_are_sets ? given_statistics(p, tile)
                                         : Scaling::stored(p, tile.sample, tile.channel());
    }

    if constexpr (APPLIES)
        apply(p, tiling, tile, own);
    if constexpr (FUSED)
        Cluster(tiling).leave();
}
