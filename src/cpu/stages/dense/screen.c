/* Finds the weights for which local transforms would break the contract. Their target channels get
 * plain sums (repair.c). These are channels with
 *
 *   - a zero, as masks have: the input under it would cancel only up to rounding;
 *   - weights of one sign: rounding could give a result the other sign;
 *   - only integers: the transformed products are larger, and might not be exact.
 *
 * The filter's transform marks each zero itself. The other two are tested on the channel's first
 * weights in a stage, which errs only towards plain sums. */
#include "cpu/stages/dense/worker.h"

#include <math.h>

typedef struct {
    const Worker *worker;
    const Block *block;
    char *stage;
} Stage;

static char *weight_at(const Stage *stage, int64_t lane, int64_t source, const int64_t tap[GRID])
{
    const int64_t *strides = stage->worker->tiling->plain[FILTER].strides;
    return reals_at(stage->worker, stage->stage,
                    lane + source * strides[SOURCES] + index_offset(tap, strides, GRID));
}

static bool suits_transforms(const Stage *stage, int64_t lane)
{
    bool negative = false;
    bool positive = false;
    bool fraction = false;
    for (int64_t source = 0; source < stage->block->count[SOURCE_CHANNELS]; source++) {
        int64_t tap[GRID] = {0};
        do {
            const double weight = load_real(stage->worker, weight_at(stage, lane, source, tap));
            negative |= weight < 0;
            positive |= weight > 0;
            fraction |= fabs(weight) < 0x1p53 && weight != (double)(int64_t)weight;
            if (weight == 0 || (negative && positive && fraction))
                return weight != 0;
        } while (next_index(tap, &stage->block->count[TAPS], GRID));
    }
    return false;
}

static uint32_t lanes_with_zero(const Stage *stage)
{
    const Microkernels *kernels = microkernels(stage->worker);
    const int64_t stride = stage->worker->tiling->plain[FILTER].strides[SOURCES];
    uint32_t lanes = 0;
    int64_t tap[GRID] = {0};
    do
        lanes |= kernels->lanes_with_zero(weight_at(stage, 0, 0, tap), stride,
                                          stage->block->count[SOURCE_CHANNELS]);
    while (next_index(tap, &stage->block->count[TAPS], GRID));
    return lanes;
}

void fal_screen_stage(const Worker *worker, const Block *block, char *memory)
{
    const Stage stage = {worker, block, memory};
    for (int64_t lane = 0; lane < block->count[TARGET_CHANNELS]; lane++) {
        if (suits_transforms(&stage, lane))
            continue;
        int64_t tap[GRID] = {0};
        do
            store_real(worker, weight_at(&stage, lane, 0, tap), NAN);
        while (next_index(tap, &block->count[TAPS], GRID));
    }
}

/* The samples are a vector's worth of both kinds of channel, at the filter's two ends. */
bool fal_filter_suits_transforms(const Worker *worker)
{
    const Tiling *tiling = worker->tiling;
    _Alignas(LINE_BYTES) char memory[STAGE_VECTORS * LINE_BYTES];
    for (int64_t end = 0; end <= 1; end++) {
        Block block = {0};
        take_filter_block(tiling, end * (filter_blocks(tiling) - 1), &block);
        const int64_t lanes = min64(block.count[TARGET_CHANNELS], tiling->machine.lanes);
        const int64_t sources =
            min64(min64(block.count[SOURCE_CHANNELS], tiling->staged), tiling->machine.lanes);
        block.first[SOURCE_CHANNELS] += end * (block.count[SOURCE_CHANNELS] - sources);
        block.count[SOURCE_CHANNELS] = sources;
        block.count[TARGET_CHANNELS] = lanes;
        fal_move_stage(worker, &block, memory);
        const Stage stage = {worker, &block, memory};
        const uint32_t zeros = lanes_with_zero(&stage);
        int64_t suiting = 0;
        for (int64_t lane = 0; lane < lanes; lane++)
            suiting += !(zeros >> lane & 1) && suits_transforms(&stage, lane);
        if (2 * suiting <= lanes)
            return false;
    }
    return true;
}
