/* A task copies its tile into the scratch with its padding, sums the windows there, and stores. */
#include "cpu/engines/box/tiling.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/stages/epilogue.h"
#include "cpu/stages/padding.h"

#include <string.h>

enum {
    PIECE = 256,    /* elements that are converted, or added serially, at a time */
    ROWS_AHEAD = 4, /* of a tile, to prefetch */
};

typedef struct {
    const BoxTiling *tiling;
    const Operands *operands;
    char *workspace;
} Run;

typedef struct {
    const BoxTiling *tiling;
    const Problem *problem;
    const Operands *operands;
    char *scratch;
    int64_t first[DIMS], count[DIMS];
    Windows windows;
    double padding_value;
} Task;

static char *reals_at(const Task *task, int64_t row, int64_t column)
{
    return task->scratch + (row * task->tiling->pitch + column) * task->tiling->real_bytes;
}

static void fill(const Task *task, void *reals, int64_t count, double value)
{
    for (int64_t i = 0; i < count; i++) {
        if (task->problem->type == FAL_FLOAT64)
            ((double *)reals)[i] = value;
        else
            ((float *)reals)[i] = (float)value;
    }
}

/* The strip's bytes, if it holds neighbouring reals; otherwise NULL. */
static char *as_reals(const Task *task, const Strip *strip)
{
    const bool plain = strip->stride == 1 && strip->type == sum_type(task->problem);
    return plain ? (char *)strip->data + strip->offset * task->tiling->real_bytes : NULL;
}

/* Rows that lie apart are too short for the processor to foresee the next. */
static void prefetch_ahead(const Task *task, Role role, const char *row, int64_t bytes)
{
    const int64_t step = task->problem->layouts[role].strides[SPATIAL + HEIGHT];
    const uintptr_t ahead = (uintptr_t)step * (uintptr_t)(ROWS_AHEAD * task->tiling->real_bytes);
    for (int64_t at = 0; task->tiling->along == HEIGHT && at < bytes; at += LINE_BYTES)
        prefetch_line(row + at, (int64_t)ahead);
}

/* A line of the tile's sample, channel and depth. */
static Line line_at(const Task *task, int64_t row, int64_t column, int64_t count)
{
    const int64_t *first = task->first;
    return (Line){{first[BATCH], first[CHANNEL], first[SPATIAL + DEPTH], row, column},
                  SPATIAL + WIDTH,
                  1,
                  (int)count};
}

/* Where a run of a row lies in the input. It has no data if the run is blank. */
static Strip input_strip(const Task *task, int64_t row, PaddingRun run)
{
    if (run.blank)
        return (Strip){.count = (int)run.count};
    Line line = line_at(task, row, run.original, run.count);
    line.index[CHANNEL] /= task->problem->out_channels;
    line.step = run.direction;
    return line_strip(task->problem, task->operands, INPUT, &line);
}

static void load_strip(const Task *task, const Strip *strip, char *reals)
{
    const char *plain = as_reals(task, strip);
    const int64_t bytes = (int64_t)strip->count * task->tiling->real_bytes;
    if (!strip->data) {
        fill(task, reals, strip->count, task->padding_value);
    } else if (plain) {
        prefetch_ahead(task, INPUT, plain, bytes);
        memcpy(reals, plain, (size_t)bytes);
    } else {
        fal_load_reals(strip, reals);
    }
}

static void store_row(const Task *task, int64_t row, char *reals)
{
    const int64_t column = task->first[SPATIAL + WIDTH];
    const int64_t count = task->count[SPATIAL + WIDTH];
    const Line whole = line_at(task, row, column, count);
    const Strip strip = line_strip(task->problem, task->operands, OUTPUT, &whole);
    char *plain = as_reals(task, &strip);
    if (plain && !has_epilogue(task->problem)) {
        prefetch_ahead(task, OUTPUT, plain, count * task->tiling->real_bytes);
        memcpy(plain, reals, (size_t)(count * task->tiling->real_bytes));
        return;
    }
    if (strip.type == sum_type(task->problem) && !has_epilogue(task->problem)) {
        fal_store_reals(&strip, reals);
        return;
    }
    for (int64_t done = 0; done < count; done += PIECE) {
        const Line line = line_at(task, row, column + done, min64(PIECE, count - done));
        double sums[PIECE];
        fal_load_doubles(&(Strip){reals, sum_type(task->problem), done, 1, line.count}, sums);
        fal_write_result(task->problem, task->operands, &line, sums);
    }
}

static bool skips_all_taps(const Task *task)
{
    return task->problem->skips_zero_taps && task->windows.weight == 0;
}

/* The run of the padded input that starts at a place of the tile, along the filter's axis. */
static PaddingRun run_at(const Task *task, int64_t at)
{
    const int along = task->tiling->along;
    const Axis *axis = &task->problem->axes[along];
    const int64_t skip = at < axis->taps ? 0 : task->tiling->core.skip;
    PaddingRun run = padding_run(task->first[SPATIAL + along] + at + skip - axis->before,
                                 axis->input, task->problem->padding_mode);
    run.blank |= skips_all_taps(task);
    return run;
}

static double sum_of_blanks(const Task *task)
{
    const i64 blanks = task->tiling->core.blanks;
    return blanks ? task->windows.weight * task->padding_value * (double)blanks : 0;
}

/* Loads the tile's columns of a row of the input, and fills them up to `width`. */
static void load_columns(const Task *task, PaddingRun rows, int64_t width, int64_t to)
{
    const int64_t count = task->count[SPATIAL + WIDTH];
    const Strip strip = input_strip(
        task, rows.original, (PaddingRun){task->first[SPATIAL + WIDTH], count, 1, rows.blank});
    load_strip(task, &strip, reals_at(task, to, 0));
    fill(task, reals_at(task, to, count), width - count, 0);
}

/* Works in the scratch from the row `free` on. */
static const void *core_across_rows(const Task *task, int64_t width, int64_t free)
{
    const BoxTiling *tiling = task->tiling;
    const BoxCore *core = &tiling->core;
    if (!core->taps || skips_all_taps(task))
        return NULL;
    char *total = reals_at(task, free + CORE_TOTAL, 0);
    char *recent = reals_at(task, free + CORE_RECENT, 0);
    fill(task, total, width, sum_of_blanks(task));
    for (const Repeats *range = core->repeats; range < core->repeats + core->count; range++) {
        for (int64_t first = range->first; first < range->end; first += PIECE) {
            fill(task, recent, width, 0);
            for (int64_t row = first; row < min64(first + PIECE, range->end); row++) {
                load_columns(task, (PaddingRun){.original = row}, width, free + CORE_LOADED);
                tiling->kernels->add_scaled(recent, reals_at(task, free + CORE_LOADED, 0), width,
                                            task->windows.weight);
            }
            tiling->kernels->add_scaled(total, recent, width, (double)range->times);
        }
    }
    return total;
}

static void filter_across_rows(const Task *task)
{
    const BoxTiling *tiling = task->tiling;
    const int64_t span = task->windows.count + task->windows.taps - 1;
    const int64_t width =
        round_up(task->count[SPATIAL + WIDTH], (int64_t)BOX_VECTORS * tiling->lanes);
    for (int64_t row = 0; row < span; row++)
        load_columns(task, run_at(task, row), width, row);
    tiling->kernels->across_rows(task->scratch, tiling->pitch, width, task->windows,
                                 core_across_rows(task, width, span));
    for (int64_t row = 0; row < task->windows.count; row++)
        store_row(task, task->first[SPATIAL + HEIGHT] + row, reals_at(task, row, 0));
}

static double core_along_row(const Task *task, int64_t row)
{
    const BoxCore *core = &task->tiling->core;
    if (!core->taps || skips_all_taps(task))
        return 0;
    double total = sum_of_blanks(task);
    for (const Repeats *range = core->repeats; range < core->repeats + core->count; range++) {
        for (int64_t first = range->first; first < range->end; first += PIECE) {
            const PaddingRun run = {first, min64(PIECE, range->end - first), 1, false};
            const Strip strip = input_strip(task, row, run);
            double converted[PIECE];
            const void *reals = as_reals(task, &strip);
            if (!reals)
                fal_load_reals(&strip, converted);
            total += (double)range->times * task->tiling->kernels->total(reals ? reals : converted,
                                                                         strip.count,
                                                                         task->windows.weight);
        }
    }
    return total;
}

/* A part of a padded row without a cut. Its first period is loaded, and the others are copies. */
typedef struct {
    int64_t first, loaded, length;
    Strip strips[MAX_PADDING_RUNS];
    int count;
} Stretch;

static Stretch find_stretch(const Task *task, int64_t first, int64_t end)
{
    const int64_t period =
        padding_period(task->problem->axes[WIDTH].input, task->problem->padding_mode);
    const int64_t length = end - first;
    Stretch stretch = {first, period > 0 ? min64(period, length) : length, length, .count = 0};
    for (int64_t at = 0; at < stretch.loaded; at += stretch.strips[stretch.count++].count) {
        PaddingRun run = run_at(task, first + at);
        run.count = min64(run.count, stretch.loaded - at);
        stretch.strips[stretch.count] = input_strip(task, task->first[SPATIAL + HEIGHT], run);
    }
    return stretch;
}

/* Then moves the stretch to the next row. */
static void load_stretch(const Task *task, Stretch *stretch)
{
    for (int64_t i = 0, at = stretch->first; i < stretch->count; at += stretch->strips[i++].count) {
        load_strip(task, &stretch->strips[i], reals_at(task, 0, at));
        stretch->strips[i].offset += task->problem->layouts[INPUT].strides[SPATIAL + HEIGHT];
    }
    for (int64_t at = stretch->loaded; at < stretch->length; at *= 2)
        memcpy(reals_at(task, 0, stretch->first + at), reals_at(task, 0, stretch->first),
               (size_t)(min64(at, stretch->length - at) * task->tiling->real_bytes));
}

static void filter_along_rows(const Task *task)
{
    const int64_t span = task->windows.count + task->windows.taps - 1;
    const int64_t cut = task->tiling->core.taps ? task->windows.taps : span;
    Stretch before = find_stretch(task, 0, cut);
    Stretch after = find_stretch(task, cut, span);
    fill(task, reals_at(task, 0, span), BOX_SLACK * (int64_t)task->tiling->lanes, 0);
    const int64_t first = task->first[SPATIAL + HEIGHT];
    for (int64_t row = first; row < first + task->count[SPATIAL + HEIGHT]; row++) {
        load_stretch(task, &before);
        load_stretch(task, &after);
        task->tiling->kernels->along_row(task->scratch, reals_at(task, 1, 0), task->windows,
                                         core_along_row(task, row));
        store_row(task, row, reals_at(task, 1, 0));
    }
}

static void filter_tile(const void *argument, int64_t item, int slot)
{
    const Run *run = argument;
    const BoxTiling *tiling = run->tiling;
    const Problem *problem = &tiling->problem;
    Task task = {tiling, problem, run->operands,
                 .scratch = run->workspace + slot * tiling->scratch_bytes};
    for (int dim = DIMS - 1; dim >= 0; dim--) {
        task.first[dim] = item % tiling->tiles[dim] * tiling->tile[dim];
        task.count[dim] = min64(tiling->tile[dim], tiling->shape[dim] - task.first[dim]);
        item /= tiling->tiles[dim];
    }
    task.windows.count = task.count[SPATIAL + tiling->along];
    task.windows.taps = problem->axes[tiling->along].taps;
    const int64_t weight = task.first[CHANNEL] * problem->layouts[WEIGHT].strides[0];
    fal_load_doubles(&(Strip){run->operands->data[WEIGHT], problem->type, weight, 0, 1},
                     &task.windows.weight);
    if (problem->padding_filled && !skips_all_taps(&task))
        task.padding_value = rounded_padding_value(problem->type, run->operands);
    (tiling->along == WIDTH ? filter_along_rows : filter_across_rows)(&task);
}

void fal_cpu_box_run(const Prepared *plan, const BoxTiling *tiling, const Operands *operands,
                     char *workspace)
{
    fal_cpu_spread(plan, tiling->work, filter_tile, &(Run){tiling, operands, workspace});
}
