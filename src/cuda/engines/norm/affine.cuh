// What a norm does to one element once it has the statistics, and the sums of its backward pass.
#pragma once
#include "cuda/device/activation.cuh"
#include "cuda/engines/norm/params.h"
#include "cuda/stages/statistics.cuh"

constexpr bool HAS_ACTIVATION_WEIGHT =
    ACTIVATION == ACTIVATION_PRELU || ACTIVATION == ACTIVATION_SNAKE;

INLINE Real inverse_root(Real square)
{
    return IS_16_BIT ? rsqrtf(square) : 1 / sqrt(square);
}

INLINE i64 set_of(const NormParams &p, i64 sample, i64 channel)
{
    const i64 index = sample * p.channels + channel;
    return p.group == 1 ? index : index / p.group;
}

// The channel by the caller's count, which differs in a flattened tensor.
INLINE i64 caller_channel(const NormParams &p, i64 channel)
{
    u32 index = channel;
    take(index, p.repeats);
    return p.repeats.value > 1 ? index : channel;
}

// A channel's parameters.
struct Affine {
    Real weight, bias, activation_parameter;

    // Loads that are under way.
    struct Bits {
        ChannelBits weight, bias, activation_weight;
    };

    static INLINE Bits start_load(const NormParams &p, i64 channel)
    {
        const Parameters &from = p.parameters;
        channel = caller_channel(p, channel);
        return {{from.weight, channel},
                {from.bias, channel},
                HAS_ACTIVATION_WEIGHT ? ChannelBits(from.activation_weight, channel)
                                      : ChannelBits()};
    }

    static INLINE Affine of(const NormParams &p, const Bits &bits)
    {
        const Parameters &from = p.parameters;
        return {bits.weight.value(from.weight, 1), bits.bias.value(from.bias, 0),
                HAS_ACTIVATION_WEIGHT
                    ? bits.activation_weight.value(from.activation_weight, p.negative_slope)
                    : Real(p.negative_slope)};
    }

    static INLINE Affine of(const NormParams &p, i64 channel)
    {
        return of(p, start_load(p, channel));
    }

    static INLINE void prefetch(const NormParams &p, i64 channel)
    {
        channel = caller_channel(p, channel);
        prefetch_channel(p.parameters.weight, channel);
        prefetch_channel(p.parameters.bias, channel);
        if constexpr (HAS_ACTIVATION_WEIGHT)
            prefetch_channel(p.parameters.activation_weight, channel);
    }

    // The input of the activation. Both passes must get the same bits here, or they would disagree
    // on the side of a ReLU.
    INLINE Real apply(Real normalized, Real addend, bool has_addend) const
    {
        const Real value = fma(normalized, weight, bias);
        return has_addend ? value + addend : value;
    }
};

// The statistics of a channel's set.
struct Scaling {
    Real mean = 0, inverse_deviation = 1;

    static INLINE Scaling of(const NormParams &p, Real mean, Real variance)
    {
        return {mean, inverse_root(variance + Real(p.epsilon))};
    }

    // From the running statistics, from those that a kernel before has left, or none.
    static INLINE Scaling stored(const NormParams &p, i64 set, i64 channel)
    {
        const Statistics &from = p.statistics;
        if (p.frozen)
            return of(p, load_channel(from.running_mean, caller_channel(p, channel)),
                      load_channel(from.running_variance, caller_channel(p, channel)));
        const Real *const data = static_cast<const Real *>(from.data);
        return data ? of(p, data[set], data[from.sets + set]) : Scaling{};
    }

    // The mean is subtracted first: folded into the bias, it would cancel digits that matter.
    INLINE Real normalize(Real x) const
    {
        return (x - mean) * inverse_deviation;
    }
};

// Statistics that are never stored can keep what rounding takes off the mean.
struct FineScaling : Scaling {
    Real correction = 0; // of the normalized value

    static INLINE FineScaling of(const NormParams &p, Real mean, Real rest, Real variance)
    {
        const Scaling scaling = Scaling::of(p, mean, variance);
        return {scaling, rest == 0 ? 0 : -rest * scaling.inverse_deviation};
    }

    // That of an L2 norm, from the sum of a pixel's squares.
    static INLINE FineScaling by_length(const NormParams &p, Real squares)
    {
        const Real inverse = inverse_root(squares);
        return {{0, inverse > Real(p.inverse_epsilon) ? Real(p.inverse_epsilon) : inverse}};
    }

    // Whether an L2 norm divides by the length, and not by epsilon.
    INLINE bool is_long(const NormParams &p) const
    {
        return inverse_deviation < Real(p.inverse_epsilon);
    }

    INLINE Real normalize(Real x) const
    {
        return fma(x - mean, inverse_deviation, correction);
    }
};

// With g the gradient of the activation's input, the sums of g, of g times the normalized x, and of
// the activation weight's terms. Over a channel they are the gradients of its parameters.
struct GradSums {
    Real bias, weight, activation_weight;

    // Adds an element, and gives its g.
    INLINE Real add(const Affine &affine, Real normalized, Real addend, bool has_addend, Real dy)
    {
        const Real value = affine.apply(normalized, addend, has_addend);
        const Real g = activation_grad(value, ACTIVATION, affine.activation_parameter, dy);
        bias += g;
        weight = fma(g, normalized, weight);
        if constexpr (HAS_ACTIVATION_WEIGHT)
            activation_weight +=
                activation_weight_grad(value, ACTIVATION, affine.activation_parameter, dy);
        return g;
    }

    // Summed over a set, these give the part of dx that flows through its statistics.
    INLINE GradSums times(Real channel_weight) const
    {
        return {bias * channel_weight, weight * channel_weight, 0};
    }

    INLINE void store_partial(const PartialPlanes &planes, i64 index) const
    {
        partial_at(planes, 0, index) = bias;
        partial_at(planes, 1, index) = weight;
        partial_at(planes, 2, index) = activation_weight;
    }

    INLINE void store_grads(const NormParams &p, i64 channel) const
    {
        store_channel(p.grads.bias, channel, bias);
        store_channel(p.grads.weight, channel, weight);
        if (!p.shared_activation_weight)
            store_channel(p.grads.activation_weight, channel, activation_weight);
    }
};

INLINE GradSums merge(const GradSums &a, const GradSums &b)
{
    return {a.bias + b.bias, a.weight + b.weight, a.activation_weight + b.activation_weight};
}

// dx = (weight * g - mean(weight * g) - normalized * mean(weight * g * normalized)) / deviation,
// with the means over the set.
struct InputGrad {
    Real of_g, of_normalized, constant;

    static INLINE InputGrad of(Real inverse_deviation, Real weight, const GradSums &set, Real count)
    {
        return {weight * inverse_deviation, -inverse_deviation * (set.weight / count),
                -inverse_deviation * (set.bias / count)};
    }

    INLINE Real operator()(Real g, Real normalized) const
    {
        return fma(of_g, g, fma(of_normalized, normalized, constant));
    }
};
