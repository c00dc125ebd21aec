// The backward pass of the norms whose sets are made of channels; tile.cuh has the tiling.
//
// The first sweep SUMS each channel's GradSums, and writes the addend's gradient. The second
// APPLIES the sums of each set to get dx. They are either launches of their own, with grad_sums.cu
// between them, or FUSED. Without statistics of x there is no second sweep, and the first writes
// dx.
#include "cuda/engines/norm/affine.cuh"
#include "cuda/engines/norm/tile.cuh"

// The addend's gradient is g. Reading it back saves a tensor, and it may have replaced dy.
constexpr bool READS_G = has_tensor(TENSOR_DADDEND);

struct Channel {
    Scaling scaling;
    Affine affine;
};

INLINE const GradSums *sum_grads(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                                 const Channel (&channels)[ITEM_CHANNELS])
{
    GradSums sums[ITEM_CHANNELS] = {};
    tile.sweep(p, tiling, false, [&](const Batch &batch) {
        const Loaded<TENSOR_X> x(p, batch);
        const Loaded<TENSOR_Y> dy(p, batch);
        const Loaded<TENSOR_ADDEND> addend(p, batch);
        // A thread with one channel adds many terms to it, so it does that in blocks.
        GradSums block = {};
        UNROLL
        for (int item = 0; item < IN_FLIGHT; item++) {
            if (!batch[item].mask)
                continue;
            Real g[VECTOR] = {}, dx[VECTOR];
            UNROLL
            for (int i = 0; i < VECTOR; i++) {
                const auto &[scaling, affine] = channels[i % ITEM_CHANNELS];
                if (batch[item].has(i))
                    g[i] = (ACROSS ? sums[i] : block)
                               .add(affine, scaling.normalize(x[item][i]), addend[item][i],
                                    has_tensor(TENSOR_ADDEND), dy[item][i]);
                dx[i] = affine.weight * scaling.inverse_deviation * g[i];
            }
            Packed<TENSOR_DADDEND>(g).store(p, batch[item]);
            if constexpr (!APPLIES)
                Packed<TENSOR_DX>(dx).store(p, batch[item]);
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

INLINE GradSums fused_sums(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                           const Channel &own, const Channel (&channels)[ITEM_CHANNELS])
{
    const GradSums total = Cluster(tiling).total(tile, sum_grads(p, tiling, tile, channels));
    if (tile.has_channel() && tile.part == 0)
        store_sums(p, tile, total);
    if (p.group == 1)
        return total.times(own.affine.weight);
    const GradSums *const group = gather_group(p, tile, total.times(own.affine.weight));
    GradSums set = {};
    for (int i = 0; i < p.group && tile.has_channel(); i++)
        set = merge(set, group[i]);
    return set;
}

INLINE void apply(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                  const Channel (&channels)[ITEM_CHANNELS], const InputGrad &own)
{
    InputGrad input_grads[ITEM_CHANNELS];
    tile.spread(own, input_grads);
    tile.sweep(p, tiling, true, [&](const Batch &batch) {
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
            if (batch[item].mask)
                Packed<TENSOR_DX>(dx).store(p, batch[item], STREAMS);
        }
    });
}

extern "C" __global__ void __launch_bounds__(NORM_THREADS, RESIDENT)
    fal_norm_backward(const __grid_constant__ NormParams p,
                      const __grid_constant__ NormTiling tiling)
{
    const Tile tile(p, tiling, !SUMS);
    launch_dependents();
    if (tile.has_channel())
        Affine::prefetch(p, tile.channel());
    if constexpr (!SUMS && READS_G)
        tile.prefetch<TENSOR_X, TENSOR_DADDEND>(p, tiling, true);
    else
        tile.prefetch<TENSOR_X, TENSOR_Y, TENSOR_ADDEND>(p, tiling, !SUMS);
    grid_dependency_wait();
    Channel own = {}, channels[ITEM_CHANNELS];
    GradSums set = {};
    if (tile.has_channel()) {
        own = {Scaling::stored(p, tile.sample, tile.channel()), Affine::of(p, tile.channel())};
        if constexpr (!SUMS) {
            const i64 index = set_of(p, tile.sample, tile.channel());
            const Real *const pair = static_cast<const Real *>(p.set_sums) + 2 * index;
            set = {pair[0], pair[1]};
        }
    }
    tile.spread(own, channels);

    if constexpr (FUSED) {
        set = fused_sums(p, tiling, tile, own, channels);
    } else if constexpr (SUMS) {
        const GradSums *const totals = sum_grads(p, tiling, tile, channels);
        if (tile.has_channel())
            store_sums(p, tile, totals[threadIdx.x]);
    }

    if constexpr (APPLIES)
        apply(p, tiling, tile, channels,
              InputGrad::of(own.scaling.inverse_deviation, own.affine.weight, set,
                            p.pixels * p.group));
    if constexpr (FUSED)
        Cluster(tiling).leave();
}
