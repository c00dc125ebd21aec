// The activations and their derivatives. `parameter` is the negative slope, or the channel's
// activation weight.
//
// Beside 16-bit types they must keep up with memory. So they take at most two operations of the
// special function unit, and err by under 1e-5, which is far below the last of 16 bits.
#pragma once
#include "cuda/device/types.cuh"

constexpr double LOG2_E = 1.44269504088896340736;
constexpr double HALF_TURNS_PER_RADIAN = 0.31830988618379067154;

// GELU's tanh form is x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x^2)).
constexpr double GELU_LINEAR = 1.59576912160573071176; // sqrt(8 / pi)
constexpr double GELU_CUBIC = 0.044715 * GELU_LINEAR;

// With subnormals flushed, these two are one instruction each.
INLINE Real power_of_two(Real x)
{
    if constexpr (IS_16_BIT) {
        float power;
        asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(float(x)));
        return power;
    }
    return exp2(x);
}

INLINE Real divide(Real numerator, Real denominator)
{
    if constexpr (IS_16_BIT) {
        float reciprocal;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(float(denominator)));
        return numerator * reciprocal;
    }
    return numerator / denominator;
}

INLINE Real exponential(Real x)
{
    return IS_16_BIT ? power_of_two(x * Real(LOG2_E)) : exp(x);
}

INLINE Real times_sigmoid(Real factor, Real x)
{
    return divide(factor, 1 + exponential(-x));
}

// The normal distribution function. For 16-bit types, a minimax polynomial gives the logarithm of
// its tail: to 7e-6 up to 4 deviations, and to 8e-5 where float16 underflows.
INLINE Real normal_cdf(Real x)
{
    if constexpr (IS_16_BIT) {
        constexpr float COEFFICIENTS[] = {
            -1.56394617e-6F, 5.61698325e-5F, -8.88098846e-4F, 8.34399369e-3F,
            -5.36344126e-2F, -0.458774805F,  -1.15113974F,    -1};
        float logarithm = COEFFICIENTS[0];
        UNROLL
        for (int i = 1; i < 8; i++)
            logarithm = fmaf(logarithm, fabsf(x), COEFFICIENTS[i]);
        const float tail = power_of_two(logarithm);
        return x < 0 ? tail : 1 - tail;
    } else {
        return erfc(x * Real(-0.70710678118654752440)) / 2;
    }
}

INLINE Real normal_density(Real x)
{
    if constexpr (IS_16_BIT) // with the logarithm of the factor below, it saves an instruction
        return power_of_two(fmaf(x * float(-LOG2_E / 2), x, -1.32574806F));
    return Real(0.39894228040143267794) * power_of_two(x * x * Real(-LOG2_E / 2));
}

INLINE Real gelu_logit(Real x)
{
    return x * fma(Real(GELU_CUBIC), x * x, Real(GELU_LINEAR));
}

// Snake is x + amplitude * sine^2. The wide types count half turns, since sin and cos carry a long
// path through local memory for large angles.
struct Snake {
    Real sine, cosine, amplitude;

    INLINE Snake(Real x, Real frequency) : amplitude(divide(1, frequency + Real(1e-9)))
    {
        const Real angle = frequency * x;
        if constexpr (IS_16_BIT) { // the error of __sinf is absolute, and would swamp a small sine
            sine = fabsf(angle) < 0x1p-7F ? angle : __sinf(angle);
            cosine = __cosf(angle);
        } else if constexpr (TYPE == TYPE_FLOAT32) {
            sine = sinpif(angle * float(HALF_TURNS_PER_RADIAN));
            cosine = cospif(angle * float(HALF_TURNS_PER_RADIAN));
        } else {
            sine = sinpi(angle * HALF_TURNS_PER_RADIAN);
            cosine = cospi(angle * HALF_TURNS_PER_RADIAN);
        }
    }
};

static_assert(ACTIVATION_COUNT == 8, "each activation needs a case in the functions below");

// A NaN passes through each.
INLINE Real activate(Real value, int activation, Real parameter)
{
    switch (activation) {
    case ACTIVATION_RELU:
        return value < 0 ? 0 : value;
    case ACTIVATION_LEAKY_RELU:
    case ACTIVATION_PRELU:
        return value < 0 ? value * parameter : value;
    case ACTIVATION_SILU:
        return times_sigmoid(value, value);
    case ACTIVATION_GELU:
        return value * normal_cdf(value);
    case ACTIVATION_GELU_TANH:
        return times_sigmoid(value, gelu_logit(value));
    case ACTIVATION_SNAKE: {
        const Snake snake(value, parameter);
        return fma(snake.amplitude * snake.sine, snake.sine, value);
    }
    default:
        return value;
    }
}

// The gradient of the activation's input `value`, from that of its output. At 0 and at a NaN it
// takes the side that PyTorch takes.
INLINE Real activation_grad(Real value, int activation, Real parameter, Real grad)
{
    switch (activation) {
    case ACTIVATION_RELU:
        return value <= 0 ? 0 : grad;
    case ACTIVATION_LEAKY_RELU:
    case ACTIVATION_PRELU:
        return value > 0 ? grad : grad * parameter;
    case ACTIVATION_SILU: {
        const Real sigmoid = times_sigmoid(1, value);
        return grad * fma(value * sigmoid, 1 - sigmoid, sigmoid);
    }
    case ACTIVATION_GELU:
        return grad * fma(value, normal_density(value), normal_cdf(value));
    case ACTIVATION_GELU_TANH: {
        const Real sigmoid = times_sigmoid(1, gelu_logit(value));
        const Real logit_slope = fma(Real(3 * GELU_CUBIC), value * value, Real(GELU_LINEAR));
        return grad * fma(value * sigmoid * (1 - sigmoid), logit_slope, sigmoid);
    }
    case ACTIVATION_SNAKE: {
        const Snake snake(value, parameter);
        return grad * fma(2 * parameter * snake.amplitude * snake.sine, snake.cosine, Real(1));
    }
    default:
        return grad;
    }
}

// One element's term in the gradient of the activation's weight.
INLINE Real activation_weight_grad(Real value, int activation, Real parameter, Real grad)
{
    switch (activation) {
    case ACTIVATION_PRELU:
        return value > 0 ? 0 : value * grad;
    case ACTIVATION_SNAKE: {
        const Snake snake(value, parameter);
        const Real ratio = snake.amplitude * snake.sine;
        return grad * ratio * (2 * value * snake.cosine - ratio);
    }
    default:
        return 0;
    }
}
