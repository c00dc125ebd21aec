/* The upsample engine on the CPU: its resampling, in doubles. A tile is a few parallel lines of the
 * output. Their inputs are loaded once, and resampled along the lines, into rows on the stack. Each
 * line is then a sum of rows. */
#include "shared/upsample/engine.h"

#include "base/error.h"
#include "cpu/runtime/spread.h"
#include "cpu/stages/epilogue.h"

#include <stdlib.h>
#include <string.h>

enum { LINE = 128, SHORTEST_LINE = 8, TILE_INPUTS = MAX_SUMMED_TAPS };

static const double ELEMENT_SECONDS = 1e-9; /* to load or store one, as on a Zen 3 */

typedef struct {
    int along;                       /* the dimension of the lines */
    int inputs[DIMS], outputs[DIMS]; /* a tile's extents; along the lines, it has 1 input row */
    int rows;
    Work work;
} Tiling;

typedef struct {
    Upsample upsample;
    Tiling tiling;
} State;

/* ---- Planning -------------------------------------------------------------------------------- */

/* Lines run along the dimension that is densest in either tensor, unless it is short. */
static int line_dim(const Resampling *resampling)
{
    const Layout *layouts = resampling->problem.layouts;
    int best = 0;
    int64_t best_length = 0;
    int64_t best_stride = 0;
    for (int dim = 0; dim < DIMS; dim++) {
        const int64_t length = min64(resampled_axis(resampling, dim).output, SHORTEST_LINE);
        const int64_t stride =
            min64(llabs(layouts[INPUT].strides[dim]), llabs(layouts[OUTPUT].strides[dim]));
        if (length > best_length || (length == best_length && stride < best_stride)) {
            best = dim;
            best_length = length;
            best_stride = stride;
        }
    }
    return best;
}

/* A tile has all lines that share an input. */
static Tiling tiling_of(const Resampling *resampling)
{
    Tiling tiling = {.along = line_dim(resampling), .rows = 1, .work.items = resampling->groups};
    for (int dim = 0; dim < DIMS; dim++) {
        const Axis axis = resampled_axis(resampling, dim);
        const bool whole = axis.taps > axis.stride;
        tiling.inputs[dim] = (int)(dim == tiling.along ? 1 : whole ? axis.input : axis.stride);
        tiling.outputs[dim] = whole ? (int)axis.output : repeats_along(resampling, dim);
        tiling.rows *= tiling.inputs[dim];
    }
    tiling.outputs[tiling.along] = (int)min64(LINE, TILE_INPUTS / tiling.rows);
    for (int dim = 0; dim < DIMS; dim++)
        tiling.work.items *= ceil_div(resampled_axis(resampling, dim).output, tiling.outputs[dim]);
    const Problem *problem = &resampling->problem;
    tiling.work.seconds = ELEMENT_SECONDS * (double)resampling->groups *
                          fal_problem_bytes(problem) / (double)fal_type_size(problem->type);
    return tiling;
}

static double seconds_of(const Resampling *resampling, const Device *device)
{
    (void)device;
    return fal_cpu_spread_seconds(resampling->problem.threads, tiling_of(resampling).work);
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    fal_upsample_propose(problem, device, seconds_of, shortlist);
}

/* ---- One tile -------------------------------------------------------------------------------- */

typedef struct {
    const Resampling *resampling;
    const Tiling *tiling;
    const Operands *operands;
} Task;

/* Resamples one line of the input, which starts at `offset`, along the output's line. */
static void load_row(const Task *task, const Line *line, int64_t offset, double *row)
{
    const Layout *layout = &task->resampling->problem.layouts[INPUT];
    const Axis axis = resampled_axis(task->resampling, line->dim);
    const int shift = repeats_along(task->resampling, line->dim) - 1;
    const int64_t start = line->index[line->dim] * axis.stride - axis.before;
    const int64_t last = start + (line->count - 1) * axis.stride + axis.taps - 1;
    const int64_t first = max64(start, 0) >> shift;
    const int64_t stride = layout->strides[line->dim];
    const Strip strip = {task->operands->data[INPUT], layout->type, offset + first * stride, stride,
                         (int)(min64((last >> shift) + 1, axis.input) - first)};
    if (axis.input == axis.output) {
        fal_load_doubles(&strip, row);
        return;
    }
    double values[2 * LINE + 2]; /* between two zeros, for the windows that hang over an end */
    values[0] = values[strip.count + 1] = 0;
    fal_load_doubles(&strip, values + 1);
    const double *window = values + (start >= 0);
    if (shift)
        for (int i = 0; i < line->count; i++)
            row[i] = window[i / 2];
    else
        for (int i = 0; i < line->count; i++)
            row[i] = window[i * axis.stride] + window[i * axis.stride + 1];
}

/* Counts through a box, the last dimension fastest. Returns false once it is back at the start. */
static bool next_place(int place[DIMS], const int extents[DIMS])
{
    for (int dim = DIMS - 1; dim >= 0; dim--) {
        if (++place[dim] < extents[dim])
            return true;
        place[dim] = 0;
    }
    return false;
}

static void load_rows(const Task *task, const Line *line, int64_t group, double *rows)
{
    const Resampling *resampling = task->resampling;
    const int64_t *strides = resampling->problem.layouts[INPUT].strides;
    int64_t first = group * resampling->group_stride;
    for (int dim = 0; dim < DIMS; dim++)
        if (dim != line->dim)
            first += line->index[dim] * resampled_axis(resampling, dim).stride /
                     repeats_along(resampling, dim) * strides[dim];
    int place[DIMS] = {0};
    do {
        int64_t offset = first;
        for (int dim = 0; dim < DIMS; dim++)
            offset += place[dim] * strides[dim];
        load_row(task, line, offset, rows);
        rows += line->count;
    } while (next_place(place, task->tiling->inputs));
}

/* Adds up the window of the tile's line at this place. */
static void add_rows(const Task *task, const double *rows, const int place[DIMS], int count,
                     double *restrict sums)
{
    const int *inputs = task->tiling->inputs;
    int first[DIMS];
    int extents[DIMS];
    for (int dim = 0; dim < DIMS; dim++) {
        const Axis axis = resampled_axis(task->resampling, dim);
        const int64_t start = inputs[dim] == 1 ? 0 : place[dim] - axis.before;
        first[dim] = (int)max64(start, 0);
        extents[dim] = (int)min64(start + axis.taps, inputs[dim]) - first[dim];
    }
    memset(sums, 0, (size_t)count * sizeof *sums);
    int tap[DIMS] = {0};
    do {
        int row = 0;
        for (int dim = 0; dim < DIMS; dim++)
            row = row * inputs[dim] + first[dim] + tap[dim];
        for (int i = 0; i < count; i++)
            sums[i] += rows[row * count + i];
    } while (next_place(tap, extents));
}

static void resample_tile(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Task *task = argument;
    const Resampling *resampling = task->resampling;
    int lines[DIMS];
    Line first = {.dim = task->tiling->along, .step = 1};
    for (int dim = DIMS - 1; dim >= 0; dim--) {
        const int64_t size = resampled_axis(resampling, dim).output;
        const int extent = task->tiling->outputs[dim];
        first.index[dim] = item % ceil_div(size, extent) * extent;
        item /= ceil_div(size, extent);
        lines[dim] = (int)min64(extent, size - first.index[dim]);
    }
    first.count = lines[first.dim];
    lines[first.dim] = 1;

    double rows[TILE_INPUTS];
    load_rows(task, &first, item, rows);
    first.index[0] += item * resampling->problem.batch;
    int place[DIMS] = {0};
    do {
        double sums[LINE];
        add_rows(task, rows, place, first.count, sums);
        Line line = first;
        for (int dim = 0; dim < DIMS; dim++)
            line.index[dim] += place[dim];
        fal_write_result(&resampling->problem, task->operands, &line, sums);
    } while (next_place(place, lines));
}

/* ---- The plan -------------------------------------------------------------------------------- */

static fal_status resample(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const Task task = {&state->upsample.rewrite.resampling, &state->tiling, operands};
    fal_cpu_spread(plan, state->tiling.work, resample_tile, &task);
    return FAL_OK;
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    TRY(fal_upsample_prepare(plan, resample));
    state->tiling = tiling_of(&state->upsample.rewrite.resampling);
    fal_cpu_reserve(plan, state->tiling.work);
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = UPSAMPLE_FEATURES},
    .state_size = sizeof(State),
    .check_limits = fal_upsample_check_limits,
    .propose = propose,
    .config_names = fal_upsample_config_names,
    .prepare = prepare,
    .release = fal_upsample_release,
    .pack = fal_upsample_pack,
    .run = fal_upsample_run,
};

const Engine fal_cpu_upsample = {
    .name = "upsample",
    .passes = {&implementation, &implementation, &implementation},
};
