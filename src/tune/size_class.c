#include "tune/size_class.h"

#include "base/integers.h"
#include "tune/key.h"
#include "tune/rounded.h"

#include <math.h>
#include <stdlib.h>

enum {
    ROUND = 8,         /* a multiple of this keeps the rows of any type aligned */
    LARGEST = 1 << 17, /* the end of the last class */
};

_Static_assert(CLASS_SIBLINGS == ROUND * ROUND, "some endings of a row have no sibling");

static int64_t size_of(const Axis *axis)
{
    return min64(axis->input, axis->output);
}

/* Whether the class has other sizes along this axis. */
static bool varies(const Problem *problem, int a)
{
    const Axis *axis = &problem->axes[a];
    const int64_t larger = max64(axis->input, axis->output);
    const int64_t padding = axis_span(axis) - axis->input;
    return size_of(axis) >= EXACT_END && larger > EXACT_END && larger <= LARGEST &&
           max64(axis_reach(axis), axis->before) <= EXACT_END &&
           (axis->stride == 1 || (problem->upsample[a] <= 1 && padding <= 2L * EXACT_END));
}

/* Round sizes, squares and cubes are somebody's choice, and come again. An input that its caller
 * has padded shows its round size in the output. */
bool fal_has_size_class(const Lookup *lookup)
{
    const Problem *problem = &lookup->goal->problem;
    if (!lookup->device->compiles || names_config(lookup->goal) || is_norm_problem(problem))
        return false;
    int equal = 0;
    int varying = 0;
    bool round = true;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        if (!varies(problem, a))
            continue;
        varying++;
        equal += axis->input == problem->axes[WIDTH].input;
        round =
            round && (axis->input % ROUND == 0 || (axis->stride == 1 && axis->output % ROUND == 0));
    }
    return is_image_or_volume(problem) && !round && (equal < 2 || equal < varying);
}

/* A multiple of ROUND, from a Kronecker sequence, which is even in each axis and in all together.
 * It is made denser at small sizes, where the last tile and the last wave decide more. */
static int64_t sample_size(int64_t size, int a, int index)
{
    static const double steps[AXES] = {0.8191725134, 0.6710436067, 0.5497004779};
    int64_t start = EXACT_END;
    while (start * COARSE_GROWTH < size)
        start *= COARSE_GROWTH;
    const double place = fmod(0.5 + steps[a] * index, 1);
    const double beyond = place * sqrt(place) * (double)(start * (COARSE_GROWTH - 1));
    return (start + (int64_t)beyond) / ROUND * ROUND;
}

/* The axis of a sample. Its `ending` counts through the remainders of ROUND, and then through those
 * of the stride, with which several inputs have one output. */
static Axis sample_axis(const Problem *problem, int a, int index, int ending)
{
    Axis axis = problem->axes[a];
    if (!varies(problem, a))
        return axis;
    const int64_t size = sample_size(size_of(&axis), a, index) + 1 + ending % ROUND;
    if (axis.stride > 1) {
        const int64_t remainder =
            modulo(axis.input + 2 * axis.before - axis_span(&axis), axis.stride);
        axis.input = max64(size, axis.input + (size - axis.output) * axis.stride - remainder) +
                     ending / ROUND % ROUND % axis.stride;
        axis.output = size;
        return axis;
    }
    const int64_t repeats = upsampled_size(problem, a) / axis.input;
    const int64_t growth = size - (repeats > 1 ? axis.input : size_of(&axis));
    axis.input += growth;
    axis.output += growth * repeats;
    return axis;
}

static int64_t row_alignment(const Layout *layout, int64_t width)
{
    if (!layout->type)
        return MAX_ALIGNMENT;
    const int64_t step = llabs(layout->strides[SPATIAL + WIDTH]) % MAX_ALIGNMENT;
    return gcd64(width % MAX_ALIGNMENT * step * (int64_t)fal_type_size(layout->type),
                 MAX_ALIGNMENT);
}

static bool aligns_alike(const Problem *problem, Axis width)
{
    const Layout *input = &problem->layouts[INPUT];
    const Layout *output = &problem->layouts[OUTPUT];
    const Axis *own = &problem->axes[WIDTH];
    return row_alignment(input, width.input) == row_alignment(input, own->input) &&
           row_alignment(output, width.output) == row_alignment(output, own->output);
}

static bool make_sample(const Goal *goal, int index, int width_ending, Goal *sample)
{
    *sample = *goal;
    for (int a = 0; a < AXES; a++) {
        const int ending = a == WIDTH ? width_ending : index + index / ROUND * (WIDTH - a);
        sample->problem.axes[a] = sample_axis(&goal->problem, a, index, ending);
    }
    if (!fal_restride(&goal->problem, &sample->problem))
        return false;
    if (goal->default_limit)
        sample->limit = fal_default_limit(&sample->problem);
    return true;
}

bool fal_class_sample(const Goal *goal, int index, Goal *sample)
{
    for (int ending = index; ending < index + CLASS_SIBLINGS; ending++)
        if (aligns_alike(&goal->problem, sample_axis(&goal->problem, WIDTH, index, ending)))
            return make_sample(goal, index, ending, sample);
    return false;
}

uint64_t fal_class_hash(const Lookup *lookup, const Goal *member)
{
    Goal first;
    return fal_class_sample(member, 0, &first) ? fal_goal_hash(lookup, &first) : 0;
}

bool fal_class_sibling(const Goal *goal, int index, Goal *member)
{
    return make_sample(goal, 0, index, member);
}
