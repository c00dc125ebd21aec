// An input norm in forward.cu, channels last. TMA fills a stage as ever, but signals the stage's
// `landed` barrier. The producer's three other warps then normalise it in place, and hand it to the
// consumers. They skip the pixels that TMA has filled with zeros, so the padding stays zero.
//
// A thread keeps the terms of 8 channels, and takes those channels of one pixel in each round.
#pragma once
#include "cuda/device/input_norm.cuh"
#include "cuda/engines/halo/scheduler.cuh"

// They follow all other barriers.
INLINE Barrier landed(u32 slot)
{
    return {shared_base() + BARRIERS_AT + (STAGES + BOXES + 1 + slot) * Stages::BARRIER_BYTES};
}

class StageNorm
{
    static constexpr int THREADS = TRANSPOSERS * WARP;
    static constexpr int PIXEL_QUADS = PIXEL / sizeof(Quad), QUADS = ROWS * COLUMNS * PIXEL_QUADS;
    static constexpr int IN_FLIGHT = PRODUCER_REGISTERS < 80 ? 2 : 4; // rounds

    const HaloForwardParams &p;
    const u32 thread;
    QuadTerms terms;
    Corner corner = {-1};

    INLINE bool in_image(u32 pixel) const
    {
        const u32 row = LINEAR ? 0 : __umulhi(pixel, ~0U / COLUMNS + 1);
        return (corner.y + row < p.input_height) &
               (corner.x + pixel - row * COLUMNS < p.input_width);
    }

    template <int ROUNDS>
    INLINE void apply_rounds(u32 stage, u32 first) const
    {
        const auto address = [&](int i) {
            return swizzled<PIXEL>(stage + (first + i * THREADS) * sizeof(Quad));
        };
        Quad quads[ROUNDS];
        UNROLL
        for (int i = 0; i < ROUNDS; i++)
            quads[i] = load_shared_quad(address(i));
        UNROLL
        for (int i = 0; i < ROUNDS; i++)
            store_shared_quad_if(in_image(first / PIXEL_QUADS + i * (THREADS / PIXEL_QUADS)),
                                 address(i), terms.apply(p.input_norm, quads[i]));
    }

  public:
    INLINE StageNorm(const HaloForwardParams &p, int warp)
        : p(p), thread(warp * WARP + lane_index())
    {
    }

    INLINE void move_to(const Corner &next)
    {
        if (next.sample != corner.sample || next.channel != corner.channel)
            terms.load(p.input_norm, next.sample, next.channel + thread % PIXEL_QUADS * 8);
        corner = next;
    }

    INLINE void apply(u32 stage) const
    {
        constexpr int ROUNDS = QUADS / THREADS, REST = ROUNDS % IN_FLIGHT;
        NO_UNROLL
        for (int round = 0; round < ROUNDS - REST; round += IN_FLIGHT)
            apply_rounds<IN_FLIGHT>(stage, round * THREADS + thread);
        if constexpr (REST > 0)
            apply_rounds<REST>(stage, (ROUNDS - REST) * THREADS + thread);
        if (ROUNDS * THREADS + thread < QUADS)
            apply_rounds<1>(stage, ROUNDS * THREADS + thread);
    }
};
