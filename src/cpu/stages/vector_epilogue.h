/* The epilogue of every CPU engine, on one vector of accumulators:
 *
 *     result = activation(alpha * acc + bias + beta * addend)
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
    bool has_bias, has_addend;
} Epilogue;

INLINE Epilogue make_epilogue(const Operands *operands, fal_activation activation, bool has_bias,
                              bool has_addend)
{
    return (Epilogue){(Real)operands->alpha,
                      (Real)operands->beta,
                      (Real)operands->negative_slope,
                      activation,
                      has_bias,
                      has_addend};
}

/* Whether it is alpha alone, as in most gradients. That is worth a loop of its own. */
INLINE bool is_scaling(const Epilogue *epilogue)
{
    return !epilogue->has_bias && !epilogue->has_addend && !epilogue->activation;
}

INLINE Vector vec_epilogue(const Epilogue *epilogue, Vector acc, Vector bias, Vector addend)
{
    const Vector alpha = vec_broadcast(epilogue->alpha);
    acc = epilogue->has_bias ? vec_fma(acc, alpha, bias) : acc * alpha;
    if (epilogue->has_addend)
        acc = vec_fma(addend, vec_broadcast(epilogue->beta), acc);
    return vec_activate(acc, epilogue->activation, vec_broadcast(epilogue->negative_slope));
}

#endif
