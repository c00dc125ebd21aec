// Implicit GEMM on `wgmma`. M is the output pixels of the whole batch, N is result channels, and K
// is source channels and taps. A work tile is SUBTILES subtiles of 64 pixels by BLOCK_N channels.
//
// The kernel is persistent and warp-specialised. One producer thread (load.cuh) has TMA gather
// BLOCK_K channels of one tap into a pipeline stage. CONSUMERS warpgroups run the MMAs from shared
// memory, and then the epilogue (store.cuh). They either divide one tile's subtiles or, with
// PINGPONG, have a tile each and alternate on the tensor cores, so that one's epilogue overlaps
// another's mainloop.
//
// With SLIDE above 1, that many width taps share one load, and read it through shifted descriptors.
// Each image row then has a few extra pixels in M, whose results are dropped. In a strided input
// gradient each of those taps adds to the accumulators of its own phase, of which there are
// PHASES_IN_N.
#include "cuda/engines/implicit/load.cuh"
#include "cuda/engines/implicit/split_k.cuh"
#include "cuda/engines/implicit/store.cuh"

constexpr int OWN_SUBTILES = PINGPONG ? SUBTILES : SUBTILES / CONSUMERS;
using ConsumerAcc = WgmmaAcc[OWN_SUBTILES * PHASES_IN_N];

// A sliding tap's distance from the start of its window, in positions of the result.
INLINE constexpr int reach_of(int tap)
{
    return tap * SLIDE_DILATION + SLIDE_START;
}

// The rows of M by which its A operand is shifted.
INLINE constexpr int shift_of(int tap)
{
    return BACKWARD ? reach_of(SLIDE - 1) / PHASES_IN_N - reach_of(tap) / PHASES_IN_N
                    : tap * SLIDE_DILATION;
}

// Starts the MMAs of GROUP taps from `first` on.
INLINE void mma_stage(ConsumerAcc &acc, u32 input, u32 weights, int first)
{
    constexpr int A_LINE = INPUT_FIRST ? WGMMA_M * 2 : PIXEL;
    constexpr int B_LINE = TRANSPOSED ? WEIGHT_LINE * 2 : PIXEL;
    const Descriptor a = Descriptor::of(input, 16, 8 * A_LINE, A_LINE);
    const Descriptor b =
        Descriptor::of(weights, TRANSPOSED ? BLOCK_K * B_LINE : 16, 8 * B_LINE, B_LINE);
    wgmma_issue(acc, [&] {
        UNROLL
        for (int i = 0; i < GROUP; i++) {
            UNROLL
            for (int kk = 0; kk < BLOCK_K; kk += 32 / ELEMENT_BYTES) {
                UNROLL
                for (int subtile = 0; subtile < OWN_SUBTILES; subtile++)
                    wgmma<INPUT_FIRST, TRANSPOSED>(
                        acc[subtile * PHASES_IN_N + reach_of(first + i) % PHASES_IN_N],
                        a.at((subtile * WGMMA_M + shift_of(first + i)) * PIXEL +
                             kk * (INPUT_FIRST ? A_LINE : ELEMENT_BYTES)),
                        b.at(i * WEIGHT_BYTES + kk * (TRANSPOSED ? B_LINE : ELEMENT_BYTES)));
            }
        }
    });
}

// Orders the consumers' mainloops in ping-pong. Work tiles differ in their numbers of stages, so
// each consumer also hands the next one its position in the pipeline.
class OrderBarrier
{
    static constexpr int BYTES = 16; // a barrier and that position
    const u32 order_barriers;
    const int consumer;
    u32 parity = consumer == 0;

  public:
    INLINE OrderBarrier(u32 order_barriers, int consumer)
        : order_barriers(order_barriers), consumer(consumer)
    {
    }

    INLINE void init() const
    {
        Barrier{order_barriers + consumer * BYTES}.init(4);
        store_shared_word(order_barriers + consumer * BYTES + 8, 0);
    }

    INLINE void take(Pipeline &pipeline)
    {
        Barrier{order_barriers + consumer * BYTES}.wait(parity);
        parity ^= 1;
        const u32 place =
            __shfl_sync(ALL_LANES, load_shared_word(order_barriers + consumer * BYTES + 8), 0);
        pipeline.parity = place & 1;
        pipeline.slot = place >> 1 & 0xFF;
        pipeline.input_slot = place >> 9;
    }

    INLINE void pass(const Pipeline &pipeline) const
    {
        const u32 next = order_barriers + (consumer + 1 == CONSUMERS ? 0 : consumer + 1) * BYTES;
        store_shared_word(next + 8,
                          pipeline.parity | pipeline.slot << 1 | pipeline.input_slot << 9);
        Barrier{next}.arrive_as_warp();
    }
};

// A stage is released once the next one's MMAs have been issued, which keeps the tensor cores busy.
// If the loop could run zero times, ptxas would serialise the MMAs.
INLINE void mainloop(const Params &p, KIterator k, Pipeline &pipeline, const OrderBarrier &order,
                     ConsumerAcc &acc, int subtile)
{
    Barrier held = {};
    NO_UNROLL
    do {
        const u32 input = pipeline.input() + subtile * WGMMA_M * PIXEL;
        const u32 resident =
            shared_base() + WEIGHTS_AT + (k.k_block * tap_count(p) + k.tap()) * WEIGHT_BYTES;
        UNROLL
        for (int part = 0; part < PARTS; part++) {
            const u32 stage = pipeline.wait_full();
            mma_stage(acc, input, RESIDENT ? resident : stage, part * GROUP);
            wgmma_wait<1>(acc);
            if (part > 0 || held.address)
                held.arrive_in_cluster<CLUSTER>();
            held = pipeline.empty();
            pipeline.advance();
        }
        pipeline.advance_input();
        k.advance();
    } while (k.left > 0);
    if constexpr (PINGPONG)
        order.pass(pipeline);
    wgmma_wait<0>(acc);
    held.arrive_in_cluster<CLUSTER>();
}

INLINE void consume(const Params &p, Pipeline pipeline, OrderBarrier order, int consumer)
{
    const int rank = blockIdx.x % CLUSTER;
    const int clusters = tile_step();
    const int first_subtile = PINGPONG ? 0 : consumer * OWN_SUBTILES;
    TileMoments moments;
    for (int index = first_tile() + (PINGPONG ? consumer * clusters : 0); index < p.work_tiles;
         index += PINGPONG ? CONSUMERS * clusters : clusters) {
        WorkTile work(p, index, rank);
        const KIterator k(p, work);
        ConsumerAcc acc = {};
        if constexpr (PINGPONG)
            order.take(pipeline);
        if (k.left > 0)
            mainloop(p, k, pipeline, order, acc, first_subtile);
        else if constexpr (PINGPONG)
            order.pass(pipeline);
        if constexpr (SPLIT_K > 1)
            add_splits(acc, first_subtile);

        work.m += first_subtile * WGMMA_M;
        UNROLL
        for (int subtile = 0; subtile < OWN_SUBTILES; subtile++, work.m += WGMMA_M) {
            // The branch keeps ptxas from starting on all subtiles at once, and spilling.
            if (HAS_MOMENTS && subtile > 0 && work.m >= p.pixels)
                break;
            if (owns(first_subtile + subtile))
                write_subtile(p, work, acc + subtile * PHASES_IN_N, consumer, moments);
        }
        if (HAS_MOMENTS && ends_part(p.moments, index))
            flush_moments(p, index, work.channel, consumer, moments);
    }
}

extern "C" __global__ void CLUSTER_DIMS __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    fal_implicit_forward(const __grid_constant__ Params p, const __grid_constant__ TensorMap source,
                         const __grid_constant__ TensorMap weights)
{
    const Pipeline pipeline = {{shared_base() + WEIGHTS_AT, shared_base() + BARRIERS_AT}};
    const Barrier weights_ready = {pipeline.barriers + STAGES * Pipeline::BARRIER_BYTES};
    const u32 order_barriers = weights_ready.address + Pipeline::BARRIER_BYTES;
    if (threadIdx.x == 0) {
        prefetch(source);
        prefetch(weights);
        pipeline.init(1, (PINGPONG ? 1 : CONSUMERS) * 4 * CLUSTER);
        weights_ready.init(1);
        for (int consumer = 0; PINGPONG && consumer < CONSUMERS; consumer++)
            OrderBarrier(order_barriers, consumer).init();
        fence_proxy_async();
    }
    __syncthreads();
    if constexpr (CLUSTER > 1)
        sync_cluster<CLUSTER>();

    grid_dependency_wait();
    if constexpr (HAS_MOMENTS)
        launch_dependents();

    const int warp = warp_index();
    const int consumer = warp / 4;
    if (consumer == CONSUMERS) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp % 4 == 0 && elected()) {
            if constexpr (RESIDENT)
                load_resident_weights(p, weights, weights_ready);
            produce(p, source, weights, pipeline);
        }
        if constexpr (SPLIT_K > 1) {
            __syncwarp();
            publish_in_cluster();
        }
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        if constexpr (RESIDENT)
            weights_ready.wait(0);
        consume(p, pipeline, OrderBarrier(order_barriers, consumer), consumer);
    }
    if constexpr (CLUSTER * SPLIT_K > 1) {
        __syncwarp();
        sync_cluster<CLUSTER * SPLIT_K>();
    }
}
