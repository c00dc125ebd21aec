/* The activations of all CPU engines, and their derivatives. `parameter` is the negative slope, or
 * the channels' activation weights. Double calls libm for each lane, and float evaluates
 * polynomials on whole vectors. */
#ifndef FAL_CPU_SIMD_ACTIVATION_H
#define FAL_CPU_SIMD_ACTIVATION_H

#include "cpu/simd/vector.h"

#include <math.h>

/* Snake is x + amplitude * sine^2. The sine and the cosine may both have the wrong sign. */
typedef struct {
    Vector sine, cosine, amplitude;
} Snake;

#ifdef SIMD_DOUBLE

static inline Vector vec_decay(Vector x)
{
    for (int i = 0; i < LANES; i++)
        x[i] = exp(-x[i]);
    return x;
}

static inline Vector vec_times_sigmoid(Vector factor, Vector x)
{
    return factor / (1 + vec_decay(x));
}

/* erfc(-x) is 1 + erf(x) without the cancellation in the negative tail. */
static inline Vector vec_normal_cdf(Vector x)
{
    for (int i = 0; i < LANES; i++)
        x[i] = 0.5 * erfc(-x[i] * M_SQRT1_2);
    return x;
}

INLINE Snake vec_sine_and_cosine(Vector angle)
{
    Real sine[LANES];
    Real cosine[LANES];
    for (int i = 0; i < LANES; i++) {
        sine[i] = sin(angle[i]);
        cosine[i] = cos(angle[i]);
    }
    return (Snake){.sine = vec_load(sine), .cosine = vec_load(cosine)};
}

#else

/* Adding it rounds a number below 2^22 to a whole one, and leaves that in the lowest bits. */
#define SHIFTER 0x1.8p23F

INLINE Vector vec_polynomial(Vector x, const float *coefficients, int degree)
{
    Vector sum = vec_broadcast(coefficients[degree]);
    UNROLL
    for (int i = degree - 1; i >= 0; i--)
        sum = vec_fma(sum, x, vec_broadcast(coefficients[i]));
    return sum;
}

INLINE Vector vec_abs(Vector x)
{
    return vec_if_less(x, vec_zero(), -x, x);
}

/* exp(-x) for x >= 0, or 0 where that is below the normal numbers. It is 2^n exp(r) with a whole n
 * and a small r. */
INLINE Vector vec_decay(Vector x)
{
    typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
    static const float taylor[] = {1,        1,         1.F / 2,   1.F / 6,
                                   1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040};
    const float ln2_high = 0x1.62e4p-1F; /* short enough that its products with n are exact */
    const float ln2_low = (float)(M_LN2 - 0x1.62e4p-1);
    const Vector shifted = SHIFTER - x * (float)M_LOG2E;
    const Vector n = shifted - SHIFTER;
    const Vector r = (-x - n * ln2_high) - n * ln2_low;
    const Vector power = (Vector)(((Bits)shifted + 127) << 23);
    return vec_if_less(vec_broadcast(87), x, vec_zero(), vec_polynomial(r, taylor, 7) * power);
}

INLINE Vector vec_times_sigmoid(Vector factor, Vector x)
{
    const Vector decay = vec_decay(vec_abs(x));
    return vec_if_less(x, vec_zero(), factor * decay, factor) / (1 + decay);
}

/* The normal distribution has t p(t) exp(-x^2 / 2) beyond |x|, with t = 1 / (1 + |x| / 3). The
 * polynomial p interpolates at Chebyshev nodes. */
INLINE Vector vec_normal_cdf(Vector x)
{
    static const float p[] = {0.243027897F,   0.339554658F,   0.306690242F, 0.126034166F,
                              -0.0557992563F, -0.0743485092F, 0.021856238F, 0.044153963F,
                              -0.0209320821F, -0.0227666755F, 0.0190091779F};
    const Vector t = 3 / (3 + vec_abs(x));
    const Vector tail = t * vec_polynomial(t - 0.5F, p, 10) * vec_decay(0.5F * x * x);
    return vec_if_less(x, vec_zero(), tail, 1 - tail);
}

/* Whole half turns are taken off, which is exact. From 2^22 of them on, the rounding of the angle
 * has left nothing of its phase. */
INLINE Snake vec_sine_and_cosine(Vector angle)
{
    static const float sine[] = {1,           -1.F / 6,     1.F / 120,
                                 -1.F / 5040, 1.F / 362880, -1.F / 39916800.F};
    static const float cosine[] = {1,           -1.F / 2,       1.F / 24,         -1.F / 720,
                                   1.F / 40320, -1.F / 3628800, 1.F / 479001600.F};
    const Vector half_turns = angle * (float)M_1_PI;
    const Vector fraction = half_turns - ((half_turns + SHIFTER) - SHIFTER);
    const Vector rest =
        vec_if_less(vec_abs(half_turns), vec_broadcast(0x1p22F), fraction * (float)M_PI, angle * 0);
    return (Snake){.sine = rest * vec_polynomial(rest * rest, sine, 5),
                   .cosine = vec_polynomial(rest * rest, cosine, 6)};
}

#undef SHIFTER

#endif

INLINE Snake vec_snake(Vector x, Vector frequency)
{
    Snake snake = vec_sine_and_cosine(frequency * x);
    snake.amplitude = 1 / (frequency + (Real)1e-9);
    return snake;
}

/* GELU's tanh form is x * sigmoid(x * vec_gelu_gain(x, 1)). With 3, this is that logit's slope. */
INLINE Vector vec_gelu_gain(Vector x, int multiple)
{
    const double linear = M_2_SQRTPI * M_SQRT2;
    return (Real)linear + (Real)(multiple * 0.044715 * linear) * (x * x);
}

/* A NaN passes through each. */
INLINE Vector vec_activate(Vector x, fal_activation activation, Vector parameter)
{
    switch (activation) {
    case FAL_ACTIVATION_RELU:
        return vec_if_less(x, vec_zero(), vec_zero(), x);
    case FAL_ACTIVATION_LEAKY_RELU:
    case FAL_ACTIVATION_PRELU:
        return vec_if_less(x, vec_zero(), x * parameter, x);
    case FAL_ACTIVATION_SILU:
        return vec_times_sigmoid(x, x);
    case FAL_ACTIVATION_GELU:
        return x * vec_normal_cdf(x);
    case FAL_ACTIVATION_GELU_TANH:
        return vec_times_sigmoid(x, x * vec_gelu_gain(x, 1));
    case FAL_ACTIVATION_SNAKE: {
        const Snake snake = vec_snake(x, parameter);
        return vec_fma(snake.amplitude * snake.sine, snake.sine, x);
    }
    case FAL_ACTIVATION_NONE:
        break;
    }
    return x;
}

/* The gradient of the activation's input x, from that of its output. At 0 and at a NaN it takes
 * the side that PyTorch takes. */
INLINE Vector vec_activation_grad(Vector x, fal_activation activation, Vector parameter,
                                  Vector grad)
{
    const Vector one = vec_broadcast(1);
    switch (activation) {
    case FAL_ACTIVATION_RELU:
        return (Vector)(~(LaneNumbers)(x <= vec_zero()) & (LaneNumbers)grad);
    case FAL_ACTIVATION_LEAKY_RELU:
    case FAL_ACTIVATION_PRELU:
        return vec_if_less(vec_zero(), x, grad, grad * parameter);
    case FAL_ACTIVATION_SILU: {
        const Vector sigmoid = vec_times_sigmoid(one, x);
        return grad * vec_fma(x * sigmoid, 1 - sigmoid, sigmoid);
    }
    case FAL_ACTIVATION_GELU: {
        const Vector density = (Real)(M_2_SQRTPI * M_SQRT1_2 / 2) * vec_decay(0.5F * x * x);
        return grad * vec_fma(x, density, vec_normal_cdf(x));
    }
    case FAL_ACTIVATION_GELU_TANH: {
        const Vector sigmoid = vec_times_sigmoid(one, x * vec_gelu_gain(x, 1));
        return grad * vec_fma(x * sigmoid * (1 - sigmoid), vec_gelu_gain(x, 3), sigmoid);
    }
    case FAL_ACTIVATION_SNAKE: {
        const Snake snake = vec_snake(x, parameter);
        return grad * vec_fma(2 * parameter * snake.amplitude * snake.sine, snake.cosine, one);
    }
    case FAL_ACTIVATION_NONE:
        break;
    }
    return grad;
}

/* The elements' terms in the gradient of the activation's weight. */
INLINE Vector vec_activation_weight_grad(Vector x, fal_activation activation, Vector parameter,
                                         Vector grad)
{
    if (activation == FAL_ACTIVATION_PRELU)
        return vec_if_less(vec_zero(), x, vec_zero(), x * grad);
    if (activation != FAL_ACTIVATION_SNAKE)
        return vec_zero();
    const Snake snake = vec_snake(x, parameter);
    const Vector ratio = snake.amplitude * snake.sine;
    return grad * ratio * (2 * x * snake.cosine - ratio);
}

#endif
