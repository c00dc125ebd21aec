// The backward pass of the norms whose sets are made of channels; tile.cuh has the tiling.
//
// The first sweep SUMS each channel's GradSums, and writes the addend's gradient. The second
// APPLIES the sums of each set to get dx. They are either launches of their own, with grad_sums.cu
// between them, or FUSED, with an exchange. Without statistics of x there is no second sweep, and
// the first writes dx.
#include "cuda/engines/norm/affine.cuh"
#include "cuda/engines/norm/exchange.cuh"

struct Channel {
    Scaling scaling;
    Affine affine;
};

INLINE GradSums sum_grads(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                          const Channel (&channels)[ITEM_CHANNELS])
{
    GradSums sums[ITEM_CHANNELS] = {};
    sweep<FORWARDS>(p, tiling, tile, [&](const Batch &batch) {
        const Loaded<TENSOR_X> x(p, batch);
        const Loaded<TENSOR_Y> dy(p, batch);
        const Loaded<TENSOR_ADDEND> addend(p, batch);
        // A thread with one channel adds many terms to it, so it does that in blocks.
        GradSums block = {};
        UNROLL
        for (int item = 0; item < IN_FLIGHT; item++) {
            if (!batch.items[item].mask)
                continue;
            Real g[VECTOR] = {}, dx[VECTOR];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                const auto &[scaling, affine] = channels[i % ITEM_CHANNELS];
                if (batch.items[item].has(i))
                    g[i] = (ACROSS ? sums[i] : block)
                               .add(affine, scaling.normalize(x[item][i]), addend[item][i],
                                    has_tensor(TENSOR_ADDEND), dy[item][i]);
                dx[i] = affine.weight * scaling.inverse_deviation * g[i];
            }
            Packed<TENSOR_DADDEND>(g).store(p, batch.items[item],
                                            is_held(tiling, tile, batch.number));
            if constexpr (is_staged(TENSOR_DADDEND))
                slot<TENSOR_DADDEND>(batch.stage, item) = Packed<TENSOR_DADDEND>(g);
            if constexpr (!APPLIES)
                Packed<TENSOR_DX>(dx).store(p, batch.items[item]);
        }
        if constexpr (!ACROSS)
            sums[0] = merge(sums[0], block);
    });
    return reduce_lanes(tiling, tile, sums);
}

// Without partials, the block has all that there is of the channel.
INLINE void store_sums(const NormParams &p, const Tile &tile, const GradSums &sums)
{
    if (p.partials.data)
        sums.store_partial(p.partials, tile.partial_index(p.partials));
    else
        sums.store_grads(p, tile.channel());
}

// The sums of this thread's set, from those of its channel.
INLINE GradSums sum_group(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                          const GradSums &own)
{
    if (p.group == 1)
        return own;
    const GradSums *const group = gather_group(tiling, tile, own);
    GradSums set = {};
#pragma unroll 2
    for (int i = 0; i < tiling.group.value && tile.has_channel(); i++)
        set = merge(set, group[i]);
    return set;
}

INLINE void apply(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                  const Channel (&channels)[ITEM_CHANNELS], const InputGrad &own)
{
    InputGrad input_grads[ITEM_CHANNELS];
    tile.spread(own, input_grads);
    sweep<BACKWARDS>(p, tiling, tile, [&](const Batch &batch) {
        const Loaded<TENSOR_X> x(p, batch, STREAMS);
        const Loaded<READS_G ? TENSOR_DADDEND : TENSOR_Y> dy(p, batch, STREAMS);
        const Loaded<READS_G ? TENSOR_X : TENSOR_ADDEND> addend(p, batch, STREAMS);
        UNROLL
        for (int item = 0; item < IN_FLIGHT; item++) {
            Real dx[VECTOR];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                const auto &[scaling, affine] = channels[i % ITEM_CHANNELS];
                const Real normalized = scaling.normalize(x[item][i]);
                const Real g = READS_G ? dy[item][i]
                                       : GradSums{}.add(affine, normalized, addend[item][i],
                                                        has_tensor(TENSOR_ADDEND), dy[item][i]);
                dx[i] = input_grads[i % ITEM_CHANNELS](g, normalized);
            }
            if (batch.items[item].mask)
                Packed<TENSOR_DX>(dx).store(p, batch.items[item], STREAMS);
        }
    });
}

extern "C" __global__ void __launch_bounds__(NORM_THREADS, RESIDENT)
    fal_norm_backward(const __grid_constant__ NormParams p,
                      const __grid_constant__ NormTiling tiling)
{
    const Tile tile(p, tiling, !SUMS);
    launch_dependents();
    if (!FUSED && tile.has_channel())
        Affine::prefetch(p, tile.channel());
    if constexpr (!SUMS && READS_G)
        tile.prefetch<TENSOR_X, TENSOR_DADDEND>(p, tiling, true);
    else if (!FUSED || (EXCHANGE == EXCHANGE_GLOBAL && blockIdx.x < tiling.first_wave))
        tile.prefetch<TENSOR_X, TENSOR_Y, TENSOR_ADDEND>(p, tiling, !SUMS,
                                                         FUSED ? CLEARING_LEAD : 1);
    grid_dependency_wait();
    const i64 own_set = tile.set(p, tiling);
    Affine::Bits affine;
    Real mean = 0, variance = 0; // a fused kernel asks for them before it fills the ring
    if (tile.has_channel()) {
        affine = Affine::start_load(p, tile.channel());
        if constexpr (FUSED) {
            mean = static_cast<const Real *>(p.statistics.data)[own_set];
            variance = static_cast<const Real *>(p.statistics.data)[p.statistics.sets + own_set];
        }
    }
    stagger(tiling);
    const Exchange exchange(p, tiling, tile);
    Channel own = {}, channels[ITEM_CHANNELS];
    GradSums set = {};
    if (tile.has_channel()) {
        if constexpr (!SUMS) {
            const Real *const pair = static_cast<const Real *>(p.set_sums) + 2 * own_set;
            set = {pair[0], pair[1]};
        }
        own = {FUSED ? Scaling::of(p, mean, variance) : Scaling::stored(p, own_set, tile.channel()),
               Affine::of(p, affine)};
    }
    tile.spread(own, channels);

    GradSums recorded = {};
    if constexpr (FUSED) {
        const Totals<GradSums> totals =
            exchange.totals<GradSums>(p, tiling, tile, [&](const Tile &summed) {
                return sum_grads(p, tiling, summed, channels);
            });
        set = sum_group(p, tiling, tile, totals.of_tile.times(own.affine.weight));
        recorded = totals.of_cluster;
    } else if constexpr (SUMS) {
        recorded = sum_grads(p, tiling, tile, channels);
    }

    if constexpr (APPLIES) {
        InputGrad input_grad = {};
        if (tile.has_channel())
            input_grad = InputGrad::of(own.scaling.inverse_deviation, own.affine.weight, set,
                                       p.pixels * p.group);
        apply(p, tiling, tile, channels, input_grad);
    }
    if (SUMS && tile.has_channel() && (!FUSED || tile.rank(tiling) == 0))
        store_sums(p, tile, recorded);
    exchange.leave();
}
