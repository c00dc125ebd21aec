// An item is what a thread loads at once from each tensor: VECTOR neighbouring channels of a pixel
// if the kernel runs ACROSS channels, and otherwise as many neighbouring pixels of a channel.
//
// Where rows are RAGGED, they start anywhere in a vector, but alike in all tensors. Items stay
// aligned, so those at the ends of a row hang over it, and have a mask.
#pragma once
#include "cuda/engines/norm/cache_policy.cuh"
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

template <int TENSOR>
INLINE i64 channel_stride(const NormParams &p)
{
    return ACROSS ? element_stride<TENSOR>(p) : p.tensors[TENSOR].channel;
}

struct Item {
    u32 sample, channel;
    int further = 0; // channels after `channel`: a constant, which shares that one's address
    u32 digits[RANK];
    int early;     // the elements by which the row starts after its first item
    u32 mask;      // of the elements that exist
    bool is_inner; // it exists, and is at neither end of a ragged row

    Item() = default;

    INLINE Item(const NormParams &p, const NormTiling &tiling, u32 sample, u32 channel, u32 index)
        : sample(sample), channel(channel), early(0), is_inner(index < tiling.items)
    {
        mask = is_inner ? FULL_MASK : 0;
        UNROLL
        for (int i = 0; i < RANK; i++)
            digits[i] = i < RANK - 1 ? take(index, tiling.digits[i]) : index;
        if constexpr (RAGGED) {
            early = (channel_offset<TENSOR_X>(p) + row_offset<TENSOR_X>(p)) & (VECTOR - 1);
            const u64 end = p.sizes[0] + early;
            const u32 last = end / VECTOR;
            is_inner = (RANK == 1 || is_inner) && digits[0] - 1 < last - 1;
            mask &= digits[0] == 0 ? FULL_MASK << early : FULL_MASK;
            mask &= digits[0] < last ? FULL_MASK : digits[0] == last ? (1 << end % VECTOR) - 1 : 0;
        }
    }

    template <int TENSOR>
    INLINE i64 channel_offset(const NormParams &p) const
    {
        return sample * p.tensors[TENSOR].sample + channel * channel_stride<TENSOR>(p);
    }

    template <int TENSOR>
    INLINE i64 row_offset(const NormParams &p) const
    {
        i64 sum = 0;
        UNROLL
        for (int i = 1; i < RANK; i++)
            sum += digits[i] * p.tensors[TENSOR].digits[i];
        return sum;
    }

    // What stays the same from item to item comes first, so that it is worked out only once.
    template <int TENSOR, class Stored>
    INLINE Stored *address(const NormParams &p) const
    {
        const i64 stride = ACROSS ? p.tensors[TENSOR].digits[0] : element_stride<TENSOR>(p);
        Stored *at = static_cast<Stored *>(p.tensors[TENSOR].data) + channel_offset<TENSOR>(p);
        at = opaque(opaque(at) + row_offset<TENSOR>(p) - early * stride);
        at = opaque(at + digits[0] * (ACROSS ? stride : VECTOR * stride));
        return at + further * channel_stride<TENSOR>(p);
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

    // Whether the tensor ends within the item. compute-sanitizer reports even a cp.async that is
    // told to stop there.
    static INLINE bool is_cut_off(const NormParams &p, const Item &item)
    {
        const NormTensor &tensor = p.tensors[TENSOR];
        return RAGGED && item.mask != FULL_MASK &&
               item.address<TENSOR, Stored>(p) + VECTOR >
                   static_cast<Stored *>(tensor.data) + tensor.span;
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
            prefetch_to_l2(item.address<TENSOR, Stored>(p));
    }

    // Zeros, if the tensor or the item is absent. What is `streamed` leaves the caches first.
    INLINE Packed(const NormParams &p, const Item &item, bool streamed = false)
    {
        if constexpr (has_tensor(TENSOR)) {
            const Stored *const from = item.address<TENSOR, Stored>(p);
            const bool passes_end = is_cut_off(p, item);
            if (is_vectorized(TENSOR) && !passes_end && item.mask)
                load_vector(from, streamed);
            if (!is_vectorized(TENSOR) || (passes_end && item.mask))
                gather(from, element_stride<TENSOR>(p), item.mask);
        }
    }

    // The same into shared memory, where `this` lies, and by cp.async if that can do it. It may be
    // given a CachePolicy.
    template <class... Policy>
    INLINE void start_load(const NormParams &p, const Item &item, const Policy &...policy)
    {
        if constexpr (ARCH >= 80 && is_vectorized(TENSOR) && sizeof(Words) >= 4) {
            const Stored *const from = item.address<TENSOR, Stored>(p);
            if (item.mask && is_cut_off(p, item)) {
                NO_UNROLL
                for (int i = 0; item.mask >> i; i++)
                    reinterpret_cast<Stored *>(this)[i] = from[i];
            } else if (item.mask) {
                cp_async<sizeof(Words)>(__cvta_generic_to_shared(this), from, sizeof(Words),
                                        policy...);
            }
        } else {
            *this = Packed(p, item);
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
            Stored *const to = item.address<TENSOR, Stored>(p);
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
