/* The means and variances of a region's sets. Beyond a tile they are doubles, and are merged in the
 * order of their channels, samples or parts. */
#include "cpu/engines/norm/task.h"

/* Chan's formula, for newcomers that make up `share` of the union. The first have a share of 1. */
static inline void merge(Moments *into, int64_t key, double mean, double variance, double share)
{
    if (share < 1) {
        const double gap = mean - into->mean[key];
        const double old = into->variance[key];
        variance = old + share * (variance - old + (1 - share) * gap * gap);
        mean = into->mean[key] + share * gap;
    }
    into->mean[key] = mean;
    into->variance[key] = variance;
}

Range fal_norm_sets_of(const Tiling *tiling, Range channels)
{
    const int64_t width = tiling->set_channels;
    return (Range){channels.first / width, ceil_div(channels.end, width)};
}

double *fal_norm_partials(const Run *run, Region region, int which)
{
    const Tiling *tiling = run->tiling;
    const int64_t row = (region.sample * tiling->parts + region.part) * 2 + which;
    return (double *)run->operands->workspace + row * set_count(tiling) +
           fal_norm_sets_of(tiling, region.channels).first;
}

/* Some means or variances in STATISTICS or MOMENTS, whose shape is (2, samples, count). */
static Strip dense_strip(const Run *run, Role role, int which, int64_t sample, Range keys)
{
    const bool moments = role == MOMENTS;
    const int64_t samples = moments ? moment_samples(run->problem) : run->tiling->samples;
    const int64_t count = moments ? run->tiling->channels : set_count(run->tiling);
    return (Strip){run->operands->data[role], sum_type(run->problem),
                   (which * samples + sample) * count + keys.first, 1, (int)length_of(keys)};
}

static void load_dense(const Run *run, Role role, int64_t sample, Range keys, Moments *moments)
{
    const Strip mean = dense_strip(run, role, 0, sample, keys);
    const Strip variance = dense_strip(run, role, 1, sample, keys);
    fal_load_doubles(&mean, moments->mean);
    fal_load_doubles(&variance, moments->variance);
}

typedef void ChunkMoments(Task *task, Region chunk, Moments *moments);

/* From the moments of each channel to those of each group. */
static void merge_channels(Task *task, Region region, ChunkMoments *of_chunk)
{
    const Tiling *tiling = task->run.tiling;
    task->first_set = fal_norm_sets_of(tiling, region.channels).first;
    if (tiling->set_channels == 1) {
        of_chunk(task, region, &task->sets);
        return;
    }
    int64_t set = 0;
    int64_t seen = 0;
    FOR_PIECES (chunk, region.channels, tiling->keys) {
        Moments channels;
        of_chunk(task, with_channels(region, chunk), &channels);
        for (int64_t c = 0; c < length_of(chunk); c++) {
            merge(&task->sets, set, channels.mean[c], channels.variance[c], 1 / (double)++seen);
            set += seen == tiling->set_channels;
            seen = seen == tiling->set_channels ? 0 : seen;
        }
    }
}

static void measure_tiles(Task *task, Region region, Moments *moments)
{
    const Run *run = &task->run;
    const Tiling *tiling = run->tiling;
    const bool by_pixel = tiling->kind == SETS_PIXELS;
    Tile tile = fal_norm_tiles(run, region, tiling->views[INPUT].staged);
    while (fal_norm_next_tile(tiling, &tile)) {
        const Extent extent =
            by_pixel ? fal_norm_by_pixel(tiling, &tile) : fal_norm_by_channel(tiling, &tile);
        const int64_t before =
            by_pixel ? tile.channels.first : tile.positions.first - region.positions.first;
        Plane x = fal_norm_load(task, &tile, INPUT);
        if (tiling->prefetches_output)
            x.ahead = (int64_t)((uintptr_t)run->operands->data[OUTPUT] -
                                (uintptr_t)run->operands->data[INPUT]);
        run->moments->add_tile(&extent, x, before, is_centred(run), moments);
    }
}

void fal_norm_measure(Task *task, Region region)
{
    const Run *run = &task->run;
    if (run->tiling->kind != SETS_PIXELS) {
        merge_channels(task, region, measure_tiles);
        return;
    }
    region.channels = (Range){0, run->tiling->channels};
    measure_tiles(task, region, &task->sets);
    for (int64_t p = 0; p < length_of(region.positions); p++) {
        set_real(run, &task->mean, p, task->sets.mean[p]);
        set_real(run, &task->inverse_deviation, p, inverse_deviation(run, task->sets.variance[p]));
    }
}

static void read_given(Task *task, Region chunk, Moments *moments)
{
    const Run *run = &task->run;
    load_dense(run, MOMENTS, chunk.sample, chunk.channels, moments);
    const int64_t samples = moment_samples(run->problem) / run->tiling->samples;
    for (int64_t sample = 1; sample < samples; sample++) {
        Moments next;
        load_dense(run, MOMENTS, sample, chunk.channels, &next);
        for (int64_t c = 0; c < length_of(chunk.channels); c++)
            merge(moments, c, next.mean[c], next.variance[c], 1 / (double)(sample + 1));
    }
}

void fal_norm_merge_given(Task *task, Region region)
{
    merge_channels(task, region, read_given);
}

void fal_norm_merge_parts(Task *task, Region region)
{
    const Tiling *tiling = task->run.tiling;
    const Range sets = fal_norm_sets_of(tiling, region.channels);
    task->first_set = sets.first;
    for (region.part = 0; region.part < tiling->parts; region.part++) {
        const double *mean = fal_norm_partials(&task->run, region, 0);
        const double *variance = fal_norm_partials(&task->run, region, 1);
        const int64_t before = part_start(tiling->positions, tiling->parts, region.part);
        const int64_t total = part_start(tiling->positions, tiling->parts, region.part + 1);
        const double share = (double)(total - before) / (double)total;
        for (int64_t set = 0; set < length_of(sets); set++)
            merge(&task->sets, set, mean[set], variance[set], share);
    }
}

void fal_norm_load_statistics(Task *task, Region region)
{
    const Run *run = &task->run;
    const Range sets = fal_norm_sets_of(run->tiling, region.channels);
    task->first_set = sets.first;
    if (run->problem->frozen) {
        const Strip mean = channel_strip(run, RUNNING_MEAN, sets);
        const Strip variance = channel_strip(run, RUNNING_VARIANCE, sets);
        fal_load_doubles(&mean, task->sets.mean);
        fal_load_doubles(&variance, task->sets.variance);
    } else if (has_role(run->problem, STATISTICS)) {
        load_dense(run, STATISTICS, region.sample, sets, &task->sets);
    }
}

static void update_running(const Run *run, Role role, Range channels, const double *values,
                           double factor)
{
    const double momentum = run->operands->momentum;
    const Strip strip = channel_strip(run, role, channels);
    double running[MAX_KEYS];
    fal_load_doubles(&strip, running);
    for (int c = 0; c < strip.count; c++)
        running[c] = (1 - momentum) * running[c] + momentum * factor * values[c];
    fal_store_doubles(&strip, running);
}

void fal_norm_publish(const Task *task, Region region)
{
    const Run *run = &task->run;
    const Range sets = fal_norm_sets_of(run->tiling, region.channels);
    const Role role = run->problem->pass == FAL_MOMENTS ? MOMENTS : STATISTICS;
    if (has_role(run->problem, role)) {
        const Strip mean = dense_strip(run, role, 0, region.sample, sets);
        const Strip variance = dense_strip(run, role, 1, region.sample, sets);
        fal_store_doubles(&mean, task->sets.mean);
        fal_store_doubles(&variance, task->sets.variance);
    }
    if (has_role(run->problem, RUNNING_MEAN)) {
        const double count = (double)run->tiling->positions;
        update_running(run, RUNNING_MEAN, sets, task->sets.mean, 1);
        update_running(run, RUNNING_VARIANCE, sets, task->sets.variance, count / (count - 1));
    }
    if (has_role(run->problem, BATCH_COUNT) && sets.first == 0)
        ++*(int64_t *)run->operands->data[BATCH_COUNT];
}
