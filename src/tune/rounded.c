#include "tune/rounded.h"

#include "base/integers.h"
#include "tune/key.h"

#include <stdlib.h>

enum { GAP = 64 }; /* elements that stand for any gap in a tensor */

/* Of a tensor's span and of a padded axis. Rounding leaves them far below a problem's limit. */
static const double LARGEST = 0x1p48;

/* From one power of two to the next there are four buckets, then two, and then one. */
static int64_t round_size(int64_t size)
{
    if (size <= EXACT_END)
        return size;
    const int64_t power = (int64_t)1 << (63 - __builtin_clzll((uint64_t)size));
    const int64_t buckets = size < FINE_BUCKETS_END                   ? 4
                            : size / COARSE_GROWTH < FINE_BUCKETS_END ? 2
                                                                      : 1;
    return round_up(size, power / buckets);
}

static void round_axis(Axis *axis, int64_t repeats)
{
    const double covered = (double)axis->output * (double)axis->stride;
    const bool mostly_padding = covered > 2 * (double)axis->input * (double)repeats;
    if (axis->output <= EXACT_END || mostly_padding ||
        covered + (double)axis_reach(axis) + (double)axis->before > LARGEST)
        return;
    const int64_t output = round_size(axis->output);
    axis->input += (output - axis->output) * axis->stride / repeats;
    axis->output = output;
    /* The remainder of a stride matters only where it keeps the windows from tiling the input. */
    if (axis->stride != axis->taps)
        axis->input = round_up(axis->input, axis->stride);
}

static bool restride(const Problem *problem, Problem *rounded, Role role)
{
    const Role like = role == ADDEND ? result_role(problem) : role;
    if (!problem->layouts[role].type || like == WEIGHT)
        return true;
    int64_t shape[DIMS];
    int64_t larger[DIMS];
    int order[DIMS];
    fal_problem_shape(problem, like, shape);
    fal_problem_shape(rounded, like, larger);
    const int64_t *strides = problem->layouts[role].strides;
    const int count = fal_sort_dims(shape, strides, order);

    bool grown = false;
    int64_t span = 0;
    int64_t larger_span = 0;
    for (int i = 0; i < count; i++) {
        const int d = order[i];
        const int64_t old = llabs(strides[d]);
        const int64_t stride = !grown ? old : larger_span + (old == span ? 0 : GAP);
        if ((double)stride * (double)larger[d] > LARGEST)
            return false;
        rounded->layouts[role].strides[d] = strides[d] < 0 ? -stride : stride;
        grown = grown || (old > 0 && larger[d] != shape[d]);
        span = old * shape[d];
        larger_span = stride * larger[d];
    }
    return true;
}

bool fal_restride(const Problem *problem, Problem *resized)
{
    return restride(problem, resized, INPUT) && restride(problem, resized, OUTPUT) &&
           restride(problem, resized, ADDEND);
}

Problem fal_rounded_problem(const Problem *problem)
{
    if (fal_problem_bytes(problem) > LARGEST)
        return *problem;
    Problem rounded = *problem;
    rounded.batch = round_size(problem->batch);
    for (int a = 0; a < AXES; a++)
        round_axis(&rounded.axes[a], upsampled_size(problem, a) / problem->axes[a].input);
    return fal_restride(problem, &rounded) ? rounded : *problem;
}
