#include "cuda/stages/borders.h"

#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/stages/arrange.h"
#include "cuda/stages/borders_params.h"

#include <stdlib.h>

enum { PLANES = 8 }; /* that a thread takes a pixel of, with channels first */

static bool accumulates_borders(const Problem *problem)
{
    return problem->pass == FAL_INPUT_GRAD && problem->padding_mode != FAL_PAD_ZEROS;
}

size_t fal_extend_to_borders(Problem *problem)
{
    if (!accumulates_borders(problem))
        return 0;
    const bool channels_inner = fal_channels_inner(&problem->layouts[INPUT]);
    for (int i = 0; i < AXES; i++) {
        Axis *axis = &problem->axes[i];
        axis->input = axis_span(axis);
        axis->before = 0;
    }
    problem->padding_mode = FAL_PAD_ZEROS;
    *problem = fal_without_epilogue(problem);
    return fal_make_dense(problem, INPUT, sum_type(problem), channels_inner);
}

/* Whether the result's channels are whole, aligned vectors of up to 16 bytes. */
static bool has_vectors(const Problem *problem, int length)
{
    const Layout *layout = &problem->layouts[INPUT];
    return layout->type == problem->type && fal_dense_vector(layout, CHANNEL) >= length &&
           problem->groups * problem->in_channels % length == 0;
}

/* The channels of a thread, which share the search for a pixel's copies. */
static int run_of(const Problem *problem)
{
    const int vector = MAX_ALIGNMENT / (int)fal_type_size(problem->type);
    if (!fal_channels_inner(&problem->layouts[INPUT]))
        return PLANES;
    return has_vectors(problem, vector) ? vector : 1;
}

/* Whether the number of an element, or a position in the padding, may outgrow an int. */
static bool is_wide(const Problem *problem)
{
    double elements = (double)problem->batch * (double)(problem->groups * problem->in_channels);
    for (const Axis *axis = problem->axes; axis < problem->axes + AXES; axis++)
        elements *= (double)max64(axis->input, axis_span(axis)) + (double)llabs(axis->before);
    return elements > INT32_MAX / 2;
}

static Source border_source(const Problem *problem)
{
    const int run = run_of(problem);
    const bool channels_inner = fal_channels_inner(&problem->layouts[INPUT]);
    int padded_axes = 0;
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        padded_axes |= (axis->before != 0 || axis_span(axis) != axis->input) << i;
    }
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"PADDING", problem->padding_mode},
        {"RUN", run},
        {"VECTORS", run > 1 && channels_inner},
        {"CHANNELS_INNER", channels_inner},
        {"PADDED_AXES", padded_axes},
        {"WIDE", is_wide(problem)},
    };
    Source source = {.name = "borders"};
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_source_define_epilogue(&source, problem);
    return source;
}

fal_status fal_acquire_with_borders(const Prepared *plan, const Source *main_source,
                                    const Source *pack_source)
{
    Launches *launches = plan->state;
    const Problem arranged = fal_arrange(plan->problem);
    const Source sources[] = {*main_source, *pack_source, border_source(&arranged)};
    const int count = LAST_KERNEL + accumulates_borders(plan->problem);
    return fal_kernels_acquire(plan->device, count, sources, launches->kernels);
}

static fal_status accumulate_borders(const Kernel *kernel, const Problem *problem,
                                     const Problem *padded, const Operands *operands)
{
    BorderParams params = {
        .epilogue = fal_epilogue_params(problem, operands),
        .padded = fal_view(padded, &(Operands){.data[INPUT] = operands->workspace}, INPUT),
        .count = 1,
    };
    int64_t shape[DIMS];
    fal_problem_shape(problem, INPUT, shape);
    params.channels = shape[CHANNEL];
    shape[CHANNEL] = ceil_div(shape[CHANNEL], run_of(problem));
    for (int dim = 0; dim < DIMS; dim++) {
        params.sizes[dim] = shape[dim];
        params.divisors[dim] = fal_divisor(min64(shape[dim], INT32_MAX));
        params.count *= shape[dim];
    }
    for (int i = 0; i < AXES; i++) {
        params.before[i] = problem->axes[i].before;
        params.last[i] = padded->axes[i].input - 1 - params.before[i];
    }
    const Grid grid = {ceil_div(params.count, BORDER_THREADS), BORDER_THREADS};
    return fal_kernel_launch(kernel, grid, (void *[]){&params}, operands->stream);
}

fal_status fal_launch_with_borders(const Prepared *plan, const Problem *extended,
                                   EpilogueParams *params, const Operands *operands)
{
    *params = fal_epilogue_params(extended, operands);
    if (accumulates_borders(plan->problem))
        params->out.data = operands->workspace;
    TRY(launch_main(plan, (void *[]){params}, operands->stream));
    if (!accumulates_borders(plan->problem))
        return FAL_OK;
    const Problem arranged = fal_arrange(plan->problem);
    const Launches *launches = plan->state;
    return accumulate_borders(launches->kernels[LAST_KERNEL], &arranged, extended, operands);
}
