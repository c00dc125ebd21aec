#include "shared/gemm/moves.h"

#include <stdlib.h>

/* An inner side with this many elements fills a warp. A longer one would leave fewer rows to share
 * the cost of its Coords. */
enum { LONG_SIDE = 32 };

static const Side empty_side = {.total = 1};

/* Adds a more significant digit, as part of the last one if it carries on where that ends. */
static void push_digit(Side *side, int64_t size, const Coords *step)
{
    if (size == 1)
        return;
    const int last = side->count - 1;
    bool merges = last >= 0;
    for (int coord = 0; coord < COORDS && merges; coord++)
        merges = step->at[coord] == side->steps[last].at[coord] * side->sizes[last];
    side->total *= (unsigned)size;
    if (merges) {
        side->sizes[last] *= (unsigned)size;
    } else {
        side->sizes[side->count] = (unsigned)size;
        side->steps[side->count++] = *step;
    }
}

static void add_to_origin(Side *side, int64_t first, const Coords *step)
{
    for (int coord = 0; coord < COORDS; coord++)
        side->origin.at[coord] += coord == AT_MATRIX ? 0 : first * step->at[coord];
}

static void set_matrix_steps(const Schedule *schedule, Role role, const Box *box,
                             Coords steps[DIGITS])
{
    const Storage *storage = &schedule->storage[role];
    steps[DIGIT_GROUP].at[AT_MATRIX] = storage->group_step;
    for (int outer = 0; outer < 2; outer++) {
        int digits[INDEX_DIGITS];
        const int count = fal_index_digits(
            schedule, outer ? outer_index(schedule, role) : storage->inner, digits);
        int64_t step = outer ? storage->leading : 1;
        for (int i = 0; i < count; i++) {
            steps[digits[i]].at[AT_MATRIX] = step;
            step *= box->counts[digits[i]];
        }
    }
}

static void start_move(const Problem *problem, Move *move)
{
    *move = (Move){.inner = empty_side, .outer = empty_side, .splits = 1};
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        move->axes[a] = (MoveAxis){
            .input = axis->input,
            .output = axis->output,
            .reach = axis_reach(axis),
            .stride = axis->stride,
            .dilation = axis->dilation,
            .before = axis->before,
            .tensor_step = problem->layouts[INPUT].strides[SPATIAL + a],
        };
    }
}

void fal_gather_move(const Schedule *schedule, Role role, const Box *box, Move *move)
{
    const Problem *problem = &schedule->problem;
    Coords steps[DIGITS] = {0};
    start_move(problem, move);
    set_matrix_steps(schedule, role, box, steps);
    for (int digit = 0; digit < DIGITS; digit++)
        steps[digit].at[AT_TENSOR] = schedule->steps[role][digit];

    /* Along an axis that needs no checks, the position stays 0. */
    for (int a = 0; a < AXES && role == INPUT; a++) {
        const Axis *axis = &problem->axes[a];
        if (!leaves_input(axis))
            continue;
        move->padding_mode = (int)problem->padding_mode;
        steps[DIGIT_PIXEL + a].at[AT_AXIS + a] = axis->stride;
        steps[DIGIT_TAP + a].at[AT_AXIS + a] = axis->dilation;
        move->outer.origin.at[AT_AXIS + a] = -axis->before;
        move->outer.origin.at[AT_TENSOR] -= axis->before * move->axes[a].tensor_step;
    }

    for (int outer = 0; outer < 2; outer++) {
        int digits[INDEX_DIGITS + 1];
        int count = fal_index_digits(
            schedule, outer ? outer_index(schedule, role) : schedule->storage[role].inner, digits);
        if (outer)
            digits[count++] = DIGIT_GROUP;
        for (int i = 0; i < count; i++) {
            push_digit(outer ? &move->outer : &move->inner, box->counts[digits[i]],
                       &steps[digits[i]]);
            add_to_origin(&move->outer, box->first[digits[i]], &steps[digits[i]]);
        }
    }
}

/* The digits of the result's dimensions, followed by the group. */
static void result_digits(Role role, int digits[DIMS + 1])
{
    digits[BATCH] = role == WEIGHT ? DIGIT_FILTER : DIGIT_SAMPLE;
    digits[CHANNEL] = role == OUTPUT ? DIGIT_FILTER : DIGIT_CHANNEL;
    for (int a = 0; a < AXES; a++)
        digits[SPATIAL + a] = (role == WEIGHT ? DIGIT_TAP : DIGIT_PIXEL) + a;
    digits[DIMS] = DIGIT_GROUP;
}

static void sort_by_stride(int *digits, int count, const Coords steps[DIGITS])
{
    for (int i = 1; i < count; i++) {
        const int digit = digits[i];
        const i64 stride = llabs(steps[digit].at[AT_TENSOR]);
        int place = i;
        for (; place > 0 && llabs(steps[digits[place - 1]].at[AT_TENSOR]) > stride; place--)
            digits[place] = digits[place - 1];
        digits[place] = digit;
    }
}

void fal_epilogue_move(const Schedule *schedule, const Box *results, const Box *computed,
                       Move *move)
{
    const Problem *problem = &schedule->problem;
    const Role role = result_role(problem);
    Coords steps[DIGITS] = {0};
    start_move(problem, move);
    set_matrix_steps(schedule, role, computed, steps);
    move->splits = schedule->splits;
    move->split_step = schedule->storage[role].split_step;
    move->padding_mode = (int)problem->padding_mode;

    int digits[DIGITS];
    int count = DIMS + 1;
    result_digits(role, digits);
    const int grouped = digits[role == WEIGHT ? 0 : CHANNEL];
    /* Counting the channels keeps their digit from merging with others. */
    const bool has_channel_terms = problem->layouts[BIAS].strides[CHANNEL] ||
                                   problem->layouts[SCALE].strides[CHANNEL] ||
                                   problem->layouts[ACTIVATION_WEIGHT].strides[CHANNEL];
    for (int dim = 0; dim < DIMS; dim++) {
        i64 *at = steps[digits[dim]].at;
        at[AT_TENSOR] = problem->layouts[role].strides[dim];
        at[AT_ADDEND] = problem->layouts[ADDEND].strides[dim];
        at[AT_CHANNEL] = dim == CHANNEL && has_channel_terms;
    }
    for (int coord = 0; coord < AT_AXIS; coord++)
        if (coord != AT_MATRIX)
            steps[DIGIT_GROUP].at[coord] = schedule->sizes[grouped] * steps[grouped].at[coord];

    /* col2im finds its way in the matrix from the position. */
    for (int a = 0; a < AXES && schedule->col2im; a++) {
        i64 *at = steps[DIGIT_PIXEL + a].at;
        move->axes[a].output_step = at[AT_MATRIX];
        move->axes[a].tap_step = steps[DIGIT_TAP + a].at[AT_MATRIX];
        move->outer.origin.at[AT_MATRIX] -= computed->first[DIGIT_PIXEL + a] * at[AT_MATRIX];
        at[AT_MATRIX] = 0;
        at[AT_AXIS + a] = 1;
    }

    /* In patches, a position is a pixel and a tap. */
    for (int a = 0; a < AXES && role == INPUT && !schedule->col2im; a++) {
        digits[count++] = DIGIT_TAP + a;
        for (int coord = AT_TENSOR; coord <= AT_ADDEND; coord += AT_ADDEND - AT_TENSOR) {
            steps[DIGIT_TAP + a].at[coord] = steps[DIGIT_PIXEL + a].at[coord];
            steps[DIGIT_PIXEL + a].at[coord] *= problem->axes[a].taps;
        }
    }

    sort_by_stride(digits, count, steps);
    for (int i = 0; i < count; i++) {
        const int digit = digits[i];
        Side *side = move->inner.total < LONG_SIDE ? &move->inner : &move->outer;
        push_digit(side, results->counts[digit], &steps[digit]);
        add_to_origin(&move->outer, results->first[digit], &steps[digit]);
    }
}
