// The pipeline of forward.cu, and the producer thread that fills it by TMA.
//
// One load of input serves SLIDE width taps. Their weights come in PARTS stages of GROUP taps each,
// and the input arrives on the barrier of the first. Inputs have a ring buffer of their own, with
// enough slots that one is free whenever that stage is.
#pragma once
#include "cuda/engines/implicit/scheduler.cuh"

constexpr bool TRANSPOSED = BACKWARD && IS_16_BIT;
constexpr int PARTS = SLIDE / GROUP;
constexpr int PIXEL = BLOCK_K * ELEMENT_BYTES; // bytes of a pixel in an input
constexpr int WEIGHT_BYTES = BLOCK_N * PIXEL;  // of a tap

struct Pipeline : RingBuffer<STAGES, RESIDENT ? 0 : GROUP * WEIGHT_BYTES> {
    u32 input_slot = 0;

    INLINE u32 input() const
    {
        return shared_base() + INPUTS_AT + (PARTS == 1 ? slot : input_slot) * INPUT_PITCH;
    }

    INLINE void advance_input()
    {
        if constexpr (PARTS > 1)
            input_slot = input_slot + 1 == INPUTS ? 0 : input_slot + 1;
    }
};

// True for one lane of the warp. The compiler then knows that what follows is uniform.
INLINE bool elected()
{
    u32 yes;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }" : "=r"(yes));
    return yes;
}

INLINE int tap_count(const Params &p)
{
    return p.axes[0].taps * p.axes[1].taps * p.axes[2].taps;
}

// The weights are contiguous along the layer's input channels. In an input gradient those are N, so
// B is TRANSPOSED and comes in boxes of WEIGHT_LINE channels. `wgmma` cannot transpose TF32, whose
// weights are packed K-major instead.
template <int BLOCKS>
INLINE void load_weights(u32 to, const TensorMap &map, int channel, int k_block, int tap,
                         Barrier done)
{
    if constexpr (TRANSPOSED) {
        UNROLL
        for (int i = 0; i < BLOCK_N; i += WEIGHT_LINE)
            tma_load_tile<BLOCKS>(to + i * PIXEL, map, {channel + i, k_block * BLOCK_K, tap}, done);
    } else {
        tma_load_tile<BLOCKS>(to, map, {k_block * BLOCK_K, channel, tap}, done);
    }
}

// Resident weights lie as [K block][tap]. The grid is then a multiple of p.n_blocks, so a block
// always has the same channels.
INLINE void load_resident_weights(const Params &p, const TensorMap &map, Barrier done)
{
    const int channel = WorkTile(p, blockIdx.x, 0).channel;
    u32 to = shared_base() + WEIGHTS_AT;
    done.arrive_expecting(p.k_blocks * tap_count(p) * WEIGHT_BYTES);
    NO_UNROLL
    for (int k_block = 0; k_block < p.k_blocks; k_block++) {
        NO_UNROLL
        for (int tap = 0; tap < tap_count(p); tap++, to += WEIGHT_BYTES)
            load_weights<1>(to, map, channel, k_block, tap, done);
    }
}

// A tile's part of the source.
class Input
{
    static constexpr int BLOCKS = MULTICAST == MULTICAST_INPUT ? CLUSTER : 1;
    const Params &p;
    const int m;
    Corner corner;

  public:
    INLINE Input(const Params &p, const WorkTile &work) : p(p), m(work.m)
    {
        Pixel first(p, work.m);
        if constexpr (HAS_MOMENTS) // a tile may lie between two samples, where no load may start
            first.at[0] = min(first.at[0], int(p.axes[0].pixels.value) - 1);
        const auto start = [&](int axis) {
            return first.at[axis] * p.axes[axis].stride - p.axes[axis].before;
        };
        corner = {first.sample, 0, start(0), start(1), start(2)};
    }

    // Channels first, a subtile arrives as [channel][pixel], and only the depth has taps.
    INLINE void load(u32 to, const TensorMap &map, const KIterator &k, Barrier done)
    {
        corner.channel = k.k_block * BLOCK_K;
        if constexpr (INPUT_FIRST) {
            const int shift =
                (k.offset(0) - p.axes[0].before) * p.axes[1].source * p.axes[2].source;
            UNROLL
            for (int row = 0; row < BLOCK_M; row += WGMMA_M) {
                u32 sample = m + row;
                const int pixel = take(sample, p.pitch);
                tma_load_tile<BLOCKS>(to + row * PIXEL, map,
                                      {pixel + shift, corner.channel, int(sample)}, done);
            }
        } else {
            tma_load_im2col<AXES, BLOCKS>(to, map, corner, {k.offset(0), k.offset(1), k.offset(2)},
                                          done);
        }
    }
};

// The two blocks of a cluster alternate in issuing the multicast loads.
INLINE void produce(const Params &p, const TensorMap &source, const TensorMap &weights,
                    Pipeline pipeline)
{
    constexpr int WEIGHT_BLOCKS = MULTICAST == MULTICAST_WEIGHTS ? CLUSTER : 1;
    const int rank = blockIdx.x % CLUSTER;
    bool my_turn = rank;
    for (int index = first_tile(); index < p.work_tiles; index += tile_step()) {
        const WorkTile work(p, index, rank);
        Input input(p, work);
        NO_UNROLL
        for (KIterator k(p, work); k.left > 0; k.advance()) {
            NO_UNROLL
            for (int part = 0; part < PARTS; part++) {
                const u32 stage = pipeline.wait_empty();
                const Barrier full = pipeline.full();
                full.arrive_expecting((part == 0 ? INPUT_BYTES : 0) +
                                      (RESIDENT ? 0 : GROUP * WEIGHT_BYTES));
                if (part == 0 && (MULTICAST != MULTICAST_INPUT || my_turn))
                    input.load(pipeline.input(), source, k, full);
                if (!RESIDENT && (MULTICAST != MULTICAST_WEIGHTS || my_turn != part % 2)) {
                    UNROLL
                    for (int i = 0; i < GROUP; i++)
                        load_weights<WEIGHT_BLOCKS>(stage + i * WEIGHT_BYTES, weights, work.channel,
                                                    k.k_block, k.tap() + part * GROUP + i, full);
                }
                pipeline.advance();
            }
            pipeline.advance_input();
            my_turn = !my_turn;
        }
    }
}
