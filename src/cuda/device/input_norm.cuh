// An input norm in the 16-bit types, for a kernel that applies it to what it has loaded:
//
//     input -> less the mean -> scale, bias -> INPUT_ACTIVATION -> round
//
// Folded into the bias, the mean would cancel digits that matter. stages/input_terms.cu makes the
// terms. Past the last channel they are zeros, up to a multiple of 64.
#pragma once
#include "cuda/device/activation.cuh"
#include "cuda/device/mma.cuh"

// To the 16-bit type and back. A bfloat16 is the upper half of its float.
INLINE float rounded(float value)
{
    return TYPE == TYPE_BFLOAT16 ? __uint_as_float(narrow_pair(0, value)) : widen(narrow(value));
}

// Those of one channel.
struct InputTerms {
    float mean, scale, bias;

    static INLINE InputTerms of(const InputNormParams &p, int sample, int channel)
    {
        const float4 *row = static_cast<const float4 *>(p.data) + i64(sample) * p.sample_pitch;
        const float4 terms = STARTS_EARLY ? row[channel] : __ldg(row + channel);
        return {terms.x, terms.y, terms.z};
    }

    // All up to the rounding.
    INLINE float apply(const InputNormParams &p, float x) const
    {
        return activate(fmaf(x - mean, scale, bias), INPUT_ACTIVATION, p.negative_slope);
    }
};

// Those of 8 neighbouring channels, for the 16 bytes that a pixel has of them.
struct QuadTerms {
    InputTerms each[8];

    INLINE void load(const InputNormParams &p, int sample, int first)
    {
        UNROLL
        for (int i = 0; i < 8; i++)
            each[i] = InputTerms::of(p, sample, first + i);
    }

    INLINE Quad apply(const InputNormParams &p, Quad quad) const
    {
        UNROLL
        for (int i = 0; i < 4; i++)
            quad.pairs[i] = narrow_pair(each[2 * i].apply(p, widen(u16(quad.pairs[i]))),
                                        each[2 * i + 1].apply(p, widen(u16(quad.pairs[i] >> 16))));
        return quad;
    }
};
