// Any norm without workspace, for what the other kernels cannot take. It is slow: a block has a
// whole set, or a whole channel if it SUMS the parameters' gradients, and loads element by element.
#include "cuda/device/reduce.cuh"
#include "cuda/engines/norm/affine.cuh"

constexpr int SHORT_SUM = 1024; // terms that gather before they move on to the total

// Ranges of pixels and channels. Pixels are counted through all samples.
struct Box {
    i64 first_pixel, pixels, first_channel, channels;
};

struct Point {
    const NormParams &p;
    i64 pixel, channel;

    INLINE i64 offset(int tensor) const
    {
        i64 rest = pixel, sum = channel * p.tensors[tensor].channel;
        UNROLL
        for (int i = 0; i < RANK; i++)
            sum += take(rest, p.sizes[i]) * p.tensors[tensor].digits[i];
        return sum + rest * p.tensors[tensor].sample;
    }

    INLINE Real get(int tensor) const
    {
        return tensor_type(tensor)
                   ? load(p.tensors[tensor].data, offset(tensor), tensor_type(tensor))
                   : 0;
    }

    INLINE void set(int tensor, Real value) const
    {
        if (tensor_type(tensor))
            store(p.tensors[tensor].data, offset(tensor), value, tensor_type(tensor));
    }

    // Adds the element to the sums, and gives its g.
    INLINE Real add_to(GradSums &sums, const FineScaling &scaling) const
    {
        return sums.add(Affine::of(p, channel), scaling.normalize(get(TENSOR_X)),
                        get(TENSOR_ADDEND), tensor_type(TENSOR_ADDEND), get(TENSOR_Y));
    }
};

// Merges what `term` gives for every `step`-th element of a box.
template <class Value, class Term>
INLINE Value merge_terms(const NormParams &p, const Box &box, i64 index, int step, const Term &term)
{
    Value total = {};
    while (index < box.pixels * box.channels) {
        Value part = {};
        NO_UNROLL
        for (int i = 0; i < SHORT_SUM && index < box.pixels * box.channels; i++, index += step)
            part = merge(part, term(Point{p, box.first_pixel + index % box.pixels,
                                          box.first_channel + index / box.pixels}));
        total = merge(total, part);
    }
    return total;
}

template <class Value, class Term>
INLINE Value merge_in_block(const NormParams &p, const Box &box, const Term &term)
{
    __shared__ Value totals[NORM_THREADS];
    __syncthreads();
    totals[threadIdx.x] = merge_terms<Value>(p, box, threadIdx.x, NORM_THREADS, term);
    reduce_rows<NORM_THREADS>(totals, NORM_THREADS, 1);
    return totals[0];
}

// Elements are taken about the box's first, so that a large mean costs no digits.
struct PivotedMoments {
    Real pivot;
    Moments about;

    template <bool IN_BLOCK>
    static INLINE PivotedMoments of(const NormParams &p, const Box &box)
    {
        const Real pivot = Point{p, box.first_pixel, box.first_channel}.get(TENSOR_X);
        const auto term = [&](const Point &at) { return Moments{1, at.get(TENSOR_X) - pivot, 0}; };
        return {pivot, IN_BLOCK ? merge_in_block<Moments>(p, box, term)
                                : merge_terms<Moments>(p, box, 0, 1, term)};
    }

    INLINE Moments moments() const
    {
        return {about.count, pivot + about.mean, about.m2};
    }

    INLINE FineScaling pixel_scaling(const NormParams &p) const
    {
        const Real mean = pivot + about.mean;
        if constexpr (BY_LENGTH)
            return FineScaling::by_length(p, fma(mean * about.count, mean, about.m2));
        return CENTRED ? FineScaling::of(p, mean, pivot - mean + about.mean, about.variance())
                       : FineScaling::of(p, 0, 0, fma(mean, mean, about.variance()));
    }
};

INLINE Box box_of(const NormParams &p, i64 set)
{
    if constexpr (PER_PIXEL)
        return {set, 1, 0, p.channels};
    const i64 first_channel = take(set, p.channels / p.group) * p.group;
    return {set * p.pixels, p.pixels, first_channel, p.group};
}

// The caller's moments are those of each channel, in one part or in one for each sample.
INLINE Moments merge_given(const NormParams &p, i64 set)
{
    const SetEntries entries(p.partials, p.group, set);
    const Real count = p.pixels / p.partials.parts;
    return merge_in_block<Moments>(p, {0, p.partials.parts * p.group, 0, 1}, [&](const Point &at) {
        const i64 index = entries.index_of(at.pixel);
        return Moments{count, partial_at(p.partials, 0, index),
                       partial_at(p.partials, 1, index) * count};
    });
}

INLINE FineScaling find_scaling(const NormParams &p, i64 set, const Box &box)
{
    if constexpr (PER_PIXEL)
        return PivotedMoments::of<true>(p, box).pixel_scaling(p);
    if constexpr (BACKWARD || !HAS_STATISTICS)
        return {Scaling::stored(p, set_of(p, box.first_pixel / p.pixels, box.first_channel),
                                box.first_channel)};
    const Moments moments =
        p.partials.data ? merge_given(p, set) : PivotedMoments::of<true>(p, box).moments();
    if (threadIdx.x == 0)
        write_statistics(p.statistics, set, moments);
    return {Scaling::of(p, moments.mean, moments.variance())};
}

INLINE void compute_set(const NormParams &p, i64 set)
{
    const Box box = box_of(p, set);
    const FineScaling scaling = find_scaling(p, set, box);
    GradSums sums = {};
    if constexpr (BACKWARD && HAS_STATISTICS) {
        sums = merge_in_block<GradSums>(p, box, [&](const Point &at) {
            GradSums term = {};
            at.add_to(term, scaling);
            return term.times(Affine::of(p, at.channel).weight);
        });
        sums.bias = CENTRED ? sums.bias : 0;
        sums.weight *= !BY_LENGTH ? 1 : scaling.is_long(p) ? box.channels : 0;
    }
    if constexpr (!tensor_type(TENSOR_Y))
        return;
    merge_terms<GradSums>(p, box, threadIdx.x, NORM_THREADS, [&](const Point &at) {
        const Affine affine = Affine::of(p, at.channel);
        const Real normalized = scaling.normalize(at.get(TENSOR_X));
        GradSums unused = {};
        if constexpr (BACKWARD) {
            const Real g = at.add_to(unused, scaling);
            const InputGrad dx = InputGrad::of(scaling.inverse_deviation, affine.weight, sums,
                                               box.pixels * box.channels);
            at.set(TENSOR_DADDEND, g);
            at.set(TENSOR_DX, HAS_STATISTICS ? dx(g, normalized) : dx.of_g * g);
        } else {
            const Real value =
                affine.apply(normalized, at.get(TENSOR_ADDEND), tensor_type(TENSOR_ADDEND));
            at.set(TENSOR_Y, activate(value, ACTIVATION, affine.activation_parameter));
        }
        return unused;
    });
}

INLINE GradSums sum_channels(const NormParams &p, i64 first, i64 count)
{
    return merge_in_block<GradSums>(
        p, {0, p.samples * p.pixels, first, count}, [&](const Point &at) {
            const FineScaling scaling =
                PER_PIXEL ? PivotedMoments::of<false>(p, box_of(p, at.pixel)).pixel_scaling(p)
                          : FineScaling{Scaling::stored(
                                p, set_of(p, at.pixel / p.pixels, at.channel), at.channel)};
            GradSums term = {};
            at.add_to(term, scaling);
            return term;
        });
}

extern "C" __global__ void __launch_bounds__(NORM_THREADS)
    fal_norm_direct(const __grid_constant__ NormParams p)
{
    if constexpr (SUMS) {
        for (i64 channel = blockIdx.x; channel < p.channels; channel += gridDim.x) {
            const GradSums sums = sum_channels(p, channel, 1);
            if (threadIdx.x == 0)
                sums.store_grads(p, channel);
        }
        if (blockIdx.x == 0 && p.shared_activation_weight) {
            const GradSums sums = sum_channels(p, 0, p.channels);
            if (threadIdx.x == 0)
                store_channel(p.grads.activation_weight, 0, sums.activation_weight);
        }
    } else {
        for (i64 set = blockIdx.x; set < p.statistics.sets; set += gridDim.x)
            compute_set(p, set);
    }
}
