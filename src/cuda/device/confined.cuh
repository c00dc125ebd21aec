// Keeps NaNs and infinities in their own windows where a weight matrix has structural zeros: those
// beside a band, between merged groups, or for taps that a phase lacks. Such a zero times an
// infinity is a NaN in an output that the plain sum leaves finite.
//
// Kernels multiply as if there were no such zeros, and look at a few accumulators afterwards. Only
// if one is not finite do they repeat the work, with the MMA below. To tell the two kinds of zero
// apart, packing writes a structural zero as -0, and a weight that is zero as +0.
#pragma once
#include "cuda/device/mma.cuh"

constexpr float STRUCTURAL_ZERO = -0.0F;

INLINE Element structural_zero()
{
    if constexpr (IS_16_BIT)
        return narrow(STRUCTURAL_ZERO);
    else
        return STRUCTURAL_ZERO;
}

// A weight as it is packed.
INLINE Real packed_weight(Real weight)
{
    return weight == 0 ? 0 : weight;
}

INLINE u16 packed_weight(u16 bits)
{
    return bits == narrow(STRUCTURAL_ZERO) ? 0 : bits;
}

INLINE bool is_structural_zero(Real packed)
{
    return packed == 0 && signbit(packed);
}

// Finds out whether MMAs have met a non-finite element of A. Each of them makes its whole row of
// accumulators non-finite, so one column tells. Huge finite values may raise a false alarm.
class NonFiniteProbe
{
    float sum = 0;

  public:
    INLINE void add(const float (&accumulators)[4])
    {
        sum = fmaf(accumulators[0], accumulators[2], sum);
    }

    INLINE bool found() const
    {
        return !isfinite(sum);
    }
};

// A pair of 16-bit floats, and tests on both that answer in their sign bits. Shifted right by one,
// such an answer is 2.0 or 0 in either type.
struct FloatPair {
    static constexpr u32 SIGNS = 0x80008000;
    static constexpr u32 INFINITE = TYPE == TYPE_FLOAT16 ? 0x7C00 : 0x7F80;

    u32 bits;

    INLINE u32 magnitude_from(u32 least) const
    {
        return ((bits & ~SIGNS) + (0x8000 - least) * 0x10001) & SIGNS;
    }

    INLINE u32 finite_or_zero() const
    {
        return bits & ~((magnitude_from(INFINITE) >> 15) * 0xFFFF);
    }

    INLINE u32 two_if_non_finite() const
    {
        return magnitude_from(INFINITE) >> 1;
    }

    INLINE u32 signed_two_if_infinite() const
    {
        return (magnitude_from(INFINITE) & ~magnitude_from(INFINITE + 1)) >> 1 | (bits & SIGNS);
    }

    INLINE u32 two_unless_structural_zero() const
    {
        return (magnitude_from(1) | (~bits & SIGNS)) >> 1;
    }

    INLINE u32 signed_two_unless_zero() const
    {
        return magnitude_from(1) >> 1 | (bits & SIGNS);
    }
};

template <u32 (FloatPair::*MAP)() const, class Fragment>
INLINE Fragment map_pairs(Fragment fragment)
{
    if constexpr (sizeof(Fragment) == sizeof(u32)) {
        return (FloatPair{fragment}.*MAP)();
    } else {
        UNROLL
        for (u32 &pair : fragment.pairs)
            pair = (FloatPair{pair}.*MAP)();
        return fragment;
    }
}

// mma_sync without the products of structural zeros. An accumulator that meets no non-finite
// element in its own terms gets the same bits as from mma_sync on finite data.
template <class A, class B>
INLINE void mma_sync_confined(float (&acc)[4], const A &a, const B &b)
{
    // A structural zero can only do harm by making a new NaN.
    float next[4] = {acc[0], acc[1], acc[2], acc[3]};
    mma_sync(next, a, b);
    bool new_nan = false;
    UNROLL
    for (int i = 0; i < 4; i++)
        new_nan |= isnan(next[i]) && !isnan(acc[i]);

    if (__any_sync(ALL_LANES, new_nan)) {
        // Count the non-finite terms. Their sum is infinite only if all are so, with one sign.
        float count[4] = {}, balance[4] = {};
        mma_sync(count, map_pairs<&FloatPair::two_if_non_finite>(a),
                 map_pairs<&FloatPair::two_unless_structural_zero>(b));
        mma_sync(balance, map_pairs<&FloatPair::signed_two_if_infinite>(a),
                 map_pairs<&FloatPair::signed_two_unless_zero>(b));
        UNROLL
        for (int i = 0; i < 4; i++)
            next[i] = acc[i];
        mma_sync(next, map_pairs<&FloatPair::finite_or_zero>(a), b);
        const float infinity = __uint_as_float(0x7F800000);
        UNROLL
        for (int i = 0; i < 4; i++)
            if (count[i] > 0)
                next[i] += (fabsf(balance[i]) == count[i] ? balance[i] : 0) * infinity;
    }
    UNROLL
    for (int i = 0; i < 4; i++)
        acc[i] = next[i];
}

// A kernel has one main loop for both MMAs. The confined one is rare, so its loops stay rolled up.
template <bool CONFINED, class A, class B>
INLINE void accumulate(float (&acc)[4], const A &a, const B &b)
{
    if constexpr (CONFINED)
        mma_sync_confined(acc, a, b);
    else
        mma_sync(acc, a, b);
}

// `count` must be the loop's own: from sm_100 on, NVRTC hangs on a much larger one.
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_UNLESS_CONFINED(count) PRAGMA(unroll(CONFINED ? 1 : (count)))

// It is also a function of its own, so that it takes no registers from the usual path.
#define COLD __device__ __noinline__

// Rolled-up loops index the accumulators at run time, which puts them in local memory. So they get
// a copy, and the originals stay in registers.
template <class Part, int COUNT>
INLINE void copy_accumulators(Part (&to)[COUNT], const Part (&from)[COUNT])
{
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        if constexpr (sizeof(Part) == sizeof(float))
            to[i] = from[i];
        else
            copy_accumulators(to[i], from[i]);
    }
}
