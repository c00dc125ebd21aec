#include "tune/size_class.h"

#include "base/integers.h"
#include "tune/key.h"
#include "tune/rounded.h"

#include <math.h>

enum {
    ROUND = 8,         /* a multiple of this keeps the rows of any type aligned */
    LARGEST = 1 << 17, /* the end of the last class */
};

static int64_t size_of(const Axis *axis)
{
    return min64(axis->input, axis->output);
}

/* Whether the class has other sizes along this axis. */
static bool varies(const Problem *problem, int a)
{
    const Axis *axis = &problem->axes[a];
    return size_of(axis) > EXACT_END && max64(axis->input, axis->output) <= LARGEST &&
           max64(axis_reach(axis), axis->before) <= EXACT_END &&
           (axis->stride == 1 || problem->upsample[a] <= 1);
}

/* Round sizes, squares and cubes are somebody's choice, and come again. An input that its caller
 * has padded shows its round size in the output. */
static bool has_class(const Problem *problem)
{
    int extended = 0;
    int equal = 0;
    int varying = 0;
    bool round = true;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        extended += size_of(axis) > 1;
        if (!varies(problem, a))
            continue;
        varying++;
        equal += axis->input == problem->axes[WIDTH].input;
        round =
            round && (axis->input % ROUND == 0 || (axis->stride == 1 && axis->output % ROUND == 0));
    }
    return !is_norm_problem(problem) && extended > 1 && !round && (equal < 2 || equal < varying);
}

/* A Kronecker sequence, which is even in each axis and in all together. The samples also take the
 * remainders of ROUND in turn. */
static int64_t sample_size(int64_t size, int a, int index)
{
    static const double steps[AXES] = {0.8191725134, 0.6710436067, 0.5497004779};
    int64_t start = EXACT_END;
    while (start * COARSE_GROWTH < size)
        start *= COARSE_GROWTH;
    const double place = fmod(0.5 + steps[a] * index, 1);
    const int64_t about = start + (int64_t)(place * (double)(start * (COARSE_GROWTH - 1)));
    return about / ROUND * ROUND + 1 + (index + index / ROUND * (WIDTH - a)) % ROUND;
}

/* With a stride, the sizes don't tell the padding after the axis. It is taken to be that before. */
static void resize(Axis *axis, int64_t repeats, int64_t size, int64_t remainder)
{
    if (axis->stride > 1) {
        axis->output = size;
        axis->input = max64(size, axis_span(axis) - 2 * axis->before) + remainder;
        return;
    }
    const int64_t growth = size - (repeats > 1 ? axis->input : size_of(axis));
    axis->input += growth;
    axis->output += growth * repeats;
}

bool fal_class_sample(const Goal *goal, int index, Goal *sample)
{
    const Problem *problem = &goal->problem;
    *sample = *goal;
    for (int a = 0; a < AXES; a++) {
        Axis *axis = &sample->problem.axes[a];
        if (varies(problem, a))
            resize(axis, upsampled_size(problem, a) / axis->input,
                   sample_size(size_of(axis), a, index), index / ROUND % axis->stride);
    }
    if (!fal_restride(problem, &sample->problem))
        return false;
    if (goal->default_limit)
        sample->limit = fal_default_limit(&sample->problem);
    return true;
}

uint64_t fal_class_hash(const Lookup *lookup)
{
    const Goal *goal = lookup->goal;
    Goal first;
    if (!lookup->device->compiles || names_config(goal) || !has_class(&goal->problem) ||
        !fal_class_sample(goal, 0, &first))
        return 0;
    return fal_goal_hash(lookup, &first);
}
