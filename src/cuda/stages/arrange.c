#include "cuda/stages/arrange.h"

static const Axis UNIT_AXIS = {.input = 1, .output = 1, .taps = 1, .stride = 1, .dilation = 1};

/* An axis with each tensor's stride along it. */
typedef struct {
    Axis axis;
    int64_t strides[ROLES];
} Line;

static Line line_of(const Problem *problem, int dim)
{
    Line line = {.axis = dim == BATCH ? UNIT_AXIS : problem->axes[dim - SPATIAL]};
    if (dim == BATCH)
        line.axis.input = line.axis.output = problem->batch;
    for (Role role = 0; role < ROLES; role++)
        if (dim != BATCH || has_batch(problem, role))
            line.strides[role] = problem->layouts[role].strides[dim];
    return line;
}

static bool can_merge(const Line *outer, const Line *inner)
{
    bool nested = axis_is_pointwise(&outer->axis) && axis_is_pointwise(&inner->axis);
    for (Role role = 0; role < ROLES; role++)
        nested = nested && outer->strides[role] == inner->strides[role] * inner->axis.input;
    return nested;
}

bool fal_is_sequence(const Problem *problem)
{
    return axis_is_unit(&problem->axes[DEPTH]) && axis_is_unit(&problem->axes[HEIGHT]);
}

Problem fal_arrange(const Problem *problem)
{
    static const int inner_first[] = {SPATIAL + WIDTH, SPATIAL + HEIGHT, SPATIAL + DEPTH, BATCH};
    Line lines[1 + AXES];
    int count = 0;
    for (int i = 0; i <= AXES; i++) {
        const Line line = line_of(problem, inner_first[i]);
        if (axis_is_unit(&line.axis))
            continue;
        if (count > 0 && can_merge(&line, &lines[count - 1])) {
            Axis *merged = &lines[count - 1].axis;
            merged->input = merged->output = merged->input * line.axis.input;
        } else {
            lines[count++] = line;
        }
    }
    while (count <= AXES)
        lines[count++] = (Line){.axis = UNIT_AXIS};

    Problem arranged = *problem;
    arranged.batch = lines[AXES].axis.input;
    for (int i = 0; i < AXES; i++)
        arranged.axes[WIDTH - i] = lines[i].axis;
    for (Role role = 0; role < ROLES; role++)
        for (int i = 0; i < AXES + has_batch(problem, role); i++)
            arranged.layouts[role].strides[inner_first[i]] = lines[i].strides[role];
    return arranged;
}
