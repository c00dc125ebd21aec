#include "shared/filter.h"

#include "base/integers.h"

#include <stdlib.h>
#include <string.h>

enum { SHORTEST_ROW = 16 }; /* a shorter one leaves most of a vector or a warp idle */

/* A dimension with each tensor's stride along it. */
typedef struct {
    Axis axis;
    int64_t strides[ROLES];
} Dimension;

typedef struct {
    Dimension each[DIMS];
    int count;
} Dimensions;

static Axis pointwise(int64_t size)
{
    return (Axis){size, size, .taps = 1, .stride = 1, .dilation = 1};
}

static bool has_dimension(Role role, int dim)
{
    return role == INPUT || role == OUTPUT || role == ADDEND || (role == WEIGHT && dim >= SPATIAL);
}

static Dimension dimension_of(const Problem *problem, int dim, Axis axis)
{
    Dimension dimension = {.axis = axis};
    for (Role role = 0; role < ROLES; role++)
        dimension.strides[role] =
            has_dimension(role, dim) ? problem->layouts[role].strides[dim] : 0;
    return dimension;
}

static int64_t distance(const Dimension *dimension)
{
    return llabs(dimension->strides[INPUT]) + llabs(dimension->strides[OUTPUT]);
}

/* Keeps the list in the order of memory, innermost first. */
static void insert(Dimensions *list, const Problem *problem, int dim, Axis axis)
{
    if (axis_is_unit(&axis))
        return;
    const Dimension dimension = dimension_of(problem, dim, axis);
    int place = list->count++;
    for (; place > 0 && distance(&list->each[place - 1]) > distance(&dimension); place--)
        list->each[place] = list->each[place - 1];
    list->each[place] = dimension;
}

/* Gives a unit dimension if the list has no such place. */
static Dimension extract(Dimensions *list, int place)
{
    if (place < 0 || place >= list->count)
        return (Dimension){.axis = pointwise(1)};
    const Dimension dimension = list->each[place];
    list->count--;
    memmove(list->each + place, list->each + place + 1,
            (size_t)(list->count - place) * sizeof dimension);
    return dimension;
}

static void merge_neighbours(Dimensions *list)
{
    for (int i = list->count - 1; i > 0; i--) {
        Dimension *inner = &list->each[i - 1];
        const Dimension *outer = &list->each[i];
        bool nested = axis_is_pointwise(&inner->axis) && axis_is_pointwise(&outer->axis);
        for (Role role = 0; role < ROLES; role++)
            nested &= outer->strides[role] == (__int128)inner->strides[role] * inner->axis.input;
        if (nested) {
            const int64_t size = inner->axis.input * outer->axis.input;
            inner->axis = pointwise(size);
            extract(list, i);
        }
    }
}

static bool channels_share_filter(const Problem *problem)
{
    bool shared = problem->in_channels == 1 && problem->out_channels == 1 &&
                  problem->layouts[WEIGHT].strides[0] == 0;
    for (Role role = 0; role < ROLES; role++)
        shared &= !is_per_channel(role) || problem->layouts[role].strides[CHANNEL] == 0;
    return shared;
}

static void place(Problem *problem, int dim, Dimension dimension)
{
    if (dim == BATCH)
        problem->batch = dimension.axis.input;
    else
        problem->axes[dim - SPATIAL] = dimension.axis;
    for (Role role = 0; role < ROLES; role++)
        if (has_dimension(role, dim))
            problem->layouts[role].strides[dim] = dimension.strides[role];
}

Problem fal_arrange_filter(const Problem *problem)
{
    Problem arranged = *problem;
    Dimensions list = {0};
    for (int a = WIDTH; a >= DEPTH; a--)
        insert(&list, problem, SPATIAL + a, problem->axes[a]);
    insert(&list, problem, BATCH, pointwise(problem->batch));
    merge_neighbours(&list);
    if (list.count <= AXES && channels_share_filter(problem)) {
        insert(&list, problem, CHANNEL, pointwise(problem->groups));
        merge_neighbours(&list);
        arranged.groups = 1;
        for (Role role = 0; role < ROLES; role++)
            if (has_dimension(role, CHANNEL))
                arranged.layouts[role].strides[CHANNEL] = 0;
    }

    int batch = list.count > AXES ? AXES : -1;
    while (batch > 0 && !axis_is_pointwise(&list.each[batch].axis))
        batch--;
    place(&arranged, BATCH, extract(&list, batch));

    int width = 0;
    for (int i = 1; i < list.count && list.each[width].axis.output < SHORTEST_ROW; i++)
        width = list.each[i].axis.output > list.each[width].axis.output ? i : width;
    place(&arranged, SPATIAL + WIDTH, extract(&list, width));

    const bool outer = list.count > 1 && list.each[0].axis.taps == 1 && list.each[1].axis.taps > 1;
    place(&arranged, SPATIAL + HEIGHT, extract(&list, outer));
    place(&arranged, SPATIAL + DEPTH, extract(&list, 0));
    return arranged;
}

int fal_interleave_pixels(Problem *problem)
{
    Dimension width = dimension_of(problem, SPATIAL + WIDTH, problem->axes[WIDTH]);
    for (int a = DEPTH; a < WIDTH; a++) {
        const Dimension inner = dimension_of(problem, SPATIAL + a, problem->axes[a]);
        const int64_t pixel = inner.axis.input;
        bool nested = axis_is_pointwise(&inner.axis) && pixel > 1 && pixel < SHORTEST_ROW &&
                      width.axis.stride == 1 && axis_span(&width.axis) < INT64_MAX / 64;
        for (Role role = 0; role < ROLES && nested; role++)
            nested = role == WEIGHT || width.strides[role] == inner.strides[role] * pixel;
        if (!nested)
            continue;
        for (Role role = 0; role < ROLES; role++)
            width.strides[role] /= role == WEIGHT ? 1 : pixel;
        width.axis.input *= pixel;
        width.axis.output *= pixel;
        width.axis.before *= pixel;
        width.axis.dilation *= width.axis.taps > 1 ? pixel : 1;
        const int other = DEPTH + HEIGHT - a;
        place(problem, SPATIAL + HEIGHT,
              dimension_of(problem, SPATIAL + other, problem->axes[other]));
        place(problem, SPATIAL + DEPTH, (Dimension){.axis = pointwise(1)});
        place(problem, SPATIAL + WIDTH, width);
        return (int)pixel;
    }
    return 1;
}
