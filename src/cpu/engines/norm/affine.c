/* What comes before the activation. Both passes take these same steps from the same rounded
 * statistics, so the backward pass finds ReLU's corner exactly where the forward pass did. */
#include "cpu/engines/norm/task.h"

const Reals fal_norm_zeros;

static void load_channels(const Run *run, Role role, Range chunk, double absent, Reals *reals)
{
    if (has_role(run->problem, role)) {
        const Strip strip = channel_strip(run, role, chunk);
        fal_load_reals(&strip, reals);
        return;
    }
    for (int64_t c = 0; c < length_of(chunk); c++)
        set_real(run, reals, c, absent);
}

void fal_norm_load_chunk(Task *task, Range chunk)
{
    const Run *run = &task->run;
    const Tiling *tiling = run->tiling;
    const bool folds = folds_statistics(run);
    const bool loaded = task->chunk.first == chunk.first && task->chunk.end == chunk.end;
    task->chunk = chunk;
    if (!loaded) {
        load_channels(run, BIAS, chunk, 0, &task->shift);
        load_channels(run, ACTIVATION_WEIGHT, chunk, run->operands->negative_slope,
                      &task->parameter);
    }
    if (!loaded || folds)
        load_channels(run, SCALE, chunk, 1, &task->scale);
    if (!folds)
        return;

    const bool wide = run->problem->type == FAL_FLOAT64;
    const Range sets = fal_norm_sets_of(tiling, chunk);
    for (int64_t set = sets.first, c = 0; set < sets.end; set++) {
        const double mean = task->sets.mean[set - task->first_set];
        const double variance = task->sets.variance[set - task->first_set];
        const double inverse = inverse_deviation(run, wide ? variance : (float)variance);
        for (const int64_t end = set_end(task, set); c < end; c++) {
            set_real(run, &task->mean, c, mean);
            set_real(run, &task->inverse_deviation, c, inverse);
            set_real(run, &task->scale, c, get_real(run, &task->scale, c) * inverse);
        }
    }
}

Affine fal_norm_affine(Task *task, const Tile *tile, Plane x)
{
    const Run *run = &task->run;
    const Problem *problem = run->problem;
    const Reals *zeros = &fal_norm_zeros;
    if (run->tiling->kind == SETS_PIXELS) {
        const Extent by_pixel = fal_norm_by_pixel(run->tiling, tile);
        const Affine normalise = {x,     {0},   &task->mean,        &task->inverse_deviation,
                                  zeros, zeros, FAL_ACTIVATION_NONE};
        x = fal_norm_buffer(task, tile, NORMAL_BUFFER);
        run->kernels->activate(&by_pixel, &normalise, x);
    }
    const bool adds = problem->pass == FAL_NORM_FORWARD || problem->activation;
    return (Affine){
        .x = x,
        .addend = adds ? fal_norm_load(task, tile, ADDEND) : (Plane){0},
        .mean = folds_statistics(run) ? &task->mean : zeros,
        .scale = &task->scale,
        .shift = &task->shift,
        .parameter = &task->parameter,
        .activation = problem->activation,
    };
}
