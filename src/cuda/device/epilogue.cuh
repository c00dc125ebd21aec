// The epilogue of every kernel:
//
//     accumulator -> scale, bias -> addend -> activation -> round -> store
//
// A kernel with a tile of accumulators owns only the way to memory: it loads the addend and stores
// the result in the order that suits it. It is compiled for one chain of steps, which
// fal_source_define_epilogue names. Other kernels read the chain at run time, and call `write`.
#pragma once
#include "cuda/device/activation.cuh"

// What the epilogue takes from one channel. A term that the chain lacks is never used.
struct ChannelTerms {
    Real scale, bias, activation_weight;
};

class Epilogue
{
    const EpilogueParams &p;

    INLINE EpilogueChain chain() const
    {
#ifdef FIXED_EPILOGUE
        return {SCALED,
                BIAS_TYPE,
                HAS_ADDEND,
                ACTIVATION,
                RESULT_TYPE,
                SCALE_TYPE,
                ACTIVATION_WEIGHT_TYPE};
#else
        return p.chain;
#endif
    }

    static INLINE Real value_of(const Scalar &scalar)
    {
        if constexpr (TYPE == TYPE_FLOAT64)
            return scalar.f64;
        else
            return scalar.f32;
    }

    static INLINE Real term(const PerChannel &tensor, int type, i64 channel)
    {
        if (type == TYPE_NONE)
            return 0;
#ifdef FIXED_EPILOGUE // see Source.loads_bias
        return load_non_coherent(tensor.data, channel * tensor.stride, type);
#else
        return load_constant(tensor.data, channel * tensor.stride, type);
#endif
    }

  public:
    INLINE explicit Epilogue(const EpilogueParams &p) : p(p)
    {
    }

    INLINE Real activation_weight(i64 channel) const
    {
        return term(p.activation_weight, chain().activation_weight_type, channel);
    }

    INLINE ChannelTerms terms(i64 channel) const
    {
        return {term(p.scale, chain().scale_type, channel),
                term(p.bias, chain().bias_type, channel), activation_weight(channel)};
    }

    // The element at this offset, or 0 without an addend.
    INLINE Real addend_at(i64 offset) const
    {
        return chain().has_addend ? load(p.addend.data, offset, chain().result_type) : 0;
    }

    // The chain in two parts, for a kernel that meets the addend only after a trip through shared
    // memory.
    INLINE Real scale_and_bias(Real accumulator, const ChannelTerms &terms) const
    {
        Real factor = chain().scaled ? value_of(p.alpha) : 1;
        if (chain().scale_type != TYPE_NONE)
            factor *= terms.scale;
        return chain().bias_type == TYPE_NONE ? factor * accumulator
                                              : fma(factor, accumulator, terms.bias);
    }

    INLINE Real add_and_activate(Real value, Real addend, Real activation_weight) const
    {
        if (chain().has_addend)
            value = fma(value_of(p.beta), addend, value);
        const bool weighted = chain().activation_weight_type != TYPE_NONE;
        return activate(value, chain().activation,
                        weighted ? activation_weight : value_of(p.negative_slope));
    }

    // All up to the rounding.
    INLINE Real apply(Real accumulator, const ChannelTerms &terms, Real addend) const
    {
        return add_and_activate(scale_and_bias(accumulator, terms), addend,
                                terms.activation_weight);
    }

    INLINE void store_at(i64 offset, Real value) const
    {
        store(p.out.data, offset, value, chain().result_type);
    }

    // The whole chain for one element.
    INLINE void write(const i64 (&index)[5], Real accumulator) const
    {
        store_at(offset(p.out.strides, index),
                 apply(accumulator, terms(index[1]), addend_at(offset(p.addend.strides, index))));
    }
};
