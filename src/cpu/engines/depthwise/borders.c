#include "cpu/engines/depthwise/borders.h"

#include "base/integers.h"
#include "cpu/runtime/isa.h"
#include "plan/cost.h"
#include "problem/tensor.h"

#include <stdlib.h>

enum { ITEM_CHANNELS = 16 }; /* of one item: a cache line of floats, if they are neighbours */

FITTED(BORDER_SECONDS, 1.5e-9); /* adding one element of the border */

/* Dense, with the channels innermost if the result has them so. */
static Layout padded_layout(const Problem *problem, const int64_t shape[DIMS])
{
    const bool channels_last = llabs(problem->layouts[INPUT].strides[CHANNEL]) == 1;
    Layout layout = {.type = sum_type(problem)};
    fal_dense_strides(DIMS, shape, channels_last ? CHANNEL : -1, layout.strides);
    for (int dim = 0; dim < DIMS; dim++)
        layout.strides[dim] *= shape[dim] > 1;
    return layout;
}

bool fal_depthwise_plan_borders(const Problem *problem, Borders *borders)
{
    const int64_t channels = problem->groups * problem->in_channels;
    Problem *padded = &borders->padded;
    Problem *copy_out = &borders->copy_out;
    *padded = *copy_out = *problem;
    double inside = (double)problem->batch * (double)channels;
    double elements = inside;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        padded->axes[a].input = max64(axis_span(axis), axis->before + axis->input);
        padded->axes[a].before = 0;
        copy_out->axes[a] = (Axis){axis->input, axis->input, 1, 1, 1, 0};
        inside *= (double)axis->input;
        elements *= (double)padded->axes[a].input;
    }
    borders->bytes = elements * real_bytes(problem->type);
    if (borders->bytes > 0x1p56)
        return false;
    borders->work = (Work){problem->batch * ceil_div(channels, ITEM_CHANNELS),
                           (elements - inside) * BORDER_SECONDS};

    int64_t shape[DIMS];
    fal_problem_shape(padded, INPUT, shape);
    padded->padding_mode = copy_out->padding_mode = FAL_PAD_ZEROS;
    *padded = fal_without_epilogue(padded);
    padded->layouts[INPUT] = copy_out->layouts[OUTPUT] = padded_layout(problem, shape);
    copy_out->groups = channels;
    copy_out->in_channels = copy_out->out_channels = 1;
    copy_out->layouts[WEIGHT] = (Layout){.type = padded->layouts[INPUT].type};
    return true;
}

Operands fal_depthwise_padded_operands(const Operands *operands, void *padded)
{
    Operands first = *operands;
    first.data[INPUT] = padded;
    first.alpha = 1;
    return first;
}

Operands fal_depthwise_copy_out_operands(const Prepared *plan, const Borders *borders,
                                         const Operands *operands, void *padded)
{
    static const float one_float = 1;
    static const double one_double = 1;
    const Problem *problem = plan->problem;
    int64_t inside = 0;
    for (int a = 0; a < AXES; a++)
        inside += problem->axes[a].before * borders->padded.layouts[INPUT].strides[SPATIAL + a];
    Operands last = *operands;
    last.data[OUTPUT] = (char *)padded + inside * real_bytes(problem->type);
    last.data[WEIGHT] = problem->type == FAL_FLOAT64 ? (void *)&one_double : (void *)&one_float;
    return last;
}

typedef struct {
    const Problem *problem, *padded;
    void *data;
} BorderRun;

/* Adds the plane across `axis` that starts at `from` to the one that starts at `to`. */
static void add_plane(const BorderRun *run, int axis, int64_t from, int64_t to, int64_t channels)
{
    const Axis *axes = run->padded->axes;
    const int64_t *strides = run->padded->layouts[INPUT].strides;
    const int outer = axis == DEPTH ? HEIGHT : DEPTH;
    const int inner = axis == WIDTH ? HEIGHT : WIDTH;
    for (int64_t i = 0; i < axes[outer].input; i++) {
        for (int64_t j = 0; j < axes[inner].input; j++) {
            int64_t at = i * strides[SPATIAL + outer] + j * strides[SPATIAL + inner];
            for (int64_t channel = 0; channel < channels; channel++, at += strides[CHANNEL]) {
                if (run->problem->type == FAL_FLOAT64)
                    ((double *)run->data)[to + at] += ((double *)run->data)[from + at];
                else
                    ((float *)run->data)[to + at] += ((float *)run->data)[from + at];
            }
        }
    }
}

/* Axis by axis, so that a corner reaches the inside in several steps. */
static void accumulate_channels(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const BorderRun *run = argument;
    const Problem *problem = run->problem;
    const int64_t *strides = run->padded->layouts[INPUT].strides;
    const int64_t all = problem->groups * problem->in_channels;
    const int64_t channel = item % ceil_div(all, ITEM_CHANNELS) * ITEM_CHANNELS;
    const int64_t sample = item / ceil_div(all, ITEM_CHANNELS);
    const int64_t start = sample * strides[BATCH] + channel * strides[CHANNEL];
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        const int64_t border = run->padded->axes[a].input - axis->input;
        for (int64_t i = 0; i < border; i++) {
            const int64_t from = i < axis->before ? i : i + axis->input;
            const int64_t to =
                axis->before +
                padding_run(from - axis->before, axis->input, problem->padding_mode).original;
            add_plane(run, a, start + from * strides[SPATIAL + a],
                      start + to * strides[SPATIAL + a], min64(ITEM_CHANNELS, all - channel));
        }
    }
}

void fal_depthwise_accumulate_borders(const Prepared *plan, const Borders *borders, void *padded)
{
    const BorderRun run = {plan->problem, &borders->padded, padded};
    fal_cpu_spread(plan, borders->work, accumulate_channels, &run);
}
