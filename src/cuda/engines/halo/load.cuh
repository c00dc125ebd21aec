// The producer warpgroup of forward.cu. A stage gets BLOCK_K channels of one plane of an input
// tile, as swizzled [row][column][channel], and their weights unless those are resident.
//
// Channels last, one thread issues the TMA loads. Channels first, the tile must be transposed,
// which TMA cannot do, and a box must start on 16 bytes. So one thread loads wider boxes into a
// second ring buffer, and the other three warps transpose them into the stages. Channels last,
// those warps are free to apply an input norm (normalise.cuh).
#pragma once
#include "cuda/engines/halo/normalise.cuh"

// Arrivals that fill a stage: the fetching thread, or each of the other warps and the weights'
// load.
constexpr int STAGE_FILLERS =
    INPUT_ORDER == ORDER_LAST && !HAS_INPUT_NORM ? 1 : TRANSPOSERS + !RESIDENT;

// Calls visit(corner of the input tile, its packed weights) for each of the block's stages.
template <class Visit>
INLINE void each_stage(const HaloForwardParams &p, Visit visit)
{
    for (int index = blockIdx.x; index < p.work_tiles; index += gridDim.x) {
        const WorkTile work(p, index);
        for (int step = 0; step < work.steps; step++) {
            const int z = work.input_plane(p, step);
            if (u32(z) >= p.input_depth)
                continue;
            NO_UNROLL
            for (int k_block = 0; k_block < p.k_blocks; k_block++)
                visit(Corner{work.sample, k_block * BLOCK_K, z, work.y - p.before[1],
                             work.x - p.before[2]},
                      weights_of(p, work.n_block) +
                          i64(weight_tile(p, step, k_block)) * WEIGHT_BYTES);
        }
    }
}

// Fetches BYTES, as one box or as one for each row of a LINEAR stage.
template <int BYTES>
INLINE void tma_load_tile(u32 to, const TensorMap &map, Corner corner, Barrier done)
{
    constexpr int COPIES = LINEAR ? ROWS : 1;
    UNROLL
    for (int i = 0; i < COPIES; i++, corner.x += COLUMNS)
        tma_load_box<INPUT_ORDER>(to + i * (BYTES / COPIES), map, corner, done);
}

INLINE void fetch_stages(const HaloForwardParams &p, const TensorMap &map, Stages stages)
{
    constexpr int STREAMED_BYTES = RESIDENT ? 0 : WEIGHT_BYTES;
    each_stage(p, [&](Corner corner, const char *weights) {
        const u32 stage = stages.wait_empty();
        const Barrier done = HAS_INPUT_NORM ? landed(stages.slot) : stages.full();
        done.arrive_expecting(ROWS * COLUMNS * PIXEL + (HAS_INPUT_NORM ? 0 : STREAMED_BYTES));
        if constexpr (HAS_INPUT_NORM && !RESIDENT)
            stages.full().arrive_expecting(STREAMED_BYTES);
        tma_load_tile<ROWS * COLUMNS * PIXEL>(stage, map, corner, done);
        if constexpr (!RESIDENT)
            tma_load_bytes(stage + INPUT_BYTES, weights, WEIGHT_BYTES, stages.full());
        stages.advance();
    });
}

INLINE void fetch_boxes(const HaloForwardParams &p, const TensorMap &map, Boxes boxes)
{
    each_stage(p, [&](Corner corner, const char *) {
        const u32 box = boxes.wait_empty();
        corner.x -= BOX_LEAD;
        boxes.full().arrive_expecting(BOX_BYTES);
        tma_load_tile<BOX_BYTES>(box, map, corner, boxes.full());
        boxes.advance();
    });
}

// Transposes 8x8 matrices with ldmatrix and stmatrix. A line is 8 channels of one row of the box,
// and a warp takes four lines at a time. Columns outside the tile are written to `spare`.
INLINE void transpose_16_bit(u32 stage, u32 box, u32 spare, int warp)
{
    constexpr int LINES = ROWS * BLOCK_K / 8;
    constexpr int BLOCKS = (BOX_LEAD + COLUMNS + 7) / 8;
    constexpr int IN_FLIGHT = BLOCKS <= 6 ? BLOCKS : 5;
    const int lane = lane_index();
    const int column = lane % 8 - BOX_LEAD;

    NO_UNROLL
    for (int first = warp * 4; first < LINES; first += TRANSPOSERS * 4) {
        const u32 line = min(first + lane / 8, LINES - 1);
        const u32 from = box + (line * 8 + lane % 8) * BOX_COLUMNS * 2;
        // Eight columns on, the swizzle repeats.
        const u32 to = swizzled<PIXEL>(stage + (line / (BLOCK_K / 8) * COLUMNS + column) * PIXEL +
                                       line % (BLOCK_K / 8) * 16);
        UNROLL
        for (int batch = 0; batch < BLOCKS; batch += IN_FLIGHT) {
            Quad blocks[IN_FLIGHT];
            UNROLL
            for (int b = batch; b < min(batch + IN_FLIGHT, BLOCKS); b++)
                blocks[b - batch] = ldmatrix_x4_trans(from + b * 16);
            UNROLL
            for (int b = batch; b < min(batch + IN_FLIGHT, BLOCKS); b++) {
                const bool whole = b * 8 >= BOX_LEAD && b * 8 + 8 <= BOX_LEAD + COLUMNS;
                const bool inside = whole || u32(column + b * 8) < COLUMNS;
                stmatrix_x4(inside ? to + b * 8 * PIXEL : spare, blocks[b - batch]);
            }
        }
    }
}

// In float32 a lane takes one pixel, and gathers four channels at a time.
INLINE void transpose_floats(u32 stage, u32 box, int warp)
{
    constexpr int QUADS = BLOCK_K / 4;
    constexpr int IN_FLIGHT = QUADS < 4 ? QUADS : 4;
    NO_UNROLL
    for (u32 pixel = warp * WARP + lane_index(); pixel < ROWS * COLUMNS;
         pixel += TRANSPOSERS * WARP) {
        const u32 from =
            box + (pixel / COLUMNS * BLOCK_K * BOX_COLUMNS + pixel % COLUMNS + BOX_LEAD) * 4;
        const u32 to = swizzled<PIXEL>(stage + pixel * PIXEL);
        UNROLL
        for (int first = 0; first < QUADS; first += IN_FLIGHT) {
            Quad quads[IN_FLIGHT];
            UNROLL
            for (int i = 0; i < IN_FLIGHT * 4; i++)
                quads[i / 4].pairs[i % 4] =
                    load_shared_word(from + (first * 4 + i) * BOX_COLUMNS * 4);
            UNROLL
            for (int i = 0; i < IN_FLIGHT; i++)
                store_shared_quad(to ^ (first + i) * 16, quads[i]);
        }
    }
}

INLINE void transpose_boxes(const HaloForwardParams &p, Stages stages, Boxes boxes, int warp)
{
    each_stage(p, [&](Corner, const char *weights) {
        const u32 stage = stages.wait_empty();
        if (!RESIDENT && warp == 0 && lane_index() == 0) {
            stages.full().arrive_expecting(WEIGHT_BYTES);
            tma_load_bytes(stage + INPUT_BYTES, weights, WEIGHT_BYTES, stages.full());
        }
        const u32 box = boxes.wait_full();
        __syncwarp();
        if constexpr (IS_16_BIT)
            transpose_16_bit(stage, box, shared_base() + SPARE_AT, warp);
        else
            transpose_floats(stage, box, warp);
        fence_proxy_async();
        stages.full().arrive_as_warp();
        boxes.empty().arrive_as_warp();
        stages.advance();
        boxes.advance();
    });
}

INLINE void normalise_stages(const HaloForwardParams &p, Stages stages, int warp)
{
    StageNorm norm(p, warp);
    each_stage(p, [&](Corner corner, const char *) {
        norm.move_to(corner);
        landed(stages.slot).wait(stages.parity);
        norm.apply(stages.buffers + stages.slot * STAGE_BYTES);
        fence_proxy_async();
        stages.full().arrive_as_warp();
        stages.advance();
    });
}

INLINE void produce(const HaloForwardParams &p, const TensorMap &map, Stages stages, Boxes boxes,
                    int warp)
{
    const bool fetches = warp == TRANSPOSERS && lane_index() == 0;
    if constexpr (INPUT_ORDER == ORDER_LAST) {
        if (HAS_INPUT_NORM && warp < TRANSPOSERS)
            normalise_stages(p, stages, warp);
        else if (fetches)
            fetch_stages(p, map, stages);
    } else if (warp < TRANSPOSERS) {
        transpose_boxes(p, stages, boxes, warp);
    } else if (fetches) {
        fetch_boxes(p, map, boxes);
    }
}
