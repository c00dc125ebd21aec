// Layer, RMS and L2 norm over the channels of each pixel, in both passes. Each tensor is moved
// once: a pixel stays in the registers of COLUMNS threads, each of which holds STEPS items of it.
//
// A warp has WARP_COLUMNS of those columns and adds them by shuffles. COLUMN_WARPS warps add theirs
// through shared memory. The other threads are lanes, which take other pixels. Where there is
// room for a ring, a block loads its next STAGES batches of pixels ahead. Blocks that sum the
// parameters' gradients leave partials for grad_sums.cu.
#include "cuda/engines/norm/affine.cuh"
#include "cuda/engines/norm/ring.cuh"

constexpr int COLUMNS = WARP_COLUMNS * COLUMN_WARPS, LANES = NORM_THREADS / COLUMNS;
constexpr int WARP_LANES = WARP / WARP_COLUMNS;
constexpr int WIDTH = COLUMNS * ITEM_CHANNELS; // the channels of a step
constexpr int STEPS = (CHANNELS + WIDTH - 1) / WIDTH;
constexpr int PIXELS = ACROSS ? 1 : VECTOR; // of an item

// The sum of equal 16-bit values is exact. That of wider ones is not, so their mean is corrected.
constexpr bool CORRECTS_MEAN = CENTRED && !(IS_16_BIT && tensor_type(TENSOR_X) == TYPE);

// Very many channels don't fit the registers anyway.
constexpr int UNROLLED_STEPS = STEPS * VECTOR <= 128 ? STEPS : 1;
#define UNROLL_STEPS _Pragma("unroll UNROLLED_STEPS")

struct Place {
    int column, lane;

    INLINE Place()
    {
        const int in_warp = threadIdx.x % WARP, warp = threadIdx.x / WARP;
        column = warp % COLUMN_WARPS * WARP_COLUMNS +
                 (ACROSS ? in_warp % WARP_COLUMNS : in_warp / WARP_LANES);
        lane = warp / COLUMN_WARPS * WARP_LANES +
               (ACROSS ? in_warp / WARP_COLUMNS : in_warp % WARP_LANES);
    }

    INLINE int channel(int step) const
    {
        return step * WIDTH + column * ITEM_CHANNELS;
    }

    INLINE bool has(int step) const
    {
        return (step + 1) * WIDTH <= CHANNELS || channel(step) < CHANNELS;
    }

    INLINE Item at(Item item, int step) const
    {
        item.channel = channel(0);
        item.further = step * WIDTH;
        item.mask = has(step) ? item.mask : 0;
        return item;
    }

    // Visits the thread's elements, with the pixel that each belongs to.
    template <class Visit>
    INLINE void each_element(const Visit &visit) const
    {
        UNROLL_STEPS
        for (int step = 0; step < STEPS; step++) {
            UNROLL
            for (int i = 0; i < VECTOR; i++)
                if (has(step))
                    visit(step, i, i % PIXELS);
        }
    }

    // The total over the lanes of this warp.
    static INLINE Real add_lanes(Real value)
    {
        UNROLL
        for (int distance = 1; distance < WARP_LANES; distance *= 2)
            value += __shfl_xor_sync(ALL_LANES, value, distance * (ACROSS ? WARP_COLUMNS : 1));
        return value;
    }

    // Leaves the totals over all columns in each of them.
    template <int COUNT>
    INLINE void add_columns(Real (&values)[COUNT]) const
    {
        UNROLL
        for (int distance = 1; distance < WARP_COLUMNS; distance *= 2) {
            UNROLL
            for (Real &value : values)
                value += __shfl_xor_sync(ALL_LANES, value, distance * (ACROSS ? 1 : WARP_LANES));
        }
        if constexpr (COLUMN_WARPS > 1) {
            __shared__ __align__(16) Real table[COLUMN_WARPS][LANES][COUNT];
            UNROLL
            for (int i = 0; i < COUNT; i++)
                if (column % WARP_COLUMNS == 0)
                    table[column / WARP_COLUMNS][lane][i] = values[i];
            __syncthreads();
            UNROLL
            for (int i = 0; i < COLUMN_WARPS * COUNT; i++)
                values[i % COUNT] =
                    (i < COUNT ? 0 : values[i % COUNT]) + table[i / COUNT][lane][i % COUNT];
            __syncthreads();
        }
    }
};

// The parameters of all channels, in shared memory. At the end, their gradients take their place.
class AffineTable
{
    static constexpr int PITCH = (CHANNELS + 3) / 4 * 4;

    static INLINE Real &at(int plane, int channel)
    {
        extern __shared__ __align__(16) Real planes[];
        return planes[plane * PITCH + channel];
    }

    Real negative_slope;

  public:
    INLINE explicit AffineTable(const NormParams &p) : negative_slope(p.negative_slope)
    {
        NO_UNROLL
        for (int channel = threadIdx.x; channel < CHANNELS; channel += NORM_THREADS) {
            const Affine affine = Affine::of(p, channel);
            at(0, channel) = affine.weight;
            at(1, channel) = affine.bias;
            if constexpr (HAS_ACTIVATION_WEIGHT)
                at(2, channel) = affine.activation_parameter;
        }
        __syncthreads();
    }

    static INLINE GradSums sums(int channel)
    {
        return {at(0, channel), at(1, channel), HAS_ACTIVATION_WEIGHT ? at(2, channel) : 0};
    }

    static INLINE void set_sums(int channel, const GradSums &sums)
    {
        at(0, channel) = sums.bias;
        at(1, channel) = sums.weight;
        if constexpr (HAS_ACTIVATION_WEIGHT)
            at(2, channel) = sums.activation_weight;
    }

    INLINE Affine operator[](int channel) const
    {
        return {at(0, channel), HAS_BIAS ? at(1, channel) : 0,
                HAS_ACTIVATION_WEIGHT ? at(2, channel) : negative_slope};
    }
};

template <int TENSOR>
struct Loaded {
    Packed<TENSOR> steps[STEPS];

    INLINE Loaded(const NormParams &p, const Place &place, const Item &item, int stage)
    {
        UNROLL_STEPS
        for (int step = 0; step < STEPS; step++) {
            if constexpr (is_staged(TENSOR))
                steps[step] = slot<TENSOR>(stage, step);
            else
                steps[step] = Packed<TENSOR>(p, place.at(item, step));
        }
    }

    INLINE const Packed<TENSOR> &operator[](int step) const
    {
        return steps[step];
    }
};

template <int TENSOR>
INLINE void stage_tensor(const NormParams &p, const Place &place, const Item &item, int stage)
{
    if constexpr (is_staged(TENSOR)) {
        UNROLL_STEPS
        for (int step = 0; step < STEPS; step++)
            slot<TENSOR>(stage, step).start_load(p, place.at(item, step));
    }
}

INLINE void stage_batch(const NormParams &p, const NormTiling &tiling, const Place &place,
                        u32 batch, int stage)
{
    Item item(p, tiling, 0, 0, batch * LANES + place.lane);
    if (item.mask) {
        item.mask = FULL_MASK;
        stage_tensor<TENSOR_X>(p, place, item, stage);
        stage_tensor<TENSOR_Y>(p, place, item, stage);
        stage_tensor<TENSOR_ADDEND>(p, place, item, stage);
    }
    commit_stage();
}

// Two passes over the registers: the mean, and the deviations from it.
INLINE void find_scalings(const NormParams &p, const Place &place, const Loaded<TENSOR_X> &x,
                          FineScaling (&scalings)[PIXELS])
{
    Real means[PIXELS] = {};
    if constexpr (CENTRED) {
        place.each_element([&](int step, int i, int pixel) { means[pixel] += x[step][i]; });
        place.add_columns(means);
        UNROLL
        for (Real &mean : means)
            mean /= CHANNELS;
    }
    Real sums[CORRECTS_MEAN ? 2 * PIXELS : PIXELS] = {}; // of the squares, and of the deviations
    place.each_element([&](int step, int i, int pixel) {
        const Real deviation = x[step][i] - means[pixel];
        sums[pixel] = fma(deviation, deviation, sums[pixel]);
        if constexpr (CORRECTS_MEAN)
            sums[PIXELS + pixel] += deviation;
    });
    place.add_columns(sums);
    UNROLL
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        Real shift = 0;
        if constexpr (CORRECTS_MEAN)
            shift = sums[PIXELS + pixel] / CHANNELS;
        const Real variance = fma(sums[pixel], Real(1.0 / CHANNELS), -shift * shift);
        scalings[pixel] =
            BY_LENGTH ? FineScaling::by_length(p, sums[pixel])
                      : FineScaling::of(p, means[pixel], shift, variance < 0 ? 0 : variance);
    }
}

INLINE void forward(const NormParams &p, const Place &place, const AffineTable &table,
                    const Item &item, int stage)
{
    const Loaded<TENSOR_X> x(p, place, item, stage);
    const Loaded<TENSOR_ADDEND> addend(p, place, item, stage);
    FineScaling scalings[PIXELS];
    find_scalings(p, place, x, scalings);
    UNROLL_STEPS
    for (int step = 0; step < STEPS; step++) {
        if (!place.at(item, step).mask)
            continue;
        Real y[VECTOR];
        UNROLL
        for (int i = 0; i < VECTOR; i++) {
            const Affine affine = table[place.channel(step) + i % ITEM_CHANNELS];
            const Real value = affine.apply(scalings[i % PIXELS].normalize(x[step][i]),
                                            addend[step][i], has_tensor(TENSOR_ADDEND));
            y[i] = activate(value, ACTIVATION, affine.activation_parameter);
        }
        Packed<TENSOR_Y>(y).store(p, place.at(item, step));
    }
}

using ChannelSums = GradSums[STEPS][ITEM_CHANNELS];

INLINE void backward(const NormParams &p, const Place &place, const AffineTable &table,
                     const Item &item, int stage, ChannelSums &channel_sums)
{
    const Loaded<TENSOR_X> x(p, place, item, stage);
    const Loaded<TENSOR_Y> dy(p, place, item, stage);
    const Loaded<TENSOR_ADDEND> addend(p, place, item, stage);
    FineScaling scalings[PIXELS];
    find_scalings(p, place, x, scalings);

    Real weighted[STEPS][VECTOR] = {};
    Real sums[CENTRED ? 2 * PIXELS : PIXELS] = {}; // of weighted * normalized, and of weighted
    UNROLL_STEPS
    for (int step = 0; step < STEPS; step++) {
        if (!place.at(item, step).mask)
            continue;
        Real g[VECTOR];
        UNROLL
        for (int i = 0; i < VECTOR; i++) {
            const Affine affine = table[place.channel(step) + i % ITEM_CHANNELS];
            const Real normalized = scalings[i % PIXELS].normalize(x[step][i]);
            g[i] = channel_sums[step][i % ITEM_CHANNELS].add(
                affine, normalized, addend[step][i], has_tensor(TENSOR_ADDEND), dy[step][i]);
            weighted[step][i] = g[i] * affine.weight;
            sums[i % PIXELS] = fma(weighted[step][i], normalized, sums[i % PIXELS]);
            if constexpr (CENTRED)
                sums[PIXELS + i % PIXELS] += weighted[step][i];
        }
        Packed<TENSOR_DADDEND>(g).store(p, place.at(item, step));
    }
    if constexpr (!has_tensor(TENSOR_DX))
        return;

    place.add_columns(sums);
    UNROLL_STEPS
    for (int step = 0; step < STEPS; step++) {
        Real dx[VECTOR];
        UNROLL
        for (int i = 0; i < VECTOR; i++) {
            const FineScaling &scaling = scalings[i % PIXELS];
            const Real share = -scaling.inverse_deviation *
                               (BY_LENGTH ? scaling.is_long(p) : Real(1.0 / CHANNELS));
            const InputGrad input_grad = {scaling.inverse_deviation, share * sums[i % PIXELS],
                                          CENTRED ? share * sums[CENTRED * PIXELS + i % PIXELS]
                                                  : 0};
            dx[i] = input_grad(weighted[step][i], scaling.normalize(x[step][i]));
        }
        if (place.at(item, step).mask)
            Packed<TENSOR_DX>(dx).store(p, place.at(item, step));
    }
}

// The lanes of a warp add their sums by shuffles, and the warps then take turns to add theirs in
// the table, which is no longer needed.
INLINE void store_partials(const NormParams &p, const Place &place, ChannelSums &sums)
{
    UNROLL_STEPS
    for (int step = 0; step < STEPS; step++) {
        UNROLL
        for (GradSums &own : sums[step])
            own = {place.add_lanes(own.bias), place.add_lanes(own.weight),
                   HAS_ACTIVATION_WEIGHT ? place.add_lanes(own.activation_weight) : 0};
    }
    NO_UNROLL
    for (int lane = 0; lane < LANES; lane += WARP_LANES) {
        __syncthreads();
        UNROLL_STEPS
        for (int step = 0; step < STEPS; step++) {
            UNROLL
            for (int i = 0; i < ITEM_CHANNELS; i++)
                if (const int channel = place.channel(step) + i;
                    place.lane == lane && place.has(step))
                    AffineTable::set_sums(
                        channel, lane == 0 ? sums[step][i]
                                           : merge(AffineTable::sums(channel), sums[step][i]));
        }
    }
    __syncthreads();
    NO_UNROLL
    for (int channel = threadIdx.x; channel < CHANNELS; channel += NORM_THREADS)
        AffineTable::sums(channel).store_partial(p.partials, i64(blockIdx.x) * CHANNELS + channel);
}

// Overlaps the first pixels' trip to memory with that of the parameters.
INLINE void prefetch(const NormParams &p, const Place &place, const Item &first)
{
    UNROLL_STEPS
    for (int step = 0; step < STEPS; step++) {
        Packed<TENSOR_X>::prefetch(p, place.at(first, step));
        Packed<TENSOR_ADDEND>::prefetch(p, place.at(first, step));
        if constexpr (BACKWARD)
            Packed<TENSOR_Y>::prefetch(p, place.at(first, step));
    }
}

extern "C" __global__ void __launch_bounds__(NORM_THREADS, RESIDENT)
    fal_norm_pixels(const __grid_constant__ NormParams p, const __grid_constant__ NormTiling tiling)
{
    const Place place;
    launch_dependents();
    if constexpr (!STAGES)
        prefetch(p, place, Item(p, tiling, 0, 0, blockIdx.x * LANES + place.lane));
    grid_dependency_wait();
    if constexpr (STAGES)
        stage_batch(p, tiling, place, blockIdx.x, 0);
    const AffineTable table(p); // its loads would queue behind those of all stages
    NO_UNROLL
    for (int stage = 1; stage < STAGES; stage++)
        stage_batch(p, tiling, place, blockIdx.x + stage * gridDim.x, stage);
    ChannelSums sums = {};
    int stage = 0;
    NO_UNROLL
    for (u32 batch = blockIdx.x; batch < tiling.batches; batch += gridDim.x) {
        await_stages();
        const Item item(p, tiling, 0, 0, batch * LANES + place.lane);
        if constexpr (BACKWARD)
            backward(p, place, table, item, stage, sums);
        else
            forward(p, place, table, item, stage);
        if constexpr (STAGES) {
            stage_batch(p, tiling, place, batch + STAGES * gridDim.x, stage);
            stage = stage == STAGES - 1 ? 0 : stage + 1;
        }
    }
    if constexpr (SUMS)
        store_partials(p, place, sums);
}
