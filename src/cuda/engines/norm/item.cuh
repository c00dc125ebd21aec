// An item is what a thread loads at once from each tensor: VECTOR neighbouring channels of a pixel
// if the kernel runs ACROSS channels, and otherwise as many neighbouring pixels of a channel.
//
// Where rows are RAGGED, they start anywhere in a vector, but alike in all tensors. Items stay
// aligned, so those at the ends of a row hang over it, and have a mask.
#pragma once
#include "cuda/engines/norm/params.h"
#include "cuda/stages/statistics.cuh"

constexpr int ITEM_CHANNELS = ACROSS ? VECTOR : 1;
constexpr u32 FULL_MASK = (1 << VECTOR) - 1;

INLINE constexpr bool has_tensor(int tensor)
{
    return tensor_type(tensor) != TYPE_NONE;
}

// Elements from one of an item's to the next.
template <int TENSOR>
INLINE i64 element_stride(const NormParams &p)
{
    return is_vectorized(TENSOR) ? 1
           : ACROSS              ? p.tensors[TENSOR].channel
                                 : p.tensors[TENSOR].digits[0];
}

struct Item {
    u32 sample, channel;
    i64 pixel; // along the first digit
    u32 digits[RANK];
    u32 mask; // of the elements that exist

    Item() = default;

    INLINE Item(const NormParams &p, const NormTiling &tiling, u32 sample, u32 channel, u32 index)
        : sample(sample), channel(channel), pixel(0), mask(index < tiling.items ? FULL_MASK : 0)
    {
        UNROLL
        for (int i = 0; i < RANK; i++)
            digits[i] = i < RANK - 1 ? take(index, tiling.digits[i]) : index;
        const int early = RAGGED ? offset<TENSOR_X>(p) & (VECTOR - 1) : 0;
        pixel = ACROSS ? digits[0] : i64(digits[0]) * VECTOR - early;
        if constexpr (RAGGED) {
            mask &= digits[0] == 0 ? FULL_MASK << early : FULL_MASK;
            mask &= ~(FULL_MASK << max(min(p.sizes[0] - pixel, i64(VECTOR)), 0LL));
        }
    }

    template <int TENSOR>
    INLINE i64 offset(const NormParams &p) const
    {
        const NormTensor &tensor = p.tensors[TENSOR];
        i64 sum = sample * tensor.sample;
        sum += channel * (ACROSS ? element_stride<TENSOR>(p) : tensor.channel);
        sum += pixel * (ACROSS ? tensor.digits[0] : element_stride<TENSOR>(p));
        UNROLL
        for (int i = 1; i < RANK; i++)
            sum += digits[i] * tensor.digits[i];
        return sum;
    }

    // For an item that exists.
    INLINE bool has(int element) const
    {
        return !RAGGED || mask >> element & 1;
    }
};

// An item's elements as memory holds them. Those of 16 bits stay in pairs, since taking them apart
// would wait for the load.
template <int TENSOR>
class Packed
{
    static constexpr bool NARROW = IS_16_BIT && tensor_type(TENSOR) == TYPE;
    static constexpr bool PAIRED = NARROW && VECTOR > 1;
    static constexpr int WORDS = PAIRED ? VECTOR / 2 : VECTOR;
    using Stored = typename Choose<NARROW, u16, Real>::Type;
    using Word = typename Choose<PAIRED, u32, Stored>::Type;

    struct alignas(WORDS * sizeof(Word)) Words {
        Word at[WORDS];
    } words = {};

    INLINE Stored stored(int i) const
    {
        if constexpr (PAIRED)
            return words.at[i / 2] >> i % 2 * 16;
        else
            return words.at[i];
    }

    INLINE void load_vector(const Stored *from, bool streamed)
    {
        if (sizeof(Words) == sizeof(uint4) && streamed) {
            const uint4 bits = __ldcs(reinterpret_cast<const uint4 *>(from));
            memcpy(&words, &bits, sizeof words);
        } else {
            words = *reinterpret_cast<const Words *>(from);
        }
    }

    // The compiler may split a plain store under a condition into words.
    INLINE void store_vector(Stored *to, bool streamed) const
    {
        uint4 bits = {};
        memcpy(&bits, &words, sizeof words);
        if (sizeof(Words) == sizeof(uint4) && streamed)
            __stcs(reinterpret_cast<uint4 *>(to), bits);
        else if (sizeof(Words) == sizeof(uint4))
            asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(bits.x),
                         "r"(bits.y), "r"(bits.z), "r"(bits.w));
        else if (sizeof(Words) == sizeof(uint2))
            asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(bits.x), "r"(bits.y));
        else
            *reinterpret_cast<Words *>(to) = words;
    }

    INLINE void gather(const Stored *from, i64 stride, u32 mask)
    {
        UNROLL
        for (int i = 0; i < VECTOR; i++) {
            const Stored element = mask >> i & 1 ? from[i * stride] : 0;
            if constexpr (PAIRED)
                words.at[i / 2] |= u32(element) << i % 2 * 16;
            else
                words.at[i] = element;
        }
    }

  public:
    Packed() = default;

    static INLINE void prefetch(const NormParams &p, const Item &item)
    {
        if (has_tensor(TENSOR) && is_vectorized(TENSOR) && item.mask)
            prefetch_to_l2(static_cast<const Stored *>(p.tensors[TENSOR].data) +
                           item.offset<TENSOR>(p));
    }

    // Zeros, if the tensor or the item is absent. What is `streamed` leaves the caches first.
    INLINE Packed(const NormParams &p, const Item &item, bool streamed = false)
    {
        if constexpr (has_tensor(TENSOR)) {
            const i64 offset = item.offset<TENSOR>(p);
            const Stored *const from = static_cast<const Stored *>(p.tensors[TENSOR].data) + offset;
            const bool passes_end = RAGGED && offset + VECTOR > p.tensors[TENSOR].span;
            if (is_vectorized(TENSOR) && !passes_end && item.mask)
                load_vector(from, streamed);
            if (!is_vectorized(TENSOR) || (passes_end && item.mask))
                gather(from, element_stride<TENSOR>(p), item.mask);
        }
    }

    INLINE explicit Packed(const Real (&values)[VECTOR])
    {
        UNROLL
        for (int i = 0; i < WORDS; i++) {
            if constexpr (PAIRED)
                words.at[i] = narrow_pair(values[2 * i], values[2 * i + 1]);
            else if constexpr (NARROW)
                words.at[i] = narrow(values[i]);
            else
                words.at[i] = values[i];
        }
    }

    INLINE Real operator[](int i) const
    {
        if constexpr (PAIRED && TYPE == TYPE_BFLOAT16)
            return __uint_as_float(i % 2 ? words.at[i / 2] & 0xFFFF0000 : words.at[i / 2] << 16);
        else
            return widen(stored(i));
    }

    // For an item that exists.
    INLINE void store(const NormParams &p, const Item &item, bool streamed = false) const
    {
        if constexpr (has_tensor(TENSOR)) {
            Stored *const to =
                static_cast<Stored *>(p.tensors[TENSOR].data) + item.offset<TENSOR>(p);
            if (is_vectorized(TENSOR) && (!RAGGED || item.mask == FULL_MASK)) {
                store_vector(to, streamed);
            } else {
                UNROLL
                for (int i = 0; i < VECTOR; i++)
                    if (item.has(i))
                        to[i * element_stride<TENSOR>(p)] = stored(i);
            }
        }
    }
};
