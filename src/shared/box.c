#include "shared/box.h"

#include "shared/padding.h"

const char *fal_why_no_box(const Problem *problem)
{
    if (problem->in_channels > 1)
        return "a group reads more than one channel";
    const int along = box_axis(problem);
    bool box =
        problem->axes[along].taps > 1 && problem->layouts[WEIGHT].strides[SPATIAL + along] == 0;
    for (int a = 0; a < AXES; a++)
        box &= a == along || axis_is_pointwise(&problem->axes[a]);
    return box ? NULL : "the taps are not one broadcast value along one axis";
}

/* Parts of a padded axis, as ranges of the input that may overlap. */
typedef struct {
    int64_t size, period;
    fal_padding_mode mode;
    int64_t blanks;
    Repeats ranges[2 * MAX_PADDING_RUNS];
    int count;
} Tally;

/* A part of a periodic axis is no longer than the period. */
static void tally_part(Tally *tally, int64_t first, int64_t length, int64_t times)
{
    while (length > 0) {
        const PaddingRun run = padding_run(first, tally->size, tally->mode);
        const int64_t count = min64(run.count, length);
        const int64_t last = run.original + (count - 1) * run.direction;
        if (run.blank)
            tally->blanks += count;
        else
            tally->ranges[tally->count++] =
                (Repeats){min64(run.original, last), max64(run.original, last) + 1,
                          run.direction ? times : times * count};
        first += count;
        length -= count;
    }
}

/* The range from `first` on in which no tallied range starts or ends. */
static Repeats repeats_from(const Tally *tally, int64_t first)
{
    Repeats found = {first, tally->size, 0};
    for (const Repeats *range = tally->ranges; range < tally->ranges + tally->count; range++) {
        if (range->end > first) {
            found.end = min64(found.end, range->first > first ? range->first : range->end);
            found.times += range->first > first ? 0 : range->times;
        }
    }
    return found;
}

static void list_repeats(const Tally *tally, BoxCore *core)
{
    for (Repeats next = {0}; next.end < tally->size;) {
        const int64_t times_before = next.times;
        next = repeats_from(tally, next.end);
        if (next.times > 0 && next.times == times_before)
            core->repeats[core->count - 1].end = next.end;
        else if (next.times > 0)
            core->repeats[core->count++] = next;
    }
}

/* A position close to the input from which `length` positions hold the same. */
static int64_t nearby(const Tally *tally, int64_t position, int64_t length)
{
    return tally->period ? position % tally->period : min64(max64(position, -length), tally->size);
}

BoxCore fal_cut_box(Problem *problem)
{
    Axis *axis = &problem->axes[box_axis(problem)];
    const int64_t kept = max64(axis->output, 2);
    if (axis->taps <= kept)
        return (BoxCore){0};

    const fal_padding_mode mode = problem->padding_mode;
    Tally tally = {axis->input, padding_period(axis->input, mode), mode, .count = 0};
    BoxCore core = {.taps = axis->taps - kept};
    const int64_t periods = tally.period ? core.taps / tally.period : 0;
    tally_part(&tally, 0, tally.period, periods);
    tally_part(&tally, kept - axis->before, core.taps - periods * tally.period, 1);
    list_repeats(&tally, &core);
    core.blanks = tally.blanks;

    const int64_t start = nearby(&tally, -axis->before, kept);
    core.skip = nearby(&tally, axis->taps - axis->before, kept) - (start + kept);
    axis->before = -start;
    axis->taps = kept;
    return core;
}
