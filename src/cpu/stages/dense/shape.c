#include "cpu/stages/dense/shape.h"

#include <stdlib.h>

static const ShapeAxis UNIT = {1, 1, 1, 1, 1, 1, 0, 0};

static bool follows(int64_t outer_stride, int64_t inner_stride, int64_t inner_count)
{
    return (__int128)inner_stride * inner_count == outer_stride;
}

/* The bias and the addend are indexed as the result is. */
static Role indexed_as(const Problem *problem, Role role)
{
    return role > OUTPUT ? result_role(problem) : role;
}

/* Windows that tile their axis make its taps just more channels, if memory has them so. */
static void join_taps_to_channels(Problem *problem, int a)
{
    Axis *axis = &problem->axes[a];
    if (problem->groups > 1 || axis->taps == 1 || axis->before > 0 || axis->dilation > 1 ||
        (axis->output > 1 && axis->stride != axis->taps) ||
        !follows(axis->input, axis->output, axis->taps))
        return;
    bool inside = true;
    bool outside = true;
    for (Role role = 0; role < ROLES; role++) {
        const int64_t *strides = problem->layouts[role].strides;
        if (indexed_as(problem, role) == OUTPUT || problem->in_channels == 1)
            continue;
        inside &= follows(strides[CHANNEL], strides[SPATIAL + a], axis->taps);
        outside &= follows(strides[SPATIAL + a], strides[CHANNEL], problem->in_channels);
    }
    if (!inside && !outside)
        return;
    for (Role role = 0; role < ROLES; role++) {
        int64_t *strides = problem->layouts[role].strides;
        const Role kind = indexed_as(problem, role);
        if (kind == OUTPUT)
            continue;
        if (inside)
            strides[CHANNEL] = strides[SPATIAL + a];
        strides[SPATIAL + a] *= kind == INPUT && axis->output > 1 ? axis->taps : 0;
    }
    problem->in_channels *= axis->taps;
    axis->input = axis->output;
    axis->taps = axis->stride = 1;
}

static View make_view(const Problem *problem, Role role)
{
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    const int inputs = backward ? TARGETS : SOURCES;
    const int outputs = backward ? SOURCES : TARGETS;
    const int64_t *strides = problem->layouts[role].strides;
    const Role kind = indexed_as(problem, role);
    View view = {.role = role, .type = problem->layouts[role].type};
    view.strides[kind == WEIGHT ? outputs : 0] = strides[0];
    view.strides[kind == OUTPUT ? outputs : inputs] = strides[1];
    if (problem->groups > 1)
        view.group_stride = kind == INPUT ? view.strides[inputs] * problem->in_channels
                                          : view.strides[outputs] * problem->out_channels;
    for (int a = 0; a < AXES; a++) {
        const bool flipped = backward && kind == WEIGHT;
        view.strides[1 + a] = flipped ? -strides[SPATIAL + a] : strides[SPATIAL + a];
        view.origin += flipped ? (problem->axes[a].taps - 1) * strides[SPATIAL + a] : 0;
    }
    return view;
}

static ShapeAxis make_axis(const Problem *problem, int a)
{
    const Axis *axis = &problem->axes[a];
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    return (ShapeAxis){
        .source = backward ? axis->output : axis->input,
        .target = backward ? axis->input : axis->output,
        .taps = axis->taps,
        .stride = backward ? 1 : axis->stride,
        .spacing = backward ? axis->stride : 1,
        .dilation = axis->dilation,
        .before = backward ? axis_reach(axis) - 1 - axis->before : axis->before,
        .axis = a,
    };
}

static bool is_pointwise(const ShapeAxis *axis)
{
    return axis->taps == 1 && axis->stride == 1 && axis->spacing == 1 && axis->before == 0 &&
           axis->source == axis->target;
}

static int64_t distance(const Shape *shape, int a)
{
    if (is_pointwise(&shape->axes[a]) && shape->axes[a].target == 1)
        return INT64_MAX;
    return llabs(shape->views[SOURCE].strides[a]) + llabs(shape->views[TARGET].strides[a]);
}

static void exchange_with_next(Shape *shape, int a)
{
    const ShapeAxis axis = shape->axes[a];
    shape->axes[a] = shape->axes[a + 1];
    shape->axes[a + 1] = axis;
    for (int role = 0; role < ROLES; role++) {
        int64_t *strides = shape->views[role].strides;
        const int64_t stride = strides[a];
        strides[a] = strides[a + 1];
        strides[a + 1] = stride;
    }
}

static void sort_axes(Shape *shape)
{
    for (int sorted = 1; sorted < GRID; sorted++)
        for (int a = sorted - 1; a >= 0 && distance(shape, a) < distance(shape, a + 1); a--)
            exchange_with_next(shape, a);
}

static void join_with_next(Shape *shape, int a)
{
    ShapeAxis *outer = &shape->axes[a];
    ShapeAxis *inner = &shape->axes[a + 1];
    bool joins = is_pointwise(outer) && is_pointwise(inner);
    for (int role = 0; role < ROLES; role++) {
        const int64_t *strides = shape->views[role].strides;
        joins &= follows(strides[a], strides[a + 1], inner->target);
    }
    if (!joins)
        return;
    inner->source = inner->target *= outer->target;
    *outer = UNIT;
}

Shape fal_dense_shape(Problem problem)
{
    for (int round = 0; round < AXES; round++)
        for (int a = AXES - 1; a >= 0; a--)
            join_taps_to_channels(&problem, a);

    const bool backward = problem.pass == FAL_INPUT_GRAD;
    Shape shape = {
        .axes = {UNIT},
        .groups = problem.groups,
        .sources = source_channels(&problem),
        .targets = result_channels(&problem),
        .padding = backward ? FAL_PAD_ZEROS : problem.padding_mode,
        .border_mode = backward ? problem.padding_mode : FAL_PAD_ZEROS,
        .activation = problem.activation,
        .padding_filled = problem.padding_filled,
        .skips_zero_taps = problem.skips_zero_taps,
        .writes_filter = result_role(&problem) == WEIGHT,
    };
    shape.axes[0].source = shape.axes[0].target = problem.batch;
    for (int a = 0; a < AXES; a++)
        shape.axes[1 + a] = make_axis(&problem, a);
    for (Role role = 0; role < ROLES; role++)
        shape.views[role] = make_view(&problem, role);
    if (backward) {
        shape.views[SOURCE] = make_view(&problem, OUTPUT);
        shape.views[TARGET] = make_view(&problem, INPUT);
    }
    sort_axes(&shape);
    for (int a = 0; a < INNER; a++)
        join_with_next(&shape, a);
    sort_axes(&shape);
    return shape;
}
