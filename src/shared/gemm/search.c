#include "shared/gemm/search.h"

#include "base/error.h"
#include "base/integers.h"
#include "shared/gemm/layout.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FIELD_MEBIBYTES = MATRICES, FIELD_FLIPPED };

enum {
    MAX_ELEMENTS = 1 << 30, /* of a slice's matrix, so that its sizes suit 32-bit arguments */
    MAX_SERIAL = 1 << 18,   /* float32 additions in a row that stay within the contract's bound */
    MAX_SPLITS = 512,       /* which one thread adds up for each weight */
    LEAST_BLOCK_K = 512,    /* pixels, below which a further split costs more than it brings */
    TILE = 128,             /* the side of the BLAS's tile of a result, roughly */
    CUT_MULTIPLE = 8,       /* keeps the later slices of a row as aligned as the first */
    SCRATCH_SHARE = 4,      /* the BLAS's own workspace is a slice's matrices over this */
};

/* ---- Cutting --------------------------------------------------------------------------------- */

static bool halve(Schedule *schedule, int digit)
{
    int64_t *size = &schedule->slice[digit];
    if (*size == 1)
        return false;
    *size = round_up(ceil_div(*size, 2), *size > 4 * (int64_t)CUT_MULTIPLE ? CUT_MULTIPLE : 1);
    return true;
}

/* Pixels are cut from the outside in, so that those of a slice follow each other. */
static bool cut(Schedule *schedule, Index index)
{
    if (index != PIXELS)
        return halve(schedule, index == FILTERS ? DIGIT_FILTER : DIGIT_CHANNEL);
    if (halve(schedule, DIGIT_SAMPLE))
        return true;
    const Problem *problem = &schedule->problem;
    for (int a = 0; a < AXES; a++) {
        /* A copy in the padding may belong to windows at the far end of the axis. */
        const bool whole = schedule->col2im && problem->padding_mode != FAL_PAD_ZEROS &&
                           leaves_input(&problem->axes[a]);
        if (!whole && halve(schedule, DIGIT_PIXEL + a))
            return true;
    }
    return false;
}

/* Cuts where it harms the GEMMs least, but never `spared`, which may be MATRICES for none. */
static bool cut_any(Schedule *schedule, const Traits *traits, int spared)
{
    int64_t sizes[MATRICES];
    for (Index index = 0; index < (Index)MATRICES; index++)
        sizes[index] =
            (int)index == spared ? 0 : fal_index_size(schedule, index, schedule->extents);
    if ((sizes[PIXELS] >= 2 * traits->least_pixels && cut(schedule, PIXELS)) ||
        halve(schedule, DIGIT_GROUP))
        return true;
    for (;;) {
        Index largest = PIXELS;
        for (Index index = 0; index < (Index)MATRICES; index++)
            largest = sizes[index] > sizes[largest] ? index : largest;
        if (sizes[largest] == 0 || cut(schedule, largest))
            return sizes[largest] > 0;
        sizes[largest] = 0;
    }
}

/* ---- Measuring ------------------------------------------------------------------------------- */

static void find_extents(Schedule *schedule)
{
    memcpy(schedule->extents, schedule->slice, sizeof schedule->extents);
    for (int a = 0; a < AXES && schedule->col2im; a++) {
        const Axis *axis = &schedule->problem.axes[a];
        const int64_t size = schedule->slice[DIGIT_PIXEL + a];
        const int64_t windows = ceil_div(size + axis_reach(axis) - 1, axis->stride);
        schedule->extents[DIGIT_PIXEL + a] =
            size == axis->input ? axis->output : min64(windows, axis->output);
    }
    schedule->items = schedule->rounds = 1;
    for (int digit = 0; digit < DIGIT_TAP; digit++)
        *(fal_digit_is_summed(schedule, digit) ? &schedule->rounds : &schedule->items) *=
            ceil_div(schedule->sizes[digit], schedule->slice[digit]);
}

/* Split-K keeps a weight gradient's long sum accurate, and gives a small result more tiles. */
static void find_splits(Schedule *schedule, const Traits *traits)
{
    const int64_t *extents = schedule->extents;
    const Index summed = (Index)result_role(&schedule->problem);
    const int64_t length = fal_blas_size(schedule, summed, extents);
    schedule->block_k = length;
    schedule->splits = 1;
    if (summed != PIXELS)
        return;
    const int64_t samples = schedule->by_sample ? extents[DIGIT_SAMPLE] : 1;
    const int64_t tiles = samples * extents[DIGIT_GROUP] * ceil_div(extents[DIGIT_FILTER], TILE) *
                          ceil_div(fal_index_size(schedule, TERMS, extents), TILE);
    int64_t blocks = ceil_div(length, traits->longest_k);
    if (schedule->storage[WEIGHT].staged)
        blocks = max64(blocks, min64(traits->tiles / tiles, length / LEAST_BLOCK_K));
    if (blocks > 1)
        schedule->block_k = round_up(ceil_div(length, blocks), TILE);
    schedule->splits = samples * ceil_div(length, schedule->block_k);
}

static bool is_too_large(const Schedule *schedule)
{
    double inputs = 1; /* that col2im writes */
    for (int digit = 0; digit < DIGIT_TAP && schedule->col2im; digit++)
        inputs *= digit == DIGIT_FILTER ? 1 : (double)schedule->slice[digit];
    for (Role role = 0; role <= OUTPUT; role++)
        if (fal_slice_elements(schedule, role) > MAX_ELEMENTS)
            return true;
    return inputs > MAX_ELEMENTS;
}

static void find_scratch(Schedule *schedule, const Traits *traits)
{
    double elements = 0;
    for (Role role = 0; role <= OUTPUT; role++)
        elements += fal_slice_elements(schedule, role);
    const int64_t share =
        (int64_t)elements * (int64_t)fal_type_size(schedule->operand_type) / SCRATCH_SHARE;
    schedule->scratch = round_up(min64(max64(share, traits->least_scratch), traits->most_scratch),
                                 MATRIX_ALIGNMENT);
}

/* The BLAS can add to a result in place only what it need not round. */
static bool sums_are_sound(const Schedule *schedule)
{
    const Role role = result_role(&schedule->problem);
    if (schedule->rounds > MAX_SERIAL)
        return false;
    return schedule->storage[role].staged ||
           (schedule->splits == 1 &&
            (schedule->rounds == 1 || schedule->problem.layouts[role].type == schedule->sum_type));
}

static bool fit(Schedule *schedule, const Traits *traits, int64_t wanted, int64_t budget)
{
    const Index summed = (Index)result_role(&schedule->problem);
    for (;;) {
        find_extents(schedule);
        if (is_too_large(schedule)) {
            if (!cut_any(schedule, traits, MATRICES))
                return false;
            continue;
        }
        const bool found = fal_layout_find_matrices(schedule);
        find_splits(schedule, traits);
        find_scratch(schedule, traits);
        fal_layout_place_staged(schedule);
        if ((schedule->block_k > traits->longest_k || schedule->splits > MAX_SPLITS) &&
            cut(schedule, summed))
            continue;
        if (schedule->items < traits->items && cut_any(schedule, traits, (int)summed))
            continue;
        if ((schedule->bytes > budget || schedule->bytes - schedule->scratch > wanted) &&
            cut_any(schedule, traits, MATRICES))
            continue;
        return found && sums_are_sound(schedule);
    }
}

/* ---- Configs --------------------------------------------------------------------------------- */

/* With stride 1 an input gradient can gather the output's windows, and then needs no col2im. */
static bool can_flip(const Problem *problem)
{
    for (int a = 0; a < AXES; a++)
        if (problem->axes[a].stride > 1)
            return false;
    return problem->pass == FAL_INPUT_GRAD && problem->padding_mode == FAL_PAD_ZEROS &&
           fal_problem_taps(problem) > 1;
}

static Problem flip(const Problem *problem)
{
    Problem flipped = *problem;
    flipped.pass = FAL_FORWARD;
    flipped.in_channels = problem->out_channels;
    flipped.out_channels = problem->in_channels;
    flipped.layouts[INPUT] = problem->layouts[OUTPUT];
    flipped.layouts[OUTPUT] = problem->layouts[INPUT];
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        const int64_t dilation = axis->taps > 1 ? -axis->dilation : 1;
        flipped.axes[a] = (Axis){axis->output, axis->input, axis->taps, 1, dilation, -axis->before};
    }
    return flipped;
}

static bool make(const Problem *problem, const Traits *traits, const Config *config,
                 size_t workspace, Schedule *schedule)
{
    const bool flipped = config->values[FIELD_FLIPPED];
    *schedule = (Schedule){
        .problem = flipped ? flip(problem) : *problem,
        .flipped = flipped,
        .col2im = problem->pass == FAL_INPUT_GRAD && !flipped && !has_patches(problem),
        .operand_type = traits->operand_type,
        .sum_type = sum_type(problem),
    };
    int64_t *sizes = schedule->sizes;
    sizes[DIGIT_GROUP] = problem->groups;
    sizes[DIGIT_SAMPLE] = problem->batch;
    sizes[DIGIT_FILTER] = schedule->problem.out_channels;
    sizes[DIGIT_CHANNEL] = schedule->problem.in_channels;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &schedule->problem.axes[a];
        sizes[DIGIT_PIXEL + a] = schedule->col2im ? axis->input : axis->output;
        sizes[DIGIT_TAP + a] = axis->taps;
    }
    memcpy(schedule->slice, sizes, sizeof schedule->slice);

    fal_layout_orient(schedule, problem);
    for (Role role = 0; role <= OUTPUT; role++) {
        schedule->storage[role].staged = config->values[role];
        if (!config->values[role] && !fal_layout_may_stay(schedule, role))
            return false;
    }
    schedule->pads_terms = traits->pads_rows && config->values[INPUT] && config->values[WEIGHT] &&
                           schedule->storage[INPUT].inner == TERMS;
    const int64_t budget = ((int64_t)workspace - traits->slack) / traits->items;
    return fit(schedule, traits, (int64_t)config->values[FIELD_MEBIBYTES] << 20, budget);
}

fal_status fal_schedule_make(const Prepared *plan, const Traits *traits, Schedule *schedule)
{
    if (!make(plan->problem, traits, &plan->candidate->config, plan->candidate->workspace,
              schedule))
        return FAIL(FAL_UNSUPPORTED, "that is not one of gemm's configs for this problem");
    return FAL_OK;
}

int64_t fal_schedule_propose(const Problem *problem, const Device *device, const Traits *traits,
                             int mebibytes, Shortlist *shortlist)
{
    int64_t most_staged = 0;
    for (int flipped = 0; flipped <= can_flip(problem); flipped++) {
        for (int staged = 0; staged < 1 << MATRICES; staged++) {
            Config config = {.values = {[FIELD_MEBIBYTES] = mebibytes, [FIELD_FLIPPED] = flipped}};
            for (Role role = 0; role <= OUTPUT; role++)
                config.values[role] = staged >> role & 1;
            Schedule schedule;
            if (!make(problem, traits, &config, fal_shortlist_limit(shortlist), &schedule))
                continue;
            most_staged = max64(most_staged, schedule.bytes - schedule.scratch);
            const Candidate candidate = {
                .config = config,
                .seconds = traits->seconds(problem, device, &schedule),
                .workspace = (size_t)(schedule.bytes * traits->items + traits->slack),
            };
            fal_shortlist_add(shortlist, &candidate);
        }
    }
    return most_staged;
}

const char *const *fal_schedule_config_names(const Problem *problem)
{
    static const char *const plain[] = {"columns", "weights", "pixels", "mib", NULL};
    static const char *const flipping[] = {"columns", "weights", "pixels", "mib", "flipped", NULL};
    return problem->pass == FAL_INPUT_GRAD ? flipping : plain;
}

const char *fal_schedule_check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    if (fal_problem_taps(problem) > MAX_SERIAL)
        return "the filter has too many taps to be summed in one block";
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        const int64_t padded = axis->before + axis->output * axis->stride + axis_reach(axis);
        const int64_t stride = max64(llabs(problem->layouts[INPUT].strides[SPATIAL + a]),
                                     llabs(problem->layouts[OUTPUT].strides[SPATIAL + a]));
        if ((double)padded * (double)stride > ldexp(1, 57))
            return "offsets into the padding would overflow";
    }
    return NULL;
}
