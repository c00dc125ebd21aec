// Up to 16 bytes of elements, which a thread loads or stores at once. Each access is predicated: a
// branch would keep the compiler from issuing several together.
#pragma once
#include "cuda/device/types.cuh"

using Word = Choose<TYPE == TYPE_FLOAT64, u64, u32>::Type; // an element, or two of 16 bits
constexpr int PER_WORD = sizeof(Word) / sizeof(Element);

INLINE Real element_of(Word word, bool upper)
{
    if constexpr (TYPE == TYPE_FLOAT64)
        return __longlong_as_double(word);
    else if constexpr (TYPE == TYPE_FLOAT32)
        return __uint_as_float(word);
    else if constexpr (TYPE == TYPE_BFLOAT16)
        return __uint_as_float(upper ? word & 0xFFFF0000 : word << 16);
    else
        return widen(u16(upper ? word >> 16 : word));
}

#define IF(condition, instruction)                                                                 \
    "{.reg .pred p; setp.ne.b32 p, " condition ", 0; @p " instruction ";}"
#define LOAD(shape, parts_list)                                                                    \
    asm(IF("%5", "ld.global." shape " " parts_list ", [%4]")                                       \
        : "+r"(parts[0]), "+r"(parts[1]), "+r"(parts[2]), "+r"(parts[3])                           \
        : "l"(from), "r"(int(present)))
#define STORE(shape, parts_list)                                                                   \
    asm volatile(IF("%5", "st.global." shape " [%4], " parts_list)::"r"(parts[0]), "r"(parts[1]),  \
                 "r"(parts[2]), "r"(parts[3]), "l"(to), "r"(int(present)))

template <int COUNT>
struct Vector {
    static constexpr int BYTES = COUNT * sizeof(Element);
    u32 parts[4] = {};

    // Unless `present`, all its words are `absent`.
    INLINE Vector(const Element *from, bool present, Word absent = 0)
    {
        UNROLL
        for (int i = 0; i < (BYTES + 3) / 4; i++)
            parts[i] = absent >> 32 * i % (8 * sizeof(Word));
        if constexpr (BYTES == 2)
            LOAD("u16", "%0");
        else if constexpr (BYTES == 4)
            LOAD("b32", "%0");
        else if constexpr (BYTES == 8)
            LOAD("v2.b32", "{%0, %1}");
        else
            LOAD("v4.b32", "{%0, %1, %2, %3}");
    }

    INLINE explicit Vector(const Real *values)
    {
        UNROLL
        for (int i = 0; i < (BYTES + 3) / 4; i++) {
            if constexpr (TYPE == TYPE_FLOAT64)
                parts[i] = u64(__double_as_longlong(values[i / 2])) >> i % 2 * 32;
            else if constexpr (TYPE == TYPE_FLOAT32)
                parts[i] = __float_as_uint(values[i]);
            else
                parts[i] = narrow_pair(values[2 * i], COUNT > 1 ? values[2 * i + 1] : 0);
        }
    }

    INLINE void store(Element *to, bool present) const
    {
        if constexpr (BYTES == 2)
            STORE("u16", "%0");
        else if constexpr (BYTES == 4)
            STORE("b32", "%0");
        else if constexpr (BYTES == 8)
            STORE("v2.b32", "{%0, %1}");
        else
            STORE("v4.b32", "{%0, %1, %2, %3}");
    }

    // The word that holds element i.
    INLINE Word word(int i) const
    {
        if constexpr (TYPE == TYPE_FLOAT64)
            return u64(parts[2 * i + 1]) << 32 | parts[2 * i];
        else
            return parts[i / PER_WORD];
    }
};

#undef IF
#undef LOAD
#undef STORE
