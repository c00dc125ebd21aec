#include "shared/gemm/slices.h"

#include "base/error.h"
#include "base/integers.h"

/* The most GEMMs in one call: a GPU's grid has no more rows. */
enum { MAX_BATCH = 65535 };

/* A slice's GEMMs repeat over its groups, its samples, and the splits of K. */
enum { OVER_GROUPS, OVER_SAMPLES, OVER_SPLITS, REPEATS };

typedef struct {
    int64_t count;
    int64_t steps[MATRICES];
} Repeat;

static char *tensor_of(const Runner *runner, Role role)
{
    return runner->operands->data[runner->schedule->flipped ? INPUT + OUTPUT - role : role];
}

/* ---- Multiplying ----------------------------------------------------------------------------- */

static int64_t index_stride(const Storage *storage, Index index)
{
    return storage->inner == index ? 1 : storage->leading;
}

static void advance(GemmOperand *operand, int64_t elements)
{
    operand->data += elements * (int64_t)fal_type_size(operand->type);
}

static GemmOperand operand_of(const Runner *runner, Role role, const Box *box)
{
    const Schedule *schedule = runner->schedule;
    const Storage *storage = &schedule->storage[role];
    GemmOperand operand = {.type = storage->type, .leading = (int)storage->leading};
    if (storage->staged) {
        operand.data = runner->workspace + storage->start;
        return operand;
    }
    operand.data = tensor_of(runner, role);
    for (int digit = 0; digit < DIGIT_TAP; digit++)
        advance(&operand, box->first[digit] * schedule->steps[role][digit]);
    return operand;
}

static void find_repeats(const Schedule *schedule, const int64_t counts[DIGITS],
                         Repeat repeats[REPEATS])
{
    const Role result = result_role(&schedule->problem);
    const int64_t pixels = fal_gemm_size(schedule, PIXELS, counts);
    const int64_t length = fal_blas_size(schedule, (Index)result, counts);
    const int64_t samples = schedule->by_sample ? schedule->extents[DIGIT_SAMPLE] : 1;
    repeats[OVER_GROUPS].count = counts[DIGIT_GROUP];
    repeats[OVER_SAMPLES].count = schedule->by_sample ? counts[DIGIT_SAMPLE] : 1;
    repeats[OVER_SPLITS].count = length / schedule->block_k;
    for (Role role = 0; role <= OUTPUT; role++) {
        const Storage *storage = &schedule->storage[role];
        const int64_t split_step = role == result ? storage->split_step : 0;
        repeats[OVER_GROUPS].steps[role] = storage->group_step;
        repeats[OVER_SAMPLES].steps[role] = role == WEIGHT ? split_step
                                            : storage->staged
                                                ? pixels * index_stride(storage, PIXELS)
                                                : schedule->steps[role][DIGIT_SAMPLE];
        repeats[OVER_SPLITS].steps[role] =
            role == result ? samples * split_step
                           : schedule->block_k * index_stride(storage, (Index)result);
    }
}

static int longest_repeat(const Repeat repeats[REPEATS])
{
    int longest = 0;
    for (int i = 1; i < REPEATS; i++)
        longest = repeats[i].count > repeats[longest].count ? i : longest;
    return longest;
}

/* The BLAS takes the longest repeat as its batch. `roles` are those of a, b and c. */
static fal_status repeat_gemms(const Runner *runner, const GemmBatch *first,
                               const Role roles[MATRICES], const Repeat repeats[REPEATS])
{
    const int longest = longest_repeat(repeats);
    const Repeat *batch = &repeats[longest];
    const Repeat *one = &repeats[(longest + 1) % REPEATS];
    const Repeat *other = &repeats[(longest + 2) % REPEATS];
    for (int64_t call = 0; call < one->count * other->count; call++) {
        for (int64_t done = 0; done < batch->count; done += MAX_BATCH) {
            GemmBatch gemms = *first;
            GemmOperand *operands[MATRICES] = {&gemms.a, &gemms.b, &gemms.c};
            gemms.count = (int)min64(MAX_BATCH, batch->count - done);
            for (int i = 0; i < MATRICES; i++) {
                const Role role = roles[i];
                operands[i]->step = gemms.count > 1 ? batch->steps[role] : 0;
                advance(operands[i], call % one->count * one->steps[role] +
                                         call / one->count * other->steps[role] +
                                         done * batch->steps[role]);
            }
            TRY(runner->steps->multiply(runner, &gemms));
        }
    }
    return FAL_OK;
}

/* The first round is the largest, so it sets every partial that a later one adds to. */
static fal_status multiply(const Runner *runner, const Box *box, bool accumulates)
{
    const Schedule *schedule = runner->schedule;
    const Role result = result_role(&schedule->problem);
    const Index m = schedule->storage[result].inner;
    const Index n = outer_index(schedule, result);
    const Index k = (Index)result;
    const Role roles[MATRICES] = {(Role)n, (Role)m, result};
    GemmBatch gemms = {
        .m = (int)fal_blas_size(schedule, m, box->counts),
        .n = (int)fal_blas_size(schedule, n, box->counts),
        .k = (int)schedule->block_k,
        .a = operand_of(runner, roles[0], box),
        .b = operand_of(runner, roles[1], box),
        .c = operand_of(runner, result, box),
        .accumulates = accumulates,
    };
    gemms.a.transposed = schedule->storage[roles[0]].inner != m;
    gemms.b.transposed = schedule->storage[roles[1]].inner != k;
    Repeat repeats[REPEATS];
    find_repeats(schedule, box->counts, repeats);
    TRY(repeat_gemms(runner, &gemms, roles, repeats));

    /* The last split may be short. */
    Repeat *blocks = &repeats[OVER_SPLITS];
    gemms.k = (int)(fal_blas_size(schedule, k, box->counts) % schedule->block_k);
    if (gemms.k == 0)
        return FAL_OK;
    advance(&gemms.a, blocks->count * blocks->steps[roles[0]]);
    advance(&gemms.b, blocks->count * blocks->steps[roles[1]]);
    advance(&gemms.c, blocks->count * blocks->steps[result]);
    blocks->count = 1;
    return repeat_gemms(runner, &gemms, roles, repeats);
}

Batching fal_slice_batching(const Schedule *schedule)
{
    Repeat repeats[REPEATS];
    find_repeats(schedule, schedule->extents, repeats);
    const Index summed = (Index)result_role(&schedule->problem);
    const int64_t groups = repeats[OVER_GROUPS].count;
    const int64_t samples = repeats[OVER_SAMPLES].count;
    const int64_t count = repeats[longest_repeat(repeats)].count;
    const bool rest = fal_blas_size(schedule, summed, schedule->extents) % schedule->block_k != 0;
    const int64_t calls = groups * samples * repeats[OVER_SPLITS].count / count;
    return (Batching){calls + (rest ? min64(groups, samples) : 0), count};
}

/* ---- Slicing --------------------------------------------------------------------------------- */

/* Sets the digits of K, or those of the result. Pixels change fastest, so that staged weights
 * serve many slices. */
static void choose_slice(const Schedule *schedule, bool summed, int64_t number, Box *box)
{
    static const int order[DIGITS] = {
        DIGIT_PIXEL + WIDTH, DIGIT_PIXEL + HEIGHT, DIGIT_PIXEL + DEPTH, DIGIT_SAMPLE,
        DIGIT_FILTER,        DIGIT_CHANNEL,        DIGIT_GROUP,         DIGIT_TAP + DEPTH,
        DIGIT_TAP + HEIGHT,  DIGIT_TAP + WIDTH,
    };
    for (int i = 0; i < DIGITS; i++) {
        const int digit = order[i];
        if (fal_digit_is_summed(schedule, digit) != summed)
            continue;
        const int64_t slices = ceil_div(schedule->sizes[digit], schedule->slice[digit]);
        box->first[digit] = number % slices * schedule->slice[digit];
        box->counts[digit] =
            min64(schedule->slice[digit], schedule->sizes[digit] - box->first[digit]);
        number /= slices;
    }
}

/* Turns input positions into the windows that hold them. False if there are none. */
static bool find_windows(const Problem *problem, Box *box)
{
    bool any = true;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        int64_t *first = &box->first[DIGIT_PIXEL + a];
        int64_t *count = &box->counts[DIGIT_PIXEL + a];
        int64_t from = 0;
        int64_t to = axis->output - 1;
        if (*count < axis->input) {
            const int64_t padded = *first + axis->before;
            from = max64(from, ceil_div(padded - axis_reach(axis) + 1, axis->stride));
            to = min64(to, (padded + *count - 1) / axis->stride);
        }
        *first = from;
        *count = max64(to - from + 1, 0);
        any = any && *count > 0;
    }
    return any;
}

/* `held` is the slice that the tensor's matrices hold. */
static fal_status stage(const Runner *runner, Role role, const Box *box, Box *held)
{
    const Storage *storage = &runner->schedule->storage[role];
    bool same = true;
    for (int digit = 0; digit < DIGIT_TAP; digit++)
        same = same &&
               (!fal_matrix_has_digit(role, digit) || (box->first[digit] == held->first[digit] &&
                                                       box->counts[digit] == held->counts[digit]));
    if (same || !storage->staged)
        return FAL_OK;
    *held = *box;
    Move move;
    fal_gather_move(runner->schedule, role, box, &move);
    return runner->steps->gather(runner, &move, tensor_of(runner, role),
                                 runner->workspace + storage->start);
}

static fal_status run_item(const Runner *runner, int64_t item, Box held[MATRICES])
{
    const Schedule *schedule = runner->schedule;
    const Role result = result_role(&schedule->problem);
    Box results = {0};
    choose_slice(schedule, false, item, &results);
    Box box = results;
    const bool any = !schedule->col2im || find_windows(&schedule->problem, &box);
    for (int64_t round = 0; round < schedule->rounds && any; round++) {
        choose_slice(schedule, true, round, &box);
        for (Role role = 0; role <= OUTPUT; role++)
            if (role != result)
                TRY(stage(runner, role, &box, &held[role]));
        TRY(multiply(runner, &box, round > 0));
    }
    if (!schedule->storage[result].staged)
        return FAL_OK;
    Move move;
    fal_epilogue_move(schedule, &results, &box, &move);
    return runner->steps->epilogue(runner, &move,
                                   runner->workspace + schedule->storage[result].start);
}

fal_status fal_run_slices(const Runner *runner, int64_t first, int64_t count)
{
    Box held[MATRICES] = {0};
    for (int64_t item = first; item < first + count; item++)
        TRY(run_item(runner, item, held));
    return FAL_OK;
}

double fal_move_count(const Schedule *schedule, Role role)
{
    const double items = (double)schedule->items;
    if (!schedule->storage[role].staged)
        return 0;
    if (role == result_role(&schedule->problem))
        return items;
    if (role != WEIGHT || schedule->rounds > 1)
        return items * (double)schedule->rounds;
    double count = 1;
    for (int digit = 0; digit < DIGIT_TAP; digit++)
        if (fal_matrix_has_digit(WEIGHT, digit))
            count *= (double)ceil_div(schedule->sizes[digit], schedule->slice[digit]);
    return count;
}
