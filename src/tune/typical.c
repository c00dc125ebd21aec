/* Audio brings a new length with every call. If the cost models judged each afresh, their choice
 * would waver, and on a GPU every change would compile a kernel. So there they judge a few typical
 * lengths for each bucket of long signals. On the CPU they judge every problem's rounded sizes. */
#include "base/integers.h"
#include "plan/registry.h"
#include "tune/choose.h"
#include "tune/memo.h"
#include "tune/rounded.h"

#include <stdlib.h>

enum {
    SHORT_REACH = 4, /* a signal is long if it has this many times what its filter spans */
    ALIGNED = 16,    /* elements that keep any row aligned */
};

static int64_t length_of(const Problem *problem, Role role)
{
    return role == INPUT ? problem->axes[WIDTH].input : problem->axes[WIDTH].output;
}

static bool is_long_signal(const Problem *problem)
{
    const Axis *width = &problem->axes[WIDTH];
    for (const Axis *axis = problem->axes; axis < width; axis++)
        if (axis->input > 1 || axis->output > 1)
            return false;
    const int64_t length = problem->pass == FAL_INPUT_GRAD ? width->output : width->input;
    return length > FINE_BUCKETS_END && length < INT32_MAX &&
           max64(axis_reach(width), width->before) < width->input / SHORT_REACH &&
           width->output < 2 * upsampled_size(problem, WIDTH) / width->stride &&
           width->stride < FINE_BUCKETS_END;
}

/* Makes a tensor dense again around its new length, with the same order of dimensions. Returns
 * false if it is too large, or so unusual that its order is not clear. */
static bool restride(const Problem *problem, Role role, Layout *layout)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    int64_t *strides = layout->strides;
    const int64_t step = strides[SPATIAL + WIDTH];
    if (step <= 0 || (double)step * (double)shape[SPATIAL + WIDTH] * (double)shape[CHANNEL] *
                             (double)shape[BATCH] >
                         (double)MAX_EXTENT / ALIGNED)
        return false;
    int64_t span = step * shape[SPATIAL + WIDTH];
    if (strides[CHANNEL] > step) {
        strides[CHANNEL] = span;
        span *= shape[CHANNEL];
    }
    strides[BATCH] = shape[BATCH] > 1 ? span : 0;
    return true;
}

/* Rows that are aligned stay so, and all others become odd. */
static int64_t typical_length(const Problem *problem, Role role, int64_t about)
{
    const int64_t bytes = length_of(problem, role) * (int64_t)fal_type_size(problem->type);
    const bool rows = problem->layouts[role].strides[SPATIAL + WIDTH] == 1;
    return round_up(about, ALIGNED) + (rows && bytes % MAX_ALIGNMENT != 0);
}

static bool make_typical(const Problem *problem, int which, Problem *typical)
{
    /* Of the bucket's end. They leave waves of tiles filled to different degrees. */
    static const double shares[TYPICAL_LENGTHS] = {0.5, 0.73, 0.29, 0.18};
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    const int64_t stride = problem->axes[WIDTH].stride;
    const int64_t middle =
        (int64_t)(shares[which] *
                  (double)fal_bucket_end(length_of(problem, backward ? OUTPUT : INPUT)));
    *typical = *problem;
    Axis *width = &typical->axes[WIDTH];
    const int64_t repeats = upsampled_size(problem, WIDTH) / width->input;
    width->input = typical_length(problem, INPUT, backward ? middle * stride / repeats : middle);
    width->output =
        typical_length(problem, OUTPUT, backward ? middle : ceil_div(middle * repeats, stride));

    if (which > 0 && !is_long_signal(typical))
        return false;

    Layout *layouts = typical->layouts;
    const bool adds = layouts[ADDEND].type && result_role(problem) != WEIGHT;
    return (!layouts[INPUT].type || restride(typical, INPUT, &layouts[INPUT])) &&
           restride(typical, OUTPUT, &layouts[OUTPUT]) &&
           (!adds || restride(typical, result_role(problem), &layouts[ADDEND]));
}

static bool choose_afresh(const Device *device, const Goal *goal, Pick *pick)
{
    Ranking *ranking = NULL;
    if (fal_planner_rank_leaders(device, goal, &ranking) != FAL_OK)
        return false;
    const Choice *best = ranking->choices;
    while (best < ranking->choices + ranking->count - 1 &&
           fal_registry_open(device, best->engine, NULL) == FAL_UNSUPPORTED)
        best++;
    *pick = pick_of(device, best);
    free(ranking);
    return true;
}

bool fal_typical_pick(const Lookup *lookup, int which, Pick *pick)
{
    const Device *device = lookup->device;
    const Problem *problem = &lookup->goal->problem;
    Goal typical = *lookup->goal;
    if (names_config(&typical) || is_norm_problem(problem))
        return false;
    if (!device->compiles)
        typical.problem = fal_rounded_problem(problem);
    else if (!is_long_signal(problem) || !make_typical(problem, which, &typical.problem))
        return false;
    if (typical.default_limit)
        typical.limit = fal_default_limit(&typical.problem);

    const uint64_t hash = fal_goal_hash(lookup, &typical);
    if (fal_memo_recall(hash, pick, sizeof *pick))
        return true;
    if (!choose_afresh(device, &typical, pick))
        return false;
    fal_memo_keep(hash, pick, sizeof *pick);
    return true;
}
