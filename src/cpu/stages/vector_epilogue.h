/* The epilogue of every CPU engine, on one vector of accumulators:
 *
 *     result = activation(alpha * scale * acc + bias + beta * addend)
 *
 * Callers load the operands and store the result, in the order that suits their tiles. A step
 * that they switch off with a constant costs nothing. */
#ifndef FAL_CPU_STAGES_VECTOR_EPILOGUE_H
#define FAL_CPU_STAGES_VECTOR_EPILOGUE_H

#include "cpu/simd/activation.h"
#include "problem/problem.h"

typedef struct {
    Real alpha, beta, negative_slope;
    fal_activation activation;
    bool has_bias, has_addend, has_scale;
} Epilogue;

/* Those that the epilogue lacks are never used. */
typedef struct {
    Vector bias, addend, scale, activation_weight;
} EpilogueInputs;

/* The caller then switches on the tensors that it has. */
INLINE Epilogue make_epilogue(const Operands *operands, fal_activation activation)
{
    return (Epilogue){.alpha = (Real)operands->alpha,
                      .beta = (Real)operands->beta,
                      .negative_slope = (Real)operands->negative_slope,
                      .activation = activation};
}

INLINE bool has_activation_weight(const Epilogue *epilogue)
{
    return epilogue->activation == FAL_ACTIVATION_PRELU ||
           epilogue->activation == FAL_ACTIVATION_SNAKE;
}

/* Whether it is alpha alone, as in most gradients. That is worth a loop of its own. */
INLINE bool is_scaling(const Epilogue *epilogue)
{
    return !epilogue->has_bias && !epilogue->has_addend && !epilogue->has_scale &&
           !epilogue->activation;
}

INLINE Vector vec_epilogue(const Epilogue *epilogue, Vector acc, const EpilogueInputs *inputs)
{
    const Vector factor =
        epilogue->has_scale ? epilogue->alpha * inputs->scale : vec_broadcast(epilogue->alpha);
    acc = epilogue->has_bias ? vec_fma(acc, factor, inputs->bias) : acc * factor;
    if (epilogue->has_addend)
        acc = vec_fma(inputs->addend, vec_broadcast(epilogue->beta), acc);
    return vec_activate(acc, epilogue->activation,
                        has_activation_weight(epilogue) ? inputs->activation_weight
                                                        : vec_broadcast(epilogue->negative_slope));
}

#endif
