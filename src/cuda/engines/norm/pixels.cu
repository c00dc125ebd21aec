// Layer and RMS norm over the channels of each pixel, in both passes. Each tensor is moved once: a
// pixel stays in the registers of COLUMNS threads, each of which holds STEPS items of it.
//
// A warp has WARP_COLUMNS of those columns and adds them by shuffles. COLUMN_WARPS warps add theirs
// through shared memory. The other threads are lanes, which take other pixels. Blocks that sum
// the parameters' gradients are persistent, and leave partials for grad_sums.cu.
#include "cuda/device/reduce.cuh"
#include "cuda/engines/norm/affine.cuh"
#include "cuda/engines/norm/item.cuh"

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
        item.channel = channel(step);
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

// The parameters of all channels, in shared memory.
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

    INLINE Affine operator[](int channel) const
    {
        return {at(0, channel), HAS_BIAS ? at(1, channel) : 0,
                HAS_ACTIVATION_WEIGHT ? at(2, channel) : negative_slope};
    }
};

template <int TENSOR>
struct Loaded {
    Packed<TENSOR> steps[STEPS];

    INLINE Loaded(const NormParams &p, const Place &place, const Item &item)
    {
        UNROLL_STEPS
        for (int step = 0; step < STEPS; step++)
            steps[step] = Packed<TENSOR>(p, place.at(item, step));
    }

    INLINE const Packed<TENSOR> &operator[](int step) const
    {
        return steps[step];
    }
};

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
        scalings[pixel] = FineScaling::of(p, means[pixel], shift, variance < 0 ? 0 : variance);
    }
}

INLINE void forward(const NormParams &p, const Place &place, const AffineTable &table,
                    const Item &item)
{
    const Loaded<TENSOR_X> x(p, place, item);
    const Loaded<TENSOR_ADDEND> addend(p, place, item);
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
                     const Item &item, ChannelSums &channel_sums)
{
    const Loaded<TENSOR_X> x(p, place, item);
    const Loaded<TENSOR_Y> dy(p, place, item);
    const Loaded<TENSOR_ADDEND> addend(p, place, item);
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
            const Real share = -scaling.inverse_deviation * Real(1.0 / CHANNELS);
            const InputGrad input_grad = {scaling.inverse_deviation, share * sums[i % PIXELS],
                                          CENTRED ? share * sums[CENTRED * PIXELS + i % PIXELS]
                                                  : 0};
            dx[i] = input_grad(weighted[step][i], scaling.normalize(x[step][i]));
        }
        if (place.at(item, step).mask)
            Packed<TENSOR_DX>(dx).store(p, place.at(item, step));
    }
}

INLINE void store_partials(const NormParams &p, const Place &place, const ChannelSums &sums)
{
    __shared__ GradSums matrix[LANES * WIDTH];
    UNROLL_STEPS
    for (int step = 0; step < STEPS; step++) {
        UNROLL
        for (int i = 0; i < ITEM_CHANNELS; i++)
            matrix[place.lane * WIDTH + place.channel(0) + i] = sums[step][i];
        reduce_rows<NORM_THREADS>(matrix, LANES, WIDTH);
        NO_UNROLL
        for (int i = threadIdx.x; i < min(WIDTH, CHANNELS - step * WIDTH); i += NORM_THREADS)
            matrix[i].store_partial(p.partials, i64(blockIdx.x) * CHANNELS + step * WIDTH + i);
        __syncthreads();
    }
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
    prefetch(p, place, Item(p, tiling, 0, 0, blockIdx.x * LANES + place.lane));
    grid_dependency_wait();
    const AffineTable table(p);
    ChannelSums sums = {};
    NO_UNROLL
    for (u32 batch = blockIdx.x; batch < tiling.batches; batch += gridDim.x) {
        const Item item(p, tiling, 0, 0, batch * LANES + place.lane);
        if constexpr (BACKWARD)
            backward(p, place, table, item, sums);
        else
            forward(p, place, table, item);
    }
    if constexpr (SUMS)
        store_partials(p, place, sums);
}
