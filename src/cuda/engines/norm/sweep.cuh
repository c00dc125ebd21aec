// A block's passes over its part of a tile.
//
// A fused kernel reads through the ring. The first sweep leaves its last STAGES batches there, and
// the second runs backwards and starts on those. So a part that fits the ring is read only once. Of
// a larger one, L2 is asked to keep just the batches that the ring has lost.
#pragma once
#include "cuda/engines/norm/ring.cuh"
#include "cuda/engines/norm/tile.cuh"

enum Direction { FORWARDS, BACKWARDS }; // of the first sweep and of the second

// The addend's gradient is g. Reading it back saves a tensor, and it may have replaced dy.
constexpr bool READS_G = has_tensor(TENSOR_DADDEND);

template <int TENSOR>
struct Loaded {
    Packed<TENSOR> items[IN_FLIGHT];

    INLINE Loaded(const NormParams &p, const Batch &batch, bool streamed = false)
    {
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            if constexpr (is_staged(TENSOR))
                items[i] = slot<TENSOR>(batch.stage, i);
            else
                items[i] = Packed<TENSOR>(p, batch.items[i], streamed);
        }
    }

    INLINE const Packed<TENSOR> &operator[](int i) const
    {
        return items[i];
    }
};

template <int TENSOR>
INLINE void stage_tensor(const NormParams &p, const Batch &batch, const CachePolicy &policy)
{
    if constexpr (is_staged(TENSOR)) {
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            slot<TENSOR>(batch.stage, i).start_load(p, batch.items[i], policy);
    }
}

// Whether the ring still has a batch after the first sweep.
INLINE bool is_held(const NormTiling &tiling, const Tile &tile, u32 number)
{
    return FUSED && number + STAGES >= tile.part_batches(tiling);
}

// The batches of a sweep, in its order.
template <Direction DIRECTION>
struct Cursor {
    static constexpr u32 STEP = DIRECTION == FORWARDS ? 1 : -1;
    u32 count, number, stage;

    INLINE Cursor(const NormTiling &tiling, const Tile &tile)
        : count(tile.batches(tiling)), number(DIRECTION == FORWARDS ? 0 : count - 1),
          stage(FUSED ? number % max(STAGES, 1) : 0)
    {
    }

    INLINE void advance()
    {
        number += STEP;
        if constexpr (DIRECTION == FORWARDS)
            stage = stage == STAGES - 1 ? 0 : stage + 1;
        else
            stage = stage == 0 ? STAGES - 1 : stage - 1;
    }

    // Starts to load the batch that comes `ahead` turns later into this one's stage. It makes one
    // group of copies, which is empty if there is no such batch.
    INLINE void load(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                     u32 ahead) const
    {
        const u32 wanted = number + ahead * STEP;
        const CachePolicy policy(p, DIRECTION == FORWARDS && APPLIES &&
                                        !is_held(tiling, tile, wanted));
        const CachePolicy of_gradient = READS_G ? CachePolicy(p, false) : policy;
        if (wanted < count)
            tile.visit_batch(p, tiling, wanted, stage, [&](const Batch &batch) {
                stage_tensor<TENSOR_X>(p, batch, policy);
                if constexpr (DIRECTION == BACKWARDS && READS_G) {
                    stage_tensor<TENSOR_DADDEND>(p, batch, of_gradient);
                } else {
                    stage_tensor<TENSOR_Y>(p, batch, of_gradient);
                    stage_tensor<TENSOR_ADDEND>(p, batch, of_gradient);
                }
            });
        commit_stage();
    }
};

template <Direction DIRECTION>
INLINE void fill_ring(const NormParams &p, const NormTiling &tiling, const Tile &tile)
{
    Cursor<DIRECTION> cursor(tiling, tile);
    NO_UNROLL
    for (int turn = 0; turn < STAGES; turn++, cursor.advance())
        cursor.load(p, tiling, tile, 0);
}

// The same where copies may still be under way.
template <Direction DIRECTION>
INLINE void refill_ring(const NormParams &p, const NormTiling &tiling, const Tile &tile)
{
    await_stages<0>();
    fill_ring<DIRECTION>(p, tiling, tile);
}

// In a fused kernel, the ring must have been filled.
template <Direction DIRECTION, class Visit>
INLINE void sweep(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                  const Visit &visit)
{
    NO_UNROLL
    for (Cursor<DIRECTION> cursor(tiling, tile); cursor.number < cursor.count; cursor.advance()) {
        await_stages();
        tile.visit_batch(p, tiling, cursor.number, cursor.stage, visit);
        if constexpr (FUSED)
            cursor.load(p, tiling, tile, STAGES);
    }
}
