// A dense convolution with stride 1 on `wgmma`. M is a patch of 8x8 output pixels, N is output
// channels, and K is taps and input channels.
//
// The kernel is persistent and warp-specialised. The producer warpgroup (load.cuh) fills each
// pipeline stage with BLOCK_K channels of an input tile and its border, the halo. A tap is that
// stage read through a shifted descriptor, so an input is loaded once for all taps of a plane. Each
// of the CONSUMERS warpgroups accumulates PATCHES patches by BLOCK_N channels, and runs its own
// epilogue (store.cuh).
//
// With a small N, `wgmma` is bound by reading A from shared memory. DEPTH_IN_N widens N to the
// TAPS_D output planes that one input plane contributes to. A block then steps along the depth.
// After each input plane it stores the oldest output plane, and shifts the others' accumulators.
#include "cuda/engines/halo/load.cuh"
#include "cuda/engines/halo/store.cuh"

// The consumers take turns to issue a stage's MMAs. They then finish one after the other, and one's
// epilogue overlaps the others' MMAs.
struct Turns {
    static constexpr int FIRST_BARRIER = 1 + CONSUMERS; // after those of sync_consumer
    int consumer;

    INLINE void take() const
    {
        asm volatile("bar.sync %0, %1;" ::"r"(FIRST_BARRIER + consumer), "n"(2 * WARPGROUP)
                     : "memory");
    }

    INLINE void pass() const
    {
        const int next = consumer + 1 == CONSUMERS ? 0 : consumer + 1;
        asm volatile("bar.arrive %0, %1;" ::"r"(FIRST_BARRIER + next), "n"(2 * WARPGROUP)
                     : "memory");
    }
};

// Runs the MMAs of all taps of one stage. `input` is the address of the consumer's first pixel.
INLINE void mma_stage(WgmmaAcc (&acc)[PATCHES], u32 input, u32 weights, Turns turns)
{
    // A's blocks of 8 lines are a patch's rows, swizzled by the pixel. B is as pack.cu wrote it.
    const Descriptor a = Descriptor::of(input, 16, PITCH * PIXEL, PIXEL);
    const Descriptor b = Descriptor::of(weights, WGMMA_N * 16, 8 * 16, 0);
    turns.take();
    wgmma_issue(acc, [&] {
        UNROLL
        for (int tap = 0; tap < TAPS_H * TAPS_W; tap++) {
            UNROLL
            for (int byte = 0; byte < PIXEL; byte += 32) {
                UNROLL
                for (int patch = 0; patch < PATCHES; patch++) {
                    const int y = patch_y(patch) + tap / TAPS_W * DILATION_H;
                    const int x = patch_x(patch) + tap % TAPS_W * DILATION_W;
                    wgmma(acc[patch], a.at((y * PITCH + x) * PIXEL + byte),
                          b.at((tap * PIXEL + byte) * WGMMA_N));
                }
            }
        }
    });
    turns.pass();
    wgmma_wait<0>(acc);
}

// Shifts the accumulators by one output plane. Adding zero keeps the moves here: ptxas would hoist
// plain copies above the epilogue, and spill the plane that is being stored.
INLINE void move_planes_up(WgmmaAcc (&acc)[PATCHES])
{
    constexpr int COUNT = WGMMA_N / 2;
    UNROLL
    for (int patch = 0; patch < PATCHES; patch++) {
        UNROLL
        for (int i = 0; i < COUNT; i++)
            acc[patch][i] =
                i + BLOCK_N / 2 < COUNT ? acc[patch][(i + BLOCK_N / 2) % COUNT] + 0.0F : 0;
    }
}

INLINE void consume(const HaloForwardParams &p, Stages stages, int warp)
{
    const int consumer_x = patch_x(warp / 4 * PATCHES);
    const int consumer_y = patch_y(warp / 4 * PATCHES);
    const Turns turns = {warp / 4};
    if (turns.consumer == CONSUMERS - 1)
        turns.pass();
    TileMoments moments;
    for (int index = blockIdx.x; index < p.work_tiles; index += gridDim.x) {
        const WorkTile work(p, index);
        WgmmaAcc acc[PATCHES] = {};
        NO_UNROLL
        for (int step = 0; step < work.steps; step++) {
            // A plane in the padding has no stages.
            const int k_blocks = u32(work.input_plane(p, step)) < p.input_depth ? p.k_blocks : 0;
            NO_UNROLL
            for (int k_block = 0; k_block < k_blocks; k_block++) {
                const u32 stage = stages.wait_full();
                const u32 resident = WEIGHTS_AT + weight_tile(p, step, k_block) * WEIGHT_BYTES;
                mma_stage(acc, stage + (consumer_y * PITCH + consumer_x) * PIXEL,
                          RESIDENT ? shared_base() + resident : stage + INPUT_BYTES, turns);
                stages.empty().arrive_as_warp();
                stages.advance();
            }

            const int finished = step - (TAPS_D - 1);
            if (finished >= 0) {
                const Delta own = Delta::at(0, consumer_y + warp % 4 * 2, consumer_x);
                const Corner corner = {work.sample, opaque(work.n_block * BLOCK_N),
                                       work.z + finished, opaque(work.y + own.y),
                                       opaque(work.x + own.x)};
                write_plane(p, corner, shared_base() + SCRATCH_AT + warp * SCRATCH_BYTES, acc,
                            moments);
            }
            if constexpr (DEPTH_IN_N)
                move_planes_up(acc);
        }
        if (HAS_MOMENTS && ends_part(p.moments, index))
            flush_moments(p, index, work.n_block, warp / 4, moments);
    }
}

extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    fal_halo_forward(const __grid_constant__ HaloForwardParams p,
                     const __grid_constant__ TensorMap input)
{
    grid_dependency_wait();
    if constexpr (HAS_MOMENTS)
        launch_dependents();
    const u32 shared = shared_base();
    const Stages stages = {shared, shared + BARRIERS_AT};
    const Boxes boxes = {shared + BOXES_AT, stages.barriers + STAGES * Stages::BARRIER_BYTES};
    const Barrier weights_ready = {boxes.barriers + BOXES * Boxes::BARRIER_BYTES};
    if (threadIdx.x == 0) {
        stages.init(STAGE_FILLERS, CONSUMERS * 4);
        boxes.init(1, TRANSPOSERS);
        weights_ready.init(1);
        for (int slot = 0; HAS_INPUT_NORM && slot < STAGES; slot++)
            landed(slot).init(1);
        fence_proxy_async();
        // The grid is then a multiple of p.n_blocks, so a block always has the same channels.
        if constexpr (RESIDENT) {
            const u32 bytes = weight_tiles(p) * WEIGHT_BYTES;
            weights_ready.arrive_expecting(bytes);
            tma_load_bytes(shared + WEIGHTS_AT, weights_of(p, blockIdx.x % p.n_blocks), bytes,
                           weights_ready);
        }
    }
    __syncthreads();

    const int warp = warp_index();
    if (warp >= CONSUMERS * 4) {
        shrink_registers<PRODUCER_REGISTERS>();
        produce(p, input, stages, boxes, warp % 4);
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        if constexpr (RESIDENT)
            weights_ready.wait(0);
        consume(p, stages, warp);
    }
}
