// Integers, and the element type that the constant TYPE names. No kernel includes a toolkit header:
// there may be none on the machine, and parsing them would take longer than all else.
#pragma once
#include "cuda/device/params.h"

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

constexpr int WARP = 32;
constexpr u32 ALL_LANES = ~0U;

template <bool CONDITION, class Yes, class No>
struct Choose {
    using Type = Yes;
};
template <class Yes, class No>
struct Choose<false, Yes, No> {
    using Type = No;
};

constexpr bool IS_16_BIT = TYPE == TYPE_FLOAT16 || TYPE == TYPE_BFLOAT16;
using Real = Choose<TYPE == TYPE_FLOAT64, double, float>::Type; // of the accumulators
using Element = Choose<IS_16_BIT, u16, Real>::Type;             // what memory holds

constexpr int ELEMENT_BYTES = sizeof(Element);

INLINE Real widen(Real value)
{
    return value;
}

INLINE float widen(u16 bits)
{
    if constexpr (TYPE == TYPE_BFLOAT16)
        return __uint_as_float(u32(bits) << 16);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// Rounds to the 16-bit type, to nearest with ties to even.
INLINE u16 narrow(float value)
{
    u16 bits;
    if constexpr (TYPE == TYPE_FLOAT16) {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    } else {
#if ARCH >= 80
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
        const u32 word = __float_as_uint(value);
        bits = value != value ? 0x7FFF : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
#endif
    }
    return bits;
}

// The same for two values, into one register.
INLINE u32 narrow_pair(float low, float high)
{
    u32 bits;
    if constexpr (ARCH < 80)
        bits = u32(narrow(high)) << 16 | narrow(low);
    else if constexpr (TYPE == TYPE_FLOAT16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// A new pair of 16-bit elements, one from each of two pairs: the low one (0) or the high one (1).
INLINE u32 pick_pair(u32 a, u32 b, int of_a, int of_b)
{
    return __byte_perm(a, b, (of_a ? 0x32 : 0x10) | (of_b ? 0x7600 : 0x5400));
}

INLINE u32 pick_pair(u32 a, u32 b, int of_both)
{
    return pick_pair(a, b, of_both, of_both);
}

// `type` is TYPE or, beside a 16-bit type, float32.
INLINE Real load(const void *data, i64 index, int type = TYPE)
{
    if (IS_16_BIT && type == TYPE)
        return widen(static_cast<const u16 *>(data)[index]);
    return static_cast<const Real *>(data)[index];
}

// The same by ld.global.nc, which lets the compiler merge loads and hoist them above stores. It is
// defined only for memory that nothing writes from the kernel's start on.
INLINE Real load_non_coherent(const void *data, i64 index, int type)
{
    if (IS_16_BIT && type == TYPE)
        return widen(__ldg(static_cast<const u16 *>(data) + index));
    return __ldg(static_cast<const Real *>(data) + index);
}

// For memory that this kernel never writes. If it starts early, its predecessor still may.
INLINE Real load_constant(const void *data, i64 index, int type = TYPE)
{
    return STARTS_EARLY ? load(data, index, type) : load_non_coherent(data, index, type);
}

INLINE void store(void *data, i64 index, Real value, int type = TYPE)
{
    if (IS_16_BIT && type == TYPE)
        static_cast<u16 *>(data)[index] = narrow(value);
    else
        static_cast<Real *>(data)[index] = value;
}

INLINE i64 offset(const i64 (&strides)[5], const i64 (&index)[5])
{
    i64 sum = 0;
    UNROLL
    for (int dim = 0; dim < 5; dim++)
        sum += index[dim] * strides[dim];
    return sum;
}

// Takes the innermost coordinate off a flat index.
template <class Index>
INLINE Index take(Index &index, Index size)
{
    const Index coordinate = index % size;
    index /= size;
    return coordinate;
}

INLINE u32 take(u32 &index, const Divisor &size)
{
    const u32 rest = (__umulhi(index, size.multiplier) + index) >> size.shift;
    const u32 coordinate = index - rest * size.value;
    index = rest;
    return coordinate;
}

// The element that comes `flat`-th in a dense tensor with channels first or last.
template <class Index, class Size>
INLINE void unravel(Index flat, const Size (&sizes)[5], bool channels_inner, i64 (&index)[5])
{
    if (channels_inner)
        index[1] = take(flat, sizes[1]);
    UNROLL
    for (int dim = 4; dim >= 2; dim--)
        index[dim] = take(flat, sizes[dim]);
    if (!channels_inner)
        index[1] = take(flat, sizes[1]);
    index[0] = flat;
}

// Programmatic dependent launch: from sm_90 on, a kernel may start while the one before it still
// runs, which hides its launch. Its Source must say that it `awaits`, and every thread must call
// this before it touches what an earlier kernel may still use, and must never read that by __ldg.
// The simulator checks both.
INLINE void grid_dependency_wait()
{
    if constexpr (ARCH >= 90)
        asm volatile("griddepcontrol.wait;" ::: "memory");
}

// Lets such a kernel start, once all blocks of this one have come here.
INLINE void launch_dependents()
{
    if constexpr (ARCH >= 90)
        asm volatile("griddepcontrol.launch_dependents;");
}

// Hides a value's origin, so that the compiler does not compute what depends on it ahead of a loop
// and then spill it.
INLINE int opaque(int value)
{
    asm volatile("" : "+r"(value));
    return value;
}

// Keeps the compiler from folding a pointer's origin into each access, in 64 bits.
template <class Target>
INLINE Target *opaque(Target *pointer)
{
    asm("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}
