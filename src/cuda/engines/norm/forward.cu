// The forward pass of the norms whose sets are made of channels; tile.cuh has the tiling.
//
// The first sweep SUMS the moments of each channel, and the second APPLIES the norm. They are
// either launches of their own, with stages/merge_moments.cu between them, or FUSED, with
// an exchange.
#include "cuda/engines/norm/affine.cuh"
#include "cuda/engines/norm/exchange.cuh"

// The ring has no room for the addend, so a fused kernel asks L2 for it this many batches ahead.
constexpr int ADDEND_LEAD = 8 / IN_FLIGHT;

template <class Visit>
INLINE void each_element(const Batch &batch, const Loaded<TENSOR_X> &x, const Visit &visit)
{
    UNROLL
    for (int item = 0; item < IN_FLIGHT; item++) {
        if (!batch.items[item].mask)
            continue;
        UNROLL
        for (int i = 0; i < VECTOR; i++)
            if (batch.items[item].has(i))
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
    for (const Item &item : batch.items)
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

INLINE Moments sum_moments(const NormParams &p, const NormTiling &tiling, const Tile &tile)
{
    Moments moments[ITEM_CHANNELS] = {};
    sweep<FORWARDS>(p, tiling, tile, [&](const Batch &batch) {
        add_batch(moments, batch, {p, batch});
    });
    return reduce_lanes(tiling, tile, moments);
}

// Channels have equal counts, so plain loops merge them.
INLINE Moments merge_group(const Moments *channels, int group)
{
    Real sum = 0, m2 = 0;
#pragma unroll 2
    for (int i = 0; i < group; i++)
        sum += channels[i].mean - channels[0].mean;
    const Real mean = channels[0].mean + sum / group;
#pragma unroll 2
    for (int i = 0; i < group; i++) {
        const Real deviation = channels[i].mean - mean;
        m2 += fma(deviation * deviation, channels[i].count, channels[i].m2);
    }
    return {channels[0].count * group, mean, m2};
}

// Each thread with a channel gets the moments of its set.
INLINE Moments fused_moments(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                             const Exchange &exchange)
{
    const auto sum = [&](const Tile &summed) {
        const Moments total = sum_moments(p, tiling, summed);
        if constexpr (has_tensor(TENSOR_ADDEND))
            summed.prefetch<TENSOR_ADDEND>(p, tiling, true, ADDEND_LEAD);
        return total;
    };
    const Moments own = exchange.totals<Moments>(p, tiling, tile, sum).of_tile;
    if (p.group == 1)
        return own;
    const Moments *const channels = gather_group(tiling, tile, own);
    return tile.has_channel() ? merge_group(channels, p.group) : own;
}

// The caller's moments, where each channel is a set.
INLINE Moments given_moments(const NormParams &p, const Tile &tile)
{
    const i64 index = tile.partial_index(p.partials);
    const Real count = p.pixels;
    return {count, partial_at(p.partials, 0, index), partial_at(p.partials, 1, index) * count};
}

// These keep up with memory only just, and have no kink on whose side the passes must agree. So the
// weight takes over the division by the deviation.
constexpr bool FOLDS_SCALE =
    IS_16_BIT && (ACTIVATION == ACTIVATION_SILU || ACTIVATION == ACTIVATION_GELU ||
                  ACTIVATION == ACTIVATION_GELU_TANH);

struct Channel {
    Scaling scaling;
    Affine affine;
};

INLINE void apply(const NormParams &p, const NormTiling &tiling, const Tile &tile, Channel own)
{
    Channel channels[ITEM_CHANNELS];
    if constexpr (FOLDS_SCALE)
        own.affine.weight *= own.scaling.inverse_deviation;
    tile.spread(own, channels);
    sweep<BACKWARDS>(p, tiling, tile, [&](const Batch &batch) {
        const Loaded<TENSOR_X> x(p, batch, STREAMS);
        const Loaded<TENSOR_ADDEND> addend(p, batch, STREAMS);
        if (FUSED && has_tensor(TENSOR_ADDEND) && batch.number >= ADDEND_LEAD)
            prefetch_batch<TENSOR_ADDEND>(p, tile.batch(p, tiling, batch.number - ADDEND_LEAD));
        UNROLL
        for (int item = 0; item < IN_FLIGHT; item++) {
            Real y[VECTOR];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                const auto &[scaling, affine] = channels[i % ITEM_CHANNELS];
                const Real scaled =
                    FOLDS_SCALE ? x[item][i] - scaling.mean : scaling.normalize(x[item][i]);
                const Real value = affine.apply(scaled, addend[item][i], has_tensor(TENSOR_ADDEND));
                y[i] = activate(value, ACTIVATION, affine.activation_parameter);
            }
            if (batch.items[item].mask)
                Packed<TENSOR_Y>(y).store(p, batch.items[item], STREAMS);
        }
    });
}

extern "C" __global__ void __launch_bounds__(NORM_THREADS, RESIDENT)
    fal_norm_forward(const __grid_constant__ NormParams p,
                     const __grid_constant__ NormTiling tiling)
{
    const Tile tile(p, tiling, !SUMS);
    launch_dependents();
    if (APPLIES && !FUSED && tile.has_channel())
        Affine::prefetch(p, tile.channel());
    if constexpr (!SUMS)
        tile.prefetch<TENSOR_X, TENSOR_ADDEND>(p, tiling, true);
    if (EXCHANGE == EXCHANGE_GLOBAL && blockIdx.x < tiling.first_wave)
        tile.prefetch<TENSOR_X>(p, tiling, false, CLEARING_LEAD);
    grid_dependency_wait();
    Affine::Bits affine;
    if (APPLIES && tile.has_channel())
        affine = Affine::start_load(p, tile.channel());
    stagger(tiling);
    const Exchange exchange(p, tiling, tile);

    Moments moments = {};
    if constexpr (FUSED)
        moments = fused_moments(p, tiling, tile, exchange);
    else if constexpr (SUMS)
        moments = sum_moments(p, tiling, tile);
    else if (tile.has_channel() && p.moments_are_sets)
        moments = given_moments(p, tile);
    const bool has_sets = FUSED || (!SUMS && p.moments_are_sets);

    if constexpr (APPLIES) {
        Channel own = {};
        if (tile.has_channel())
            own = {has_sets ? Scaling::of(p, moments.mean, moments.variance())
                            : Scaling::stored(p, tile.set(p, tiling), tile.channel()),
                   Affine::of(p, affine)};
        apply(p, tiling, tile, own);
    }
    if (has_sets && tile.has_channel() && tile.part == 0 && tile.place_in_group(tiling) == 0)
        write_statistics(p.statistics, tile.set(p, tiling), moments);
    if (SUMS && !FUSED && tile.has_channel()) {
        const i64 index = tile.partial_index(p.partials);
        partial_at(p.partials, 0, index) = moments.count;
        partial_at(p.partials, 1, index) = moments.mean;
        partial_at(p.partials, 2, index) = moments.m2;
    }
    exchange.leave();
}
