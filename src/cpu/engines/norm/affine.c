/* What comes before the activation. Both passes take these same steps from the same rounded
 * statistics, so the backward pass finds ReLU's corner exactly where the forward pass did. */
#include "cpu/engines/norm/task.h"

static const Reals zeros;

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
    const bool by_pixel = run->tiling->kind == SETS_PIXELS;
    return (Affine){
        .x = x,
        .addend = fal_norm_load(task, tile, ADDEND),
        .mean = by_pixel || folds_statistics(run) ? &task->mean : &zeros,
        .cross_scale = by_pixel ? &task->inverse_deviation : NULL,
        .scale = &task->scale,
        .shift = &task->shift,
        .activation = run->problem->activation,
        .parameter = &task->parameter,

    };
}
