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

/* From the part's first damaged channel to its last, counted from its own first. */
static Interval damaged_channels(const Parts *parts, const Block *part)
{
    const int64_t channels = part->count[TARGET_CHANNELS];
    Interval damaged = {channels, 0};
    int64_t index[GRID] = {0};
    do {
        const int64_t place = fal_find_place(parts, part, index);
        for (int64_t c = 0; c < channels && place >= 0; c++)
            if (is_damaged(parts->worker, place, c))
                damaged = (Interval){min64(damaged.first, c), max64(damaged.end, c + 1)};
    } while (damaged.end - damaged.first < channels &&
             next_index(index, &part->count[POSITIONS], GRID));
    return damaged;
}

static void repair_part(const Parts *parts, const Block *whole)
{
    const Interval channels = damaged_channels(parts, whole);
    if (channels.first >= channels.end)
        return;
    Block part = *whole;
    part.first[TARGET_CHANNELS] += channels.first;
    part.count[TARGET_CHANNELS] = channels.end - channels.first;
    const Worker *worker = parts->worker;
    const Worker *helper = parts->helper;
    fal_sum_target(helper, &part, NULL);
    int64_t index[GRID] = {0};
    do {
        const int64_t place = fal_find_place(parts, &part, index);
        const int64_t plain = index_offset(index, helper->tiling->plain[TARGET].strides, GRID);
        for (int64_t c = 0; c < part.count[TARGET_CHANNELS] && place >= 0; c++)
            if (is_damaged(worker, place, c))
                store_real(worker, output_at(worker, place, c),
                           load_real(helper, output_at(helper, plain, c)));
    } while (next_index(index, &part.count[POSITIONS], GRID));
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
    fal_for_each_part(&parts, box, repair_part);
}
