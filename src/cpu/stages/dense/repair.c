/* Plain sums for the outputs that local transforms have left infinite or NaN: by such an input, by
 * an overflow in a transform, or by a weight that screen.c has marked.
 *
 * No other output changes, and the parts lie where they do whatever the data. So the bits of an
 * output still depend on its own window alone. */
#include "cpu/stages/dense/parts.h"

#include <math.h>

static char *output_at(const Worker *worker, int64_t place, int64_t channel)
{
    return reals_at(worker, tile_memory(worker, &worker->tiling->plain[TARGET]), place + channel);
}

static bool is_damaged(const Worker *worker, int64_t place, int64_t channel)
{
    return !isfinite(load_real(worker, output_at(worker, place, channel)));
}

static bool has_damage(const Parts *parts, const Block *part)
{
    int64_t index[GRID] = {0};
    do {
        const int64_t place = fal_find_place(parts, part, index);
        for (int64_t c = 0; c < part->count[TARGET_CHANNELS] && place >= 0; c++)
            if (is_damaged(parts->worker, place, c))
                return true;
    } while (next_index(index, &part->count[POSITIONS], GRID));
    return false;
}

static void repair_part(const Parts *parts, const Block *part)
{
    if (!has_damage(parts, part))
        return;
    const Worker *worker = parts->worker;
    const Worker *helper = parts->helper;
    fal_sum_target(helper, part, NULL);
    int64_t index[GRID] = {0};
    do {
        const int64_t place = fal_find_place(parts, part, index);
        const int64_t plain = index_offset(index, helper->tiling->plain[TARGET].strides, GRID);
        for (int64_t c = 0; c < part->count[TARGET_CHANNELS] && place >= 0; c++)
            if (is_damaged(worker, place, c))
                store_real(worker, output_at(worker, place, c),
                           load_real(helper, output_at(helper, plain, c)));
    } while (next_index(index, &part->count[POSITIONS], GRID));
}

/* Of one vector of channels. What lies beside the block in its tile may raise a false alarm. */
static bool may_have_damage(const Worker *worker, const Block *block, int64_t channel)
{
    const Tiling *tiling = worker->tiling;
    const int64_t *strides = tiling->plain[TARGET].phase_strides;
    int64_t counts[GRID];
    for (int a = 0; a < GRID; a++)
        counts[a] = block->count[POSITIONS + a] * tiling->sizes[PHASES + a];
    int64_t index[GRID] = {0};
    do {
        const char *row = output_at(worker, index_offset(index, strides, INNER), channel);
        if (!microkernels(worker)->are_finite(row, strides[INNER], counts[INNER]))
            return true;
    } while (next_index(index, counts, INNER));
    return false;
}

void fal_repair_target(const Worker *worker, const Block *block, const Worker *plain)
{
    const Parts parts = {worker, plain, block};
    Interval box[GRID];
    for (int a = 0; a < GRID; a++) {
        box[a] = fal_block_interval(&parts, a);
        if (box[a].first >= box[a].end)
            return;
    }
    const int64_t channels = block->count[TARGET_CHANNELS];
    const int64_t lanes = worker->tiling->machine.lanes;
    for (int64_t first = 0, end = 0; first < channels; first = end += lanes) {
        while (end < channels && may_have_damage(worker, block, end))
            end += lanes;
        if (end > first)
            fal_for_each_part(&parts, box, (Interval){first, min64(end, channels)}, repair_part);
    }
}
