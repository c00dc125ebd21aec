// Split-K weight gradient as an implicit GEMM on `wgmma`. M is the input's channels and taps (A), N
// is the output gradient's channels (B), and K is the output pixels of the whole batch.
//
// A block owns one tile of BLOCK_M by BLOCK_N. A pipeline stage holds one step of BLOCK_K pixels,
// as TMA boxes of A_BOX or B_BOX channels at one tap. Each box has its own producer thread. Each of
// the CONSUMERS warpgroups accumulates SUBTILES subtiles of 64 rows. The splits of a tile
// interleave their steps. The accumulators leave through shared memory, either to the result or as
// float32 partials for stages/sum_partials.cu.
//
// A cluster is either MULTICAST tiles that load B once, or the SPLIT_K splits of one tile. Those
// add up through distributed shared memory, each a range of N, and need no partials.
//
// wgmma cannot transpose TF32. There B is channels first, and a channels-last A goes through
// registers.
#include "cuda/device/epilogue.cuh"
#include "cuda/device/wgmma.cuh"
#include "cuda/engines/implicit/weight_grad_params.h"

constexpr int BLOCK_M = CONSUMERS * SUBTILES * WGMMA_M;
constexpr int A_BOXES = BLOCK_M / A_BOX;
constexpr int MMAS_N = BLOCK_N / WGMMA_N; // of a subtile
constexpr int B_BOXES = (BLOCK_N + B_BOX - 1) / B_BOX;
constexpr int CHANNEL_BYTES = BLOCK_K * ELEMENT_BYTES; // in a stage
constexpr int CLUSTER = MULTICAST * SPLIT_K;
constexpr int MMA_K = 32 / ELEMENT_BYTES;
constexpr bool A_IN_REGISTERS = TYPE == TYPE_FLOAT32 && A_FETCH != FETCH_FIRST;

using Params = ImplicitWeightGradParams;
using ConsumerAcc = WgmmaAcc[SUBTILES * MMAS_N];
using Stages = RingBuffer<STAGES, (BLOCK_M + B_BOXES * B_BOX) * CHANNEL_BYTES>;

struct WorkTile {
    int rank, m_tile, column, split;

    INLINE explicit WorkTile(const Params &p) : rank(blockIdx.x % CLUSTER)
    {
        u32 index = blockIdx.x / SPLIT_K;
        m_tile = take(index, p.m_tiles);
        column = take(index, p.n_tiles) * BLOCK_N;
        split = SPLIT_K > 1 ? rank : index;
    }
};

// A box of A. Along M the taps of the same channels are neighbours, as in channels-first weights.
struct ABox {
    int tap[3], channel;

    INLINE ABox(const Params &p, const WorkTile &work, int number)
    {
        u32 index = work.m_tile * A_BOXES + number;
        UNROLL
        for (int axis = 2; axis >= 0; axis--)
            tap[axis] = take(index, p.taps[axis]);
        channel = index * A_BOX;
    }
};

// ---- Loading ------------------------------------------------------------------------------------

// The first pixel of a step: within its run, and in the output.
struct Place {
    int run, pixel;
    int sample, at[3];

    INLINE Place(const Params &p, u32 step)
    {
        pixel = take(step, p.run_steps) * BLOCK_K;
        run = step;
        u32 index = run * p.run_pixels + pixel;
        UNROLL
        for (int axis = 2; axis >= 0; axis--)
            at[axis] = take(index, p.output[axis]);
        sample = index;
    }
};

template <int FETCH, int AXES, int BLOCKS>
INLINE void fetch(u32 to, const TensorMap &map, const Place &place, Corner corner, Tap tap,
                  Barrier done)
{
    if constexpr (FETCH == FETCH_IM2COL)
        tma_load_im2col<AXES, BLOCKS>(to, map, corner, tap, done);
    else if constexpr (FETCH == FETCH_LAST)
        tma_load_tile<BLOCKS>(to, map, {corner.channel, place.pixel, place.run}, done);
    else
        tma_load_tile<BLOCKS>(to, map, {place.pixel, corner.channel, place.run}, done);
}

// A box past the last channel is not loaded, since nothing that depends on it is stored.
template <class Fetch>
INLINE void load_steps(const Params &p, const WorkTile &work, Stages stages, u32 bytes,
                       bool fetches, Fetch fetch_box)
{
    NO_UNROLL
    for (int step = work.split; step < p.steps; step += p.splits) {
        const Place place(p, step);
        const u32 stage = stages.wait_empty();
        stages.full().arrive_expecting(bytes);
        if (fetches)
            fetch_box(stage, place, stages.full());
        stages.advance();
    }
}

INLINE void load_a(const Params &p, const TensorMap &map, Stages stages, int number)
{
    constexpr int BYTES = A_BOX * CHANNEL_BYTES;
    const WorkTile work(p);
    const ABox box(p, work, number);
    const bool exists = box.channel < p.in_channels;
    const Tap tap = {box.tap[0] * p.dilation[0], box.tap[1] * p.dilation[1],
                     box.tap[2] * p.dilation[2]};
    load_steps(p, work, stages, exists * BYTES, exists, [&](u32 stage, Place place, Barrier done) {
        const auto start = [&](int axis) {
            return place.at[axis] * p.stride[axis] - p.before[axis];
        };
        const Corner corner = {place.sample, box.channel, start(0), start(1), start(2)};
        fetch<A_FETCH, A_AXES, 1>(stage + number * BYTES, map, place, corner, tap, done);
    });
}

INLINE void load_b(const Params &p, const TensorMap &map, Stages stages, int number)
{
    constexpr int BYTES = B_BOX * CHANNEL_BYTES;
    const WorkTile work(p);
    const int channel = work.column + number * B_BOX;
    const bool exists = channel < p.out_channels;
    const bool fetches = exists && number % MULTICAST == work.rank % MULTICAST;
    load_steps(p, work, stages, exists * BYTES, fetches, [&](u32 stage, Place place, Barrier done) {
        const Corner corner = {place.sample, channel, place.at[0], place.at[1], place.at[2]};
        fetch<B_FETCH, B_AXES, MULTICAST>(stage + BLOCK_M * CHANNEL_BYTES + number * BYTES, map,
                                          place, corner, {}, done);
    });
}

// The last warp fetches B, and the others A.
INLINE void produce(const Params &p, const TensorMap &a, const TensorMap &b, Stages stages,
                    int warp)
{
    const int lane = lane_index();
    if (warp < 3 && lane * 3 + warp < A_BOXES)
        load_a(p, a, stages, lane * 3 + warp);
    else if (warp == 3 && lane < B_BOXES)
        load_b(p, b, stages, lane);
    __syncwarp();
}

// ---- Multiplying --------------------------------------------------------------------------------

// Consecutive boxes of a stage, as an operand of wgmma.
template <int FETCH, int BOX>
struct Operand {
    static constexpr bool TRANSPOSED = FETCH != FETCH_FIRST;
    static constexpr int LINE = ELEMENT_BYTES * (TRANSPOSED ? BOX : BLOCK_K); // bytes

    Descriptor descriptor;

    INLINE explicit Operand(u32 address)
        : descriptor(Descriptor::of(address, TRANSPOSED ? BOX * CHANNEL_BYTES : 16, 8 * LINE, LINE))
    {
    }

    INLINE u64 at(int channel, int pixel) const
    {
        return descriptor.at(channel * CHANNEL_BYTES + pixel * (TRANSPOSED ? LINE : ELEMENT_BYTES));
    }
};

using B = Operand<B_FETCH, B_BOX>;

// The row of a subtile that a thread has in the upper or the lower half of its warp's accumulators.
// From registers, those two are neighbours, and a half warp's loads meet all banks of a swizzled
// box.
INLINE int subtile_row(int warp, int half)
{
    const int quad = lane_index() / 4;
    if constexpr (A_IN_REGISTERS)
        return warp / 2 % 2 * 32 + quad / 2 % 2 * 16 + warp % 2 * 8 + quad / 4 * 4 + quad % 2 * 2 +
               half;
    return warp % 4 * 16 + half * 8 + quad;
}

constexpr int STEPS = BLOCK_K / MMA_K; // of a stage

// A warpgroup's subtiles of a stage, which wgmma reads in shared memory.
template <bool IN_REGISTERS>
struct A : Operand<A_FETCH, A_BOX> {
    static constexpr bool TRANSPOSED = !IN_REGISTERS && Operand::TRANSPOSED;

    INLINE A(u32 boxes, int) : Operand(boxes)
    {
    }

    INLINE void multiply(WgmmaAcc &acc, int subtile, int step, u64 b) const
    {
        wgmma<TRANSPOSED, B::TRANSPOSED>(acc, at(subtile * WGMMA_M, step * MMA_K), b);
    }
};

// The same from boxes of 128 bytes a pixel, whose vectors are swizzled by the pixel's number.
template <>
struct A<true> {
    Quad fragments[SUBTILES * STEPS];

    INLINE A(u32 boxes, int warp)
    {
        constexpr int LINE = A_BOX * ELEMENT_BYTES;
        const u32 row = subtile_row(warp, 0), pixel = lane_index() % 4;
        const u32 first = boxes + row / A_BOX * A_BOX * CHANNEL_BYTES + pixel * LINE +
                          (row % A_BOX * ELEMENT_BYTES ^ pixel * 16);
        UNROLL
        for (int i = 0; i < SUBTILES * STEPS; i++) {
            const u32 step = i / STEPS * WGMMA_M * CHANNEL_BYTES + i % STEPS * MMA_K * LINE;
            const Duo left = load_shared_duo(first + step);
            const Duo right = load_shared_duo((first ^ 4 * 16) + 4 * LINE + step);
            fragments[i] = {{left.pairs[0], left.pairs[1], right.pairs[0], right.pairs[1]}};
        }
        pin(fragments);
    }

    INLINE void multiply(WgmmaAcc &acc, int subtile, int step, u64 b) const
    {
        wgmma<false>(acc, fragments[subtile * STEPS + step], b);
    }
};

// A stage is released once the next one's MMAs have started. With A_IN_REGISTERS, those must wait
// for this one's, and the other consumers keep the tensor cores busy.
INLINE void mainloop(const Params &p, const WorkTile &work, Stages stages, int warp,
                     ConsumerAcc &acc)
{
    Barrier previous = {};
    int step = work.split;
    NO_UNROLL
    do { // if the loop could be skipped, ptxas would serialise the MMAs
        const u32 stage = stages.wait_full();
        const A<A_IN_REGISTERS> a(stage + warp / 4 * SUBTILES * WGMMA_M * CHANNEL_BYTES, warp);
        const B b(stage + BLOCK_M * CHANNEL_BYTES);
        wgmma_issue(acc, [&] {
            UNROLL
            for (int k = 0; k < STEPS; k++) {
                UNROLL
                for (int i = 0; i < SUBTILES * MMAS_N; i++)
                    a.multiply(acc[i], i / MMAS_N, k, b.at(i % MMAS_N * WGMMA_N, k * MMA_K));
            }
        });
        wgmma_wait<A_IN_REGISTERS ? 0 : 1>(acc);
        if constexpr (A_IN_REGISTERS)
            previous = stages.empty();
        if (A_IN_REGISTERS || previous.address)
            previous.arrive_in_cluster<MULTICAST>();
        previous = stages.empty();
        stages.advance();
        step += p.splits;
    } while (step < p.steps);
    wgmma_wait<0>(acc);
}

// ---- Writing ------------------------------------------------------------------------------------

// The accumulators reuse the stages' memory, as [N][M]. Padding each column spreads an MMA's
// columns over the banks, and swizzling the rows does the same for one channel's taps.
constexpr int COLUMN_BYTES = (BLOCK_M + 4) * 4;

INLINE u32 row_address(int row)
{
    return shared_base() + (row ^ (row >> 3 & 24)) * 4;
}

INLINE void stage_accumulators(const ConsumerAcc &acc, int warp)
{
    const int lane = lane_index();
    UNROLL
    for (int i = 0; i < 2 * SUBTILES; i++) {
        const int row = (warp / 4 * SUBTILES + i / 2) * WGMMA_M + subtile_row(warp, i % 2);
        const u32 first = row_address(row) + lane % 4 * 2 * COLUMN_BYTES;
        UNROLL
        for (int j = 0; j < BLOCK_N / 4; j++) {
            const int column = j / 2 * 8;
            const WgmmaAcc &part = acc[i / 2 * MMAS_N + column / WGMMA_N];
            store_shared_word(first + (column + j % 2) * COLUMN_BYTES,
                              __float_as_uint(part[column % WGMMA_N / 2 + i % 2 * 2 + j % 2]));
        }
    }
}

// The columns that a block writes.
constexpr int OWN_COLUMNS = BLOCK_N / SPLIT_K;

INLINE int first_column(const WorkTile &work)
{
    return work.rank % SPLIT_K * OWN_COLUMNS;
}

// Replaces the block's own columns by their sums over the cluster, in a fixed order. The producer's
// warps must meanwhile call publish_in_cluster.
INLINE void add_splits(const WorkTile &work)
{
    constexpr int QUADS = BLOCK_M / 4; // of a column
    publish_in_cluster();
    NO_UNROLL
    for (u32 i = threadIdx.x; i < OWN_COLUMNS * QUADS; i += CONSUMERS * WARPGROUP) {
        const u32 address =
            shared_base() + (first_column(work) + i / QUADS) * COLUMN_BYTES + i % QUADS * 16;
        Quad splits[SPLIT_K];
        UNROLL
        for (int rank = 0; rank < SPLIT_K; rank++)
            splits[rank] = load_cluster_quad(address_in_block(address, rank));
        UNROLL
        for (int j = 4; j < 4 * SPLIT_K; j++) {
            u32 &sum = splits[0].pairs[j % 4];
            sum =
                __float_as_uint(__uint_as_float(sum) + __uint_as_float(splits[j / 4].pairs[j % 4]));
        }
        store_shared_quad(address, splits[0]);
    }
}

// The accumulators of WIDTH neighbouring channels, which is 1 or 4.
struct Group {
    float values[WIDTH];

    INLINE void load(u32 address)
    {
        if constexpr (WIDTH == 1) {
            values[0] = __uint_as_float(load_shared_word(address));
        } else {
            const Quad quad = load_shared_quad(address);
            UNROLL
            for (int i = 0; i < WIDTH; i++)
                values[i] = __uint_as_float(quad.pairs[i]);
        }
    }

    INLINE void write(const EpilogueParams &result, i64 to, i64 addend)
    {
        const Epilogue epilogue(result);
        UNROLL
        for (int i = 0; i < WIDTH; i++)
            values[i] = epilogue.apply(values[i], {},
                                       epilogue.addend_at(addend + i * result.addend.strides[1]));
        if constexpr (WIDTH == 1)
            epilogue.store_at(to, values[0]);
        else if constexpr (RESULT_TYPE == TYPE_FLOAT32)
            static_cast<float4 *>(result.out.data)[to >> 2] = {values[0], values[1], values[2],
                                                               values[3]};
        else
            static_cast<uint2 *>(result.out.data)[to >> 2] = {narrow_pair(values[0], values[1]),
                                                              narrow_pair(values[2], values[3])};
    }
};

// A thread stores one group of rows, and a warpgroup's threads interleave along N.
INLINE void write_rows(const Params &p, const WorkTile &work, int row)
{
    constexpr int LANES = WGMMA_M / WIDTH;
    constexpr int COLUMN_STEP = WARPGROUP / LANES;
    constexpr int BATCH = WIDTH == 1 ? 8 : 4; // groups in flight
    const ABox box(p, work, row / A_BOX);
    const int channel = box.channel + row % A_BOX;
    const int first = first_column(work) + threadIdx.x % WARPGROUP / LANES;
    const int end = channel < p.in_channels
                        ? min(first_column(work) + OWN_COLUMNS, p.out_channels - work.column)
                        : 0;
    const i64 index[5] = {work.column + first, channel, box.tap[0], box.tap[1], box.tap[2]};
    i64 to = offset(p.epilogue.out.strides, index) + work.split * p.split_stride;
    i64 addend = offset(p.epilogue.addend.strides, index);
    NO_UNROLL
    for (int column = first; column < end; column += BATCH * COLUMN_STEP) {
        Group groups[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++)
            groups[i].load(row_address(row) +
                           min(column + i * COLUMN_STEP, end - 1) * COLUMN_BYTES);
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            if (column + i * COLUMN_STEP < end)
                groups[i].write(p.epilogue, to, addend);
            to += COLUMN_STEP * p.epilogue.out.strides[0];
            addend += COLUMN_STEP * p.epilogue.addend.strides[0];
        }
    }
}

INLINE void consume(const Params &p, Stages stages, int warp)
{
    const WorkTile work(p);
    ConsumerAcc acc = {};
    mainloop(p, work, stages, warp, acc);

    sync_threads<CONSUMERS * WARPGROUP>();
    stage_accumulators(acc, warp);
    if constexpr (SPLIT_K > 1)
        add_splits(work);
    sync_threads<CONSUMERS * WARPGROUP>();

    NO_UNROLL
    for (int subtile = warp / 4; subtile < BLOCK_M / WGMMA_M; subtile += CONSUMERS) {
        const int slot = subtile * WGMMA_M + threadIdx.x * WIDTH % WGMMA_M;
        write_rows(p, work, TAPS_INNER ? slot % A_BOXES * A_BOX + slot / A_BOXES : slot);
    }
}

extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1) CLUSTER_DIMS
    fal_implicit_weight_grad(const __grid_constant__ Params p, const __grid_constant__ TensorMap a,
                             const __grid_constant__ TensorMap b)
{
    launch_dependents();
    const Stages stages = {shared_base(), shared_base() + BARRIERS_AT};
    if (threadIdx.x == 0) {
        stages.init(A_BOXES + B_BOXES, MULTICAST * CONSUMERS * 4);
        fence_proxy_async();
    } else if (threadIdx.x == WARP) {
        prefetch(a);
        prefetch(b);
    }
    sync_cluster<MULTICAST>();
    grid_dependency_wait();

    const int warp = warp_index();
    if (warp < CONSUMERS * 4) {
        grow_registers<CONSUMER_REGISTERS>();
        consume(p, stages, warp);
    } else {
        shrink_registers<PRODUCER_REGISTERS>();
        produce(p, a, b, stages, warp % 4);
        if constexpr (SPLIT_K > 1)
            publish_in_cluster();
    }
    if constexpr (CLUSTER > 1) {
        __syncwarp();
        sync_cluster<CLUSTER>();
    }
}
