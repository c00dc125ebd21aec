#include "shared/gemm/layout.h"

#include "base/integers.h"

#include <stdlib.h>

/* With fewer pixels in a sample, a move does better to run along the terms. */
enum { FEW_PIXELS = 4 };

/* The same for patches that are this wide. */
enum { WIDE_PATCH = 4 };

static void find_steps(Schedule *schedule, const Problem *original)
{
    const Problem *problem = &schedule->problem;
    const int64_t *input = problem->layouts[INPUT].strides;
    const int64_t *weight = problem->layouts[WEIGHT].strides;
    const int64_t *output = problem->layouts[OUTPUT].strides;
    int64_t(*steps)[DIGITS] = schedule->steps;
    if (problem->groups > 1) {
        steps[INPUT][DIGIT_GROUP] = problem->in_channels * input[CHANNEL];
        steps[WEIGHT][DIGIT_GROUP] = original->out_channels * weight[0];
        steps[OUTPUT][DIGIT_GROUP] = problem->out_channels * output[CHANNEL];
    }
    steps[INPUT][DIGIT_SAMPLE] = input[BATCH];
    steps[INPUT][DIGIT_CHANNEL] = input[CHANNEL];
    steps[WEIGHT][DIGIT_FILTER] = weight[schedule->flipped ? 1 : 0];
    steps[WEIGHT][DIGIT_CHANNEL] = weight[schedule->flipped ? 0 : 1];
    steps[OUTPUT][DIGIT_SAMPLE] = output[BATCH];
    steps[OUTPUT][DIGIT_FILTER] = output[CHANNEL];
    for (int a = 0; a < AXES; a++) {
        steps[INPUT][DIGIT_PIXEL + a] = problem->axes[a].stride * input[SPATIAL + a];
        steps[INPUT][DIGIT_TAP + a] = problem->axes[a].dilation * input[SPATIAL + a];
        steps[WEIGHT][DIGIT_TAP + a] = weight[SPATIAL + a];
        steps[OUTPUT][DIGIT_PIXEL + a] = output[SPATIAL + a];
    }
}

/* Whether a tensor's neighbours along `digit` lie closer than those along any spatial axis. */
static bool runs_along(const Schedule *schedule, Role role, int digit)
{
    if (schedule->sizes[digit] == 1)
        return false;
    const int64_t step = llabs(schedule->steps[role][digit]);
    for (int a = 0; a < AXES; a++) {
        const int64_t stride = llabs(schedule->problem.layouts[role].strides[SPATIAL + a]);
        if (stride != 0 && stride < step)
            return false;
    }
    return true;
}

void fal_layout_orient(Schedule *schedule, const Problem *original)
{
    find_steps(schedule, original);
    int64_t pixels = 1;
    for (int a = 0; a < AXES; a++)
        pixels *= schedule->problem.axes[a].output;
    const bool input_last = runs_along(schedule, INPUT, DIGIT_CHANNEL);
    const bool along_terms =
        input_last || pixels < FEW_PIXELS ||
        (has_patches(&schedule->problem) && schedule->problem.axes[WIDTH].taps >= WIDE_PATCH);
    schedule->channels_inner =
        along_terms ? input_last : runs_along(schedule, WEIGHT, DIGIT_CHANNEL);
    schedule->storage[INPUT].inner = along_terms ? TERMS : PIXELS;
    schedule->storage[WEIGHT].inner = TERMS;
    schedule->storage[OUTPUT].inner = runs_along(schedule, OUTPUT, DIGIT_FILTER) ? FILTERS : PIXELS;
}

bool fal_layout_may_stay(const Schedule *schedule, Role role)
{
    const Problem *problem = &schedule->problem;
    const Layout *layout = &problem->layouts[role];
    const bool written = role == result_role(problem);

    /* A BLAS picks its kernels by the alignment, so an unknown one could change the bits. */
    if (layout->alignment < MAX_ALIGNMENT ||
        (layout->type != schedule->operand_type && layout->type != schedule->sum_type))
        return false;
    /* It also skips the GEMM if alpha is 0, and would lose a NaN. */
    if (written && has_epilogue(problem))
        return false;
    for (int a = 0; a < AXES && role == INPUT; a++)
        if (leaves_input(&problem->axes[a]))
            return false;
    return role != INPUT || !written || has_patches(problem);
}

/* Whether one stride steps through an index of a GEMM. It is 0 if there is no step to take. */
static bool find_stride(const Schedule *schedule, Role role, Index index, int64_t *stride)
{
    int digits[INDEX_DIGITS];
    const int count =
        fal_index_digits(schedule, index, digits) - (index == PIXELS && schedule->by_sample);
    int64_t size = 1;
    bool varies = false; /* col2im's slices differ in more than their outermost digit */
    *stride = 0;
    for (int i = 0; i < count; i++) {
        const int digit = digits[i];
        const int64_t step = schedule->steps[role][digit];
        if (schedule->extents[digit] > 1) {
            if (size == 1)
                *stride = step;
            if (varies || step <= 0 || step % size != 0 || step / size != *stride)
                return false;
            size *= schedule->extents[digit];
            varies = schedule->slice[digit] < schedule->sizes[digit];
        }
    }
    return true;
}

static bool find_matrix(Schedule *schedule, Role role)
{
    const Index indices[2] = {(Index)((role + 1) % MATRICES), (Index)((role + 2) % MATRICES)};
    int64_t strides[2];
    for (int i = 0; i < 2; i++)
        if (!find_stride(schedule, role, indices[i], &strides[i]))
            return false;
    const int inner = strides[1] == 1 || (strides[0] != 1 && strides[1] == 0);
    const int64_t length = fal_gemm_size(schedule, indices[inner], schedule->extents);

    Storage *storage = &schedule->storage[role];
    const int64_t *steps = schedule->steps[role];
    storage->inner = indices[inner];
    storage->leading = strides[!inner] ? strides[!inner] : round_up(length, ROW_MULTIPLE);
    storage->group_step = steps[DIGIT_GROUP];
    return strides[inner] <= 1 && storage->leading >= length && storage->leading <= INT32_MAX &&
           steps[DIGIT_GROUP] >= 0 && steps[DIGIT_SAMPLE] >= 0;
}

static bool find_all(Schedule *schedule, bool by_sample)
{
    schedule->by_sample = by_sample;
    for (Role role = 0; role <= OUTPUT; role++)
        if (!schedule->storage[role].staged && !find_matrix(schedule, role))
            return false;
    return true;
}

bool fal_layout_find_matrices(Schedule *schedule)
{
    return find_all(schedule, false) ||
           (schedule->extents[DIGIT_SAMPLE] > 1 && find_all(schedule, true));
}

/* The BLAS may round a staged result that is then only copied. */
static fal_type staged_type(const Schedule *schedule, Role role)
{
    const Problem *problem = &schedule->problem;
    const bool copied = !has_epilogue(problem) && !schedule->col2im && schedule->splits == 1 &&
                        schedule->rounds == 1 &&
                        problem->layouts[role].type == schedule->operand_type;
    return role != result_role(problem) || copied ? schedule->operand_type : schedule->sum_type;
}

void fal_layout_place_staged(Schedule *schedule)
{
    schedule->bytes = schedule->scratch;
    for (Role role = 0; role <= OUTPUT; role++) {
        Storage *storage = &schedule->storage[role];
        storage->type =
            storage->staged ? staged_type(schedule, role) : schedule->problem.layouts[role].type;
        if (!storage->staged)
            continue;
        const bool written = role == result_role(&schedule->problem);
        const int64_t *extents = schedule->extents;
        storage->leading =
            round_up(fal_index_size(schedule, storage->inner, extents), ROW_MULTIPLE);
        storage->group_step =
            storage->leading * fal_index_size(schedule, outer_index(schedule, role), extents);
        storage->split_step = storage->group_step * extents[DIGIT_GROUP];
        storage->start = schedule->bytes;
        const size_t element = fal_type_size(storage->type);
        schedule->bytes +=
            round_up(storage->split_step * (written ? schedule->splits : 1) * (int64_t)element,
                     MATRIX_ALIGNMENT);
    }
}
