// The epilogue of forward.cu: a consumer stores one output plane of its patches.
//
// A thread's accumulators are pairs of neighbouring channels of single pixels. In the 16-bit types
// four pairs form a vector, which is one store of 16 bytes:
//
//  - Channels last, pack.cu has permuted N so that the four pairs are 8 neighbouring channels.
//  - Channels first, the warp transposes through its scratch in shared memory, after which a thread
//    has 8 neighbouring pixels of one channel. If rows are not aligned, it stores them OUTPUT_WIDTH
//    pixels at a time.
//  - Any other layout is stored element by element.
//
// float32, and a NARROW block of 8 channels, go through `write_registers`.
#pragma once
#include "cuda/device/register_store.cuh"
#include "cuda/engines/halo/moments.cuh"

// Left to itself, the compiler loses the alignment of most vectors, and stores them word by word.
INLINE void store_global_quad(u16 *to, const Quad &quad)
{
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(quad.pairs[0]),
                 "r"(quad.pairs[1]), "r"(quad.pairs[2]), "r"(quad.pairs[3])
                 : "memory");
}

// A thread's part of the output or the addend.
template <int ORDER>
class ThreadView
{
    const View &view;
    u16 *first;
    Delta end;

    INLINE bool holds(Delta delta) const
    {
        return delta.channel < end.channel && delta.y < end.y && delta.x < end.x;
    }

    INLINE u16 *at(Delta delta) const
    {
        return first + delta.channel * (ORDER == ORDER_LAST ? 1 : view.strides[1]) +
               delta.y * view.strides[3] + delta.x * (ORDER == ORDER_FIRST ? 1 : view.strides[4]);
    }

  public:
    INLINE ThreadView(const HaloForwardParams &p, const View &view, Corner warp) : view(view)
    {
        const Corner c = thread_corner<ORDER>(warp);
        first = static_cast<u16 *>(view.data) +
                offset(view.strides, {c.sample, c.channel, c.z, c.y, c.x});
        end = {p.channels - c.channel, p.size[1] - c.y, p.size[2] - c.x};
    }

    INLINE Quad read(int vector) const
    {
        Quad quad = {};
        UNROLL
        for (int i = 0; i < (ORDER == ORDER_ANY ? 8 : 1); i++) {
            const Delta delta = Delta::of(Pair::of(vector, i / 2), i % 2);
            if (ORDER == ORDER_ANY && holds(delta))
                quad.pairs[i / 2] |= u32(*at(delta)) << i % 2 * 16;
            else if (holds(delta))
                quad = *reinterpret_cast<const Quad *>(at(delta));
        }
        return quad;
    }

    INLINE void write(int vector, const Quad &quad) const
    {
        UNROLL
        for (int i = 0; i < (ORDER == ORDER_ANY ? 8 : 1); i++) {
            const Delta delta = Delta::of(Pair::of(vector, i / 2), i % 2);
            if (ORDER == ORDER_ANY && holds(delta))
                *at(delta) = quad.pairs[i / 2] >> i % 2 * 16;
            else if (holds(delta))
                store_global_quad(at(delta), quad);
        }
    }

    INLINE void write_round(int vector, int round, u32 bits) const
    {
        using Bits = typename Choose<OUTPUT_WIDTH == 1, u16, u32>::Type;
        Delta delta = Delta::of(Pair::of(vector, 0));
        delta.channel += round * (WARP / ROW_LANES);
        if (holds(delta))
            *reinterpret_cast<Bits *>(at(delta)) = bits;
    }
};

class Writer
{
    const HaloForwardParams &p;
    const ThreadView<OUTPUT_ORDER> output;
    const ThreadView<ADDEND_ORDER> addend;
    const int first_channel; // of the thread's accumulators
    const u32 scratch;
    const int lane = lane_index();

    // Row r of matrix i is the scratch's vector i * 8 + (r ^ 2 * i). This swizzle avoids bank
    // conflicts both in stmatrix and when lanes read their vectors.
    INLINE u32 scratch_row(int matrix, int row) const
    {
        return scratch + (matrix * 8 + (row ^ 2 * matrix)) * 16;
    }

    INLINE Quad to_memory_order(Quad quad) const
    {
        if constexpr (OUTPUT_ORDER == ORDER_FIRST) {
            stmatrix_x4_trans(scratch_row(lane / 8, lane % 8), quad);
            __syncwarp();
            quad = load_shared_quad(scratch_row(lane % 4, lane / 4));
            __syncwarp();
        }
        return quad;
    }

    INLINE void write_in_rounds(int vector, const Quad &quad) const
    {
        stmatrix_x4_trans(scratch_row(lane / 8, lane % 8), quad);
        __syncwarp();
        u32 bits[8 / OUTPUT_WIDTH];
        UNROLL
        for (int round = 0; round < 8 / OUTPUT_WIDTH; round++) {
            const int channel = round * (WARP / ROW_LANES) + lane / ROW_LANES;
            const int x = lane % ROW_LANES * OUTPUT_WIDTH;
            const u32 from = scratch_row(channel / 8 * WIDE + x / 8, channel % 8) + x % 8 * 2;
            bits[round] = OUTPUT_WIDTH == 1 ? load_shared_half(from) : load_shared_word(from);
        }
        __syncwarp();
        UNROLL
        for (int round = 0; round < 8 / OUTPUT_WIDTH; round++)
            output.write_round(vector, round, bits[round]);
    }

    INLINE Quad from_memory_order(Quad quad) const
    {
        if constexpr (OUTPUT_ORDER == ORDER_FIRST) {
            store_shared_quad(scratch_row(lane % 4, lane / 4), quad);
            __syncwarp();
            quad = ldmatrix_x4_trans(scratch_row(lane / 8, lane % 8));
            __syncwarp();
        }
        return quad;
    }

    INLINE float apply_epilogue(float value, int channel, u16 addend_bits) const
    {
        const Epilogue epilogue(p.epilogue);
        const ChannelTerms terms = epilogue.terms(min(first_channel + channel, p.channels - 1));
        return epilogue.apply(value, terms, widen(addend_bits));
    }

    // Gives what it has stored, which after rounds is still in the accumulators' order.
    INLINE Quad write_vector(WgmmaAcc (&acc)[PATCHES], int vector, Quad addends) const
    {
        if constexpr (HAS_ADDEND && ADDEND_ORDER != ORDER_ANY)
            addends = from_memory_order(addends);
        Quad quad;
        UNROLL
        for (int i = 0; i < 4; i++) {
            const Pair pair = Pair::of(vector, i);
            const int channel = Delta::of(pair).channel;
            quad.pairs[i] =
                narrow_pair(apply_epilogue(pair.in(acc, 0), channel, addends.pairs[i]),
                            apply_epilogue(pair.in(acc, 1), channel + 1, addends.pairs[i] >> 16));
        }
        if constexpr (IN_ROUNDS) {
            write_in_rounds(vector, quad);
        } else {
            quad = to_memory_order(quad);
            output.write(vector, quad);
        }
        return quad;
    }

  public:
    // `corner` is that of the warp's two rows of the consumer's first patch.
    INLINE Writer(const HaloForwardParams &p, Corner corner, u32 scratch)
        : p(p), output(p, p.epilogue.out, corner), addend(p, p.epilogue.addend, corner),
          first_channel(thread_corner<ORDER_ANY>(corner).channel), scratch(scratch)
    {
    }

    // The addend may be the output, so the compiler cannot move its loads ahead of earlier stores.
    // Asking for a few vectors at once hides their latency; two where registers are short.
    INLINE void write(WgmmaAcc (&acc)[PATCHES], Quad (&stored)[VECTORS]) const
    {
        constexpr int AHEAD = VECTORS % 4 == 0 && PATCHES * WGMMA_N < 384 ? 4 : 2;
        UNROLL
        for (int first = 0; first < VECTORS; first += AHEAD) {
            Quad addends[AHEAD] = {};
            if constexpr (HAS_ADDEND) {
                UNROLL
                for (int i = 0; i < AHEAD; i++)
                    addends[i] = addend.read(first + i);
            }
            UNROLL
            for (int i = 0; i < AHEAD; i++)
                stored[first + i] = write_vector(acc, first + i, addends[i]);
        }
    }
};

INLINE void write_plane(const HaloForwardParams &p, Corner c, u32 scratch, WgmmaAcc (&acc)[PATCHES],
                        TileMoments &moments)
{
    if constexpr (IS_16_BIT && !NARROW) {
        Quad stored[VECTORS];
        Writer(p, c, scratch).write(acc, stored);
        if constexpr (HAS_MOMENTS)
            add_moments(p, c, stored, moments);
    } else {
        UNROLL
        for (int i = 0; i < 2 * PATCHES; i++) {
            const Delta delta =
                Delta::at(0, patch_y(i / 2) + i % 2, patch_x(i / 2) + lane_index() / 4);
            const int y = c.y + delta.y, x = c.x + delta.x;
            write_registers<BLOCK_N, !IS_16_BIT && OUTPUT_ORDER == ORDER_LAST>(
                p.epilogue, {c.sample, c.channel, c.z, y, x}, p.channels,
                y < p.size[1] && x < p.size[2], acc[i / 2], i % 2);
        }
    }
}
