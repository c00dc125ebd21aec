/* Operations on vectors whose 16 lanes each hold a pair of bfloat16 values, for the files named
 * *.bf16.c (see cpu/runtime/isa.h). With SIMD_MODEL they are plain C.
 *
 *     pairs_load(p, n), pairs_store(p, v, n)   n in [0, 32] values; a load fills up with zeros
 *     pairs_load_half(p, n)                    the same for n up to 16; the rest is undefined
 *     pairs_zip(a, b, half)                    one half of a0 b0 a1 b1 ...
 *     pairs_round(a, b)                        two vectors of floats, one after the other
 *     pairs_least(a, b), pairs_most(a, b)      of unsigned integers
 *     pairs_dot(acc, a, b)                     vdpbf16ps, which takes subnormal operands and
 *                                              results for zeros */
#ifndef FAL_CPU_SIMD_PAIRS_H
#define FAL_CPU_SIMD_PAIRS_H

#include "cpu/simd/vector.h"

typedef uint16_t Pairs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t PairWords __attribute__((vector_size(VECTOR_BYTES)));

enum { PAIRED = 2 * LANES };

INLINE Vector pairs_first(Pairs pairs)
{
    return (Vector)((PairWords)pairs << 16);
}

INLINE Vector pairs_second(Pairs pairs)
{
    return (Vector)((PairWords)pairs & 0xffff0000);
}

INLINE Pairs pairs_broadcast(const uint16_t *pair)
{
    uint32_t word;
    memcpy(&word, pair, sizeof word);
    return (Pairs)((PairWords){0} + word);
}

INLINE Pairs round_separately(Vector a, Vector b)
{
    union {
        uint16_t values[PAIRED];
        Pairs pairs;
    } rounded;
    vec_store_bfloat16(rounded.values, a, LANES);
    vec_store_bfloat16(rounded.values + LANES, b, LANES);
    return rounded.pairs;
}

#ifdef SIMD_MODEL
#define BF16_NAME(name) name##_model

INLINE Pairs pairs_load(const uint16_t *from, int count)
{
    Pairs pairs = {0};
    memcpy(&pairs, from, (size_t)count * sizeof *from);
    return pairs;
}

INLINE Pairs pairs_load_half(const uint16_t *from, int count)
{
    return pairs_load(from, count);
}

INLINE void pairs_store(uint16_t *to, Pairs pairs, int count)
{
    memcpy(to, &pairs, (size_t)count * sizeof *to);
}

INLINE Pairs pairs_zip(Pairs a, Pairs b, int half)
{
    Pairs zipped = {0};
    for (int i = 0; i < PAIRED; i++)
        zipped[i] = i % 2 ? b[half * LANES + i / 2] : a[half * LANES + i / 2];
    return zipped;
}

INLINE Pairs pairs_round(Vector a, Vector b)
{
    return round_separately(a, b);
}

INLINE Pairs pairs_least(Pairs a, Pairs b)
{
    for (int i = 0; i < PAIRED; i++)
        a[i] = a[i] < b[i] ? a[i] : b[i];
    return a;
}

INLINE Pairs pairs_most(Pairs a, Pairs b)
{
    return ~pairs_least(~a, ~b);
}

INLINE Vector vec_flush(Vector values)
{
    const PairWords bits = (PairWords)values;
    const PairWords is_subnormal = (PairWords)((LaneNumbers)((bits & 0x7f800000) - 1) >> 31);
    return (Vector)(bits & ~(is_subnormal >> 1));
}

INLINE Pairs pairs_flush(Pairs pairs)
{
    return pairs & ~(-(((pairs & 0x7f80) - 1) >> 15) >> 1);
}

/* A product of two bfloat16 values is exact, unless it underflows. */
INLINE Vector pairs_dot(Vector acc, Pairs a, Pairs b)
{
    a = pairs_flush(a);
    b = pairs_flush(b);
    acc = vec_flush(pairs_second(a) * pairs_second(b) + vec_flush(acc));
    return vec_flush(pairs_first(a) * pairs_first(b) + acc);
}
#else
#define BF16_NAME(name) name##_native

INLINE Pairs pairs_load(const uint16_t *from, int count)
{
    if (__builtin_constant_p(count) && count == PAIRED)
        return (Pairs)_mm512_loadu_si512(from);
    return (Pairs)_mm512_maskz_loadu_epi16(first_values(count), from);
}

INLINE Pairs pairs_load_half(const uint16_t *from, int count)
{
    return (Pairs)_mm512_castsi256_si512(load_bits16(from, count));
}

INLINE void pairs_store(uint16_t *to, Pairs pairs, int count)
{
    if (__builtin_constant_p(count) && count == PAIRED)
        _mm512_storeu_si512(to, (__m512i)pairs);
    else
        _mm512_mask_storeu_epi16(to, first_values(count), (__m512i)pairs);
}

INLINE Pairs pairs_zip(Pairs a, Pairs b, int half)
{
    const LaneNumbers order = (lane_numbers() + half * LANES) * 0x10001 + (PAIRED << 16);
    return (Pairs)_mm512_permutex2var_epi16((__m512i)a, (__m512i)order, (__m512i)b);
}

/* vcvtne2ps2bf16 would flush a subnormal. */
INLINE Pairs pairs_round(Vector a, Vector b)
{
    enum { SUBNORMAL = 0x20 };
    const bool normal = _kortestz_mask16_u8(_mm512_fpclass_ps_mask(a, SUBNORMAL),
                                            _mm512_fpclass_ps_mask(b, SUBNORMAL));
    return __builtin_expect(normal, 1) ? (Pairs)_mm512_cvtne2ps_pbh(b, a) : round_separately(a, b);
}

INLINE Pairs pairs_least(Pairs a, Pairs b)
{
    return (Pairs)_mm512_min_epu16((__m512i)a, (__m512i)b);
}

INLINE Pairs pairs_most(Pairs a, Pairs b)
{
    return (Pairs)_mm512_max_epu16((__m512i)a, (__m512i)b);
}

INLINE Vector pairs_dot(Vector acc, Pairs a, Pairs b)
{
    return _mm512_dpbf16_ps(acc, (__m512bh)a, (__m512bh)b);
}
#endif

#endif
