/* The upsample engine on the CPU: its box filter, a line of the output at a time, in doubles. */
#include "shared/upsample/engine.h"

#include "base/error.h"
#include "cpu/runtime/spread.h"
#include "cpu/stages/epilogue.h"

#include <stdlib.h>

enum { LINE = 128, SHORTEST_LINE = 8 };

static const double TERM_SECONDS = 2e-9; /* to load and add an element, or to store one */

typedef struct {
    Upsample upsample;
    int along; /* the dimension of the lines */
} State;

/* Lines run along the dimension that is densest in either tensor, unless it is short. */
static int line_dim(const BoxFilter *box)
{
    const Layout *layouts = box->problem.layouts;
    int best = 0;
    int64_t best_length = 0;
    int64_t best_stride = 0;
    for (int dim = 0; dim < DIMS; dim++) {
        const int64_t length = min64(box_axis(box, dim).output, SHORTEST_LINE);
        const int64_t stride =
            min64(llabs(layouts[INPUT].strides[dim]), llabs(layouts[OUTPUT].strides[dim]));
        if (length > best_length || (length == best_length && stride < best_stride)) {
            best = dim;
            best_length = length;
            best_stride = stride;
        }
    }
    return best;
}

static int64_t lines_along(const BoxFilter *box, int along, int dim)
{
    return ceil_div(box_axis(box, dim).output, dim == along ? LINE : 1);
}

static Work work_of(const BoxFilter *box, int along)
{
    Work work = {box->groups,
                 TERM_SECONDS * (double)(box->groups * (fal_problem_taps(&box->problem) + 1))};
    for (int dim = 0; dim < DIMS; dim++) {
        work.items *= lines_along(box, along, dim);
        work.seconds *= (double)box_axis(box, dim).output;
    }
    return work;
}

/* Adds the line's windows within one line of the input, which starts at `offset`. */
static void add_line(const BoxFilter *box, const Operands *operands, const Line *line,
                     int64_t offset, double sums[LINE])
{
    const Layout *layout = &box->problem.layouts[INPUT];
    const Axis axis = box_axis(box, line->dim);
    const int shift = box_upsample(box, line->dim) - 1;
    const int64_t start = line->index[line->dim] * axis.stride - axis.before;
    const int64_t first = max64(start, 0) >> shift;
    const int64_t end =
        min64(((start + (line->count - 1) * axis.stride + axis.taps - 1) >> shift) + 1, axis.input);

    double values[2 * LINE + 2]; /* between two zeros, for the windows that hang over an end */
    const int64_t stride = layout->strides[line->dim];
    const Strip strip = {operands->data[INPUT], layout->type, offset + first * stride, stride,
                         (int)(end - first)};
    values[0] = values[strip.count + 1] = 0;
    fal_load_doubles(&strip, values + 1);
    const double *window = values + (start >= 0);
    if (axis.taps == 1 && shift == 0)
        for (int i = 0; i < line->count; i++)
            sums[i] += window[i];
    else
        for (int tap = 0; tap < axis.taps; tap++)
            for (int i = 0; i < line->count; i++)
                sums[i] += window[(i * axis.stride + tap) >> shift];
}

/* Goes through the windows along the dimensions from `dim` on. */
static void add_lines(const BoxFilter *box, const Operands *operands, const Line *line, int dim,
                      int64_t offset, double sums[LINE])
{
    dim += dim == line->dim;
    if (dim == DIMS) {
        add_line(box, operands, line, offset, sums);
        return;
    }
    const Axis axis = box_axis(box, dim);
    for (int64_t tap = 0; tap < axis.taps; tap++) {
        const int64_t at =
            (line->index[dim] * axis.stride + tap - axis.before) / box_upsample(box, dim);
        if (at >= 0 && at < axis.input)
            add_lines(box, operands, line, dim + 1,
                      offset + at * box->problem.layouts[INPUT].strides[dim], sums);
    }
}

typedef struct {
    const State *state;
    const Operands *operands;
} Task;

static void filter_line(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Task *task = argument;
    const BoxFilter *box = &task->state->upsample.rewrite.box;
    const int along = task->state->along;
    Line line = {.dim = along, .step = 1};
    for (int dim = DIMS - 1; dim >= 0; dim--) {
        const int64_t count = lines_along(box, along, dim);
        line.index[dim] = item % count * (dim == along ? LINE : 1);
        item /= count;
    }
    line.count = (int)min64(LINE, box_axis(box, along).output - line.index[along]);

    double sums[LINE] = {0};
    add_lines(box, task->operands, &line, 0, item * box->group_stride, sums);
    line.index[0] += item * box->problem.batch;
    fal_write_result(&box->problem, task->operands, &line, sums);
}

static fal_status run_box(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    fal_cpu_spread(plan, work_of(&state->upsample.rewrite.box, state->along), filter_line,
                   &(Task){state, operands});
    return FAL_OK;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Rewrite rewrite = fal_upsample_rewrite(problem);
    if (!fal_upsample_fits(&rewrite, shortlist))
        return;
    const Work work = work_of(&rewrite.box, line_dim(&rewrite.box));
    fal_upsample_propose(&rewrite, fal_cpu_spread_seconds(problem->threads, work), device,
                         shortlist);
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    TRY(fal_upsample_prepare(plan, run_box));
    const BoxFilter *box = &state->upsample.rewrite.box;
    state->along = line_dim(box);
    fal_cpu_reserve(plan, work_of(box, state->along));
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = UPSAMPLE_FEATURES},
    .state_size = sizeof(State),
    .check_limits = fal_upsample_check_limits,
    .propose = propose,
    .config_names = fal_upsample_config_names,
    .prepare = prepare,
    .release = fal_upsample_release,
    .pack = fal_upsample_pack,
    .run = fal_upsample_run,
};

const Engine fal_cpu_upsample = {
    .name = "upsample",
    .passes = {&implementation, &implementation, &implementation},
};
