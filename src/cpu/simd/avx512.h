/* The operations of vector.h with AVX-512 F, BW, DQ and VL. */
#ifndef FAL_CPU_SIMD_AVX512_H
#define FAL_CPU_SIMD_AVX512_H

#include <immintrin.h>

#ifdef SIMD_DOUBLE
#define OP(name) _mm512_##name##_pd
#else
#define OP(name) _mm512_##name##_ps
#endif

enum { VECTOR_REGISTERS = 32 };

INLINE __mmask16 first_lanes(int count)
{
    return (__mmask16)((1U << count) - 1);
}

INLINE Vector vec_load_part(const Real *from, int count)
{
    return OP(maskz_loadu)(first_lanes(count), from);
}

INLINE void vec_store_part(Real *to, Vector values, int count)
{
    OP(mask_storeu)(to, first_lanes(count), values);
}

INLINE Vector vec_fma(Vector a, Vector b, Vector c)
{
    return OP(fmadd)(a, b, c);
}

INLINE Vector vec_shuffle(Vector a, Vector b, LaneNumbers order)
{
    return OP(permutex2var)(a, (__m512i)order, b);
}

#ifndef SIMD_DOUBLE
INLINE __m256i load_bits16(const uint16_t *from, int count)
{
    return __builtin_constant_p(count) && count == LANES
               ? _mm256_loadu_si256((const __m256i *)from)
               : _mm256_maskz_loadu_epi16(first_lanes(count), from);
}

INLINE void store_bits16(uint16_t *to, __m256i bits16, int count)
{
    if (count == LANES)
        _mm256_storeu_si256((__m256i *)to, bits16);
    else
        _mm256_mask_storeu_epi16(to, first_lanes(count), bits16);
}

INLINE Vector vec_load_float16(const uint16_t *from, int count)
{
    return _mm512_cvtph_ps(load_bits16(from, count));
}

INLINE Vector vec_load_bfloat16(const uint16_t *from, int count)
{
    return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_bits16(from, count)), 16);
}

INLINE void vec_store_float16(uint16_t *to, Vector values, int count)
{
    store_bits16(to, _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT), count);
}

typedef uint32_t FloatBits __attribute__((vector_size(64)));

/* Leaves each bfloat16 in the upper half of its lane. */
INLINE FloatBits round_to_bfloat16(Vector values)
{
    const __m512i bits = (__m512i)values;
    const __mmask16 is_odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000));
    const __m512i rounded = _mm512_mask_add_epi32((__m512i)((FloatBits)bits + 0x7fff), is_odd, bits,
                                                  _mm512_set1_epi32(0x8000));
    const __mmask16 is_nan = _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q);
    return (FloatBits)_mm512_mask_or_epi32(rounded, is_nan, bits, _mm512_set1_epi32(0x400000));
}

INLINE void vec_store_bfloat16(uint16_t *to, Vector values, int count)
{
    store_bits16(to, _mm512_cvtepi32_epi16((__m512i)(round_to_bfloat16(values) >> 16)), count);
}

INLINE __mmask32 first_values(int count)
{
    return (__mmask32)((UINT64_C(1) << count) - 1);
}

/* Of up to two vectors' worth, the values at even places or at odd ones. They need no shuffle. */
INLINE Vector vec_load_alternate_bfloat16(const uint16_t *from, int count, bool odd)
{
    const FloatBits pairs = (FloatBits)_mm512_maskz_loadu_epi16(first_values(count), from);
    return (Vector)(odd ? pairs & 0xffff0000 : pairs << 16);
}

INLINE void vec_store_alternate_bfloat16(uint16_t *to, Vector even, Vector odd, int count)
{
    const FloatBits pairs = round_to_bfloat16(even) >> 16 | (round_to_bfloat16(odd) & 0xffff0000);
    _mm512_mask_storeu_epi16(to, first_values(count), (__m512i)pairs);
}
#endif

#undef OP

#endif
