/* Plain loops in doubles, on blocks that lie on the stack. A work tile of an image is BLOCK
 * channels of BLOCK pixels of a row, and one of the weight is BLOCK by BLOCK channels of a tap. */
#include "cpu/engines/direct/upsampled.h"

#include "cpu/runtime/spread.h"
#include "cpu/stages/epilogue.h"
#include "cpu/stages/padding.h"

enum { BLOCK = 32 };

static const int64_t BLANK = -1; /* the position of the padding value */

static const double PRODUCT_SECONDS = 1e-9;
static const double TERM_SECONDS = 50e-9; /* to find and load a block of channels */

typedef struct {
    const Problem *problem;
    const Operands *operands;
    double padding_value;
} Task;

/* The part of the result that one thread sums. */
typedef struct {
    const Task *task;
    int64_t group;
    int64_t first[DIMS]; /* index in the result, with channels counted within the group */
    int counts[DIMS];
    int64_t tap[AXES];
    double acc[BLOCK][BLOCK]; /* [pixel, or input channel][channel] */
} Tile;

/* ---- Geometry -------------------------------------------------------------------------------- */

/* The stored position that a tap of an output position reads, or BLANK. */
static int64_t input_position(const Problem *problem, int a, int64_t output, int64_t tap)
{
    const Axis *axis = &problem->axes[a];
    const PaddingRun run = padding_run(output * axis->stride + tap * axis->dilation - axis->before,
                                       upsampled_size(problem, a), problem->padding_mode);
    return run.blank ? BLANK : run.original / problem->upsample[a];
}

/* The first output position from `output` on whose tap reads this input position, or one past the
 * output. Only the padding has to be searched. */
static int64_t next_reader(const Problem *problem, int a, int64_t input, int64_t tap,
                           int64_t output)
{
    const Axis *axis = &problem->axes[a];
    const int64_t shift = tap * axis->dilation - axis->before;
    const int64_t size = upsampled_size(problem, a);
    const int64_t own = input * problem->upsample[a];
    const bool copies = problem->padding_mode != FAL_PAD_ZEROS;
    while (output < axis->output && input_position(problem, a, output, tap) != input) {
        const int64_t at = output * axis->stride + shift;
        if (copies && (at < 0 || at >= size))
            output++;
        else if (copies || at < own)
            output = ceil_div((at < own ? own : size) - shift, axis->stride);
        else
            return axis->output;
    }
    return output;
}

static void unravel_tap(const Problem *problem, int64_t flat, int64_t tap[AXES])
{
    for (int a = AXES - 1; a >= 0; a--) {
        tap[a] = flat % problem->axes[a].taps;
        flat /= problem->axes[a].taps;
    }
}

/* ---- Products -------------------------------------------------------------------------------- */

static void load_line(const Task *task, Role role, const Line *line, double values[BLOCK])
{
    const int64_t *at = line->index + SPATIAL;
    if (at[DEPTH] == BLANK || at[HEIGHT] == BLANK || at[WIDTH] == BLANK) {
        for (int i = 0; i < line->count; i++)
            values[i] = task->padding_value;
        return;
    }
    const Strip strip = line_strip(task->problem, task->operands, role, line);
    fal_load_doubles(&strip, values);
}

static void add_products(double *restrict acc, double value, const double *restrict factors,
                         int count, bool skips_zeros)
{
    for (int i = 0; i < count; i++)
        acc[i] += skips_zeros && factors[i] == 0 ? 0 : value * factors[i];
}

/* ---- Forward pass and input gradient --------------------------------------------------------- */

/* One tap of a block of source channels. */
typedef struct {
    Line source; /* the channels, at the position that is being read */
    double weights[BLOCK][BLOCK];
} Slice;

static void load_weights(const Tile *tile, int64_t channel, Slice *slice)
{
    const Problem *problem = tile->task->problem;
    Line line = {.dim = problem->pass == FAL_INPUT_GRAD, .step = 1, .count = tile->counts[CHANNEL]};
    for (int a = 0; a < AXES; a++)
        line.index[SPATIAL + a] = tile->tap[a];
    for (int c = 0; c < slice->source.count; c++) {
        line.index[line.dim] = tile->first[CHANNEL];
        line.index[!line.dim] = channel + c;
        line.index[0] += tile->group * problem->out_channels;
        load_line(tile->task, WEIGHT, &line, slice->weights[c]);
    }
}

/* Adds a pixel's terms, going through the source's positions along the axes from `a` on. */
static void add_terms(Tile *tile, Slice *slice, int pixel, int a)
{
    const Problem *problem = tile->task->problem;
    if (a == AXES) {
        double values[BLOCK];
        load_line(tile->task, source_role(problem), &slice->source, values);
        for (int c = 0; c < slice->source.count; c++)
            add_products(tile->acc[pixel], values[c], slice->weights[c], tile->counts[CHANNEL],
                         problem->skips_zero_taps);
        return;
    }
    const int64_t position = tile->first[SPATIAL + a] + (a == WIDTH ? pixel : 0);
    int64_t *at = &slice->source.index[SPATIAL + a];
    if (problem->pass == FAL_FORWARD) {
        *at = input_position(problem, a, position, tile->tap[a]);
        if (*at != BLANK || problem->padding_filled)
            add_terms(tile, slice, pixel, a + 1);
        return;
    }
    for (*at = 0;
         (*at = next_reader(problem, a, position, tile->tap[a], *at)) < problem->axes[a].output;
         ++*at)
        add_terms(tile, slice, pixel, a + 1);
}

static void sum_image(Tile *tile)
{
    const Problem *problem = tile->task->problem;
    const int64_t channels = source_channels(problem);
    Slice slice = {.source = {.index[BATCH] = tile->first[BATCH], .dim = CHANNEL, .step = 1}};
    for (int64_t channel = 0; channel < channels; channel += BLOCK) {
        slice.source.index[CHANNEL] = tile->group * channels + channel;
        slice.source.count = (int)min64(BLOCK, channels - channel);
        for (int64_t tap = 0; tap < fal_problem_taps(problem); tap++) {
            unravel_tap(problem, tap, tile->tap);
            load_weights(tile, channel, &slice);
            for (int pixel = 0; pixel < tile->counts[SPATIAL + WIDTH]; pixel++)
                add_terms(tile, &slice, pixel, 0);
        }
    }
}

/* ---- Weight gradient ------------------------------------------------------------------------- */

/* Adds the terms of the output positions along the axes from `a` on. */
static void add_windows(Tile *tile, Line *input, Line *output, int a)
{
    const Problem *problem = tile->task->problem;
    if (a == AXES) {
        double inputs[BLOCK];
        double outputs[BLOCK];
        load_line(tile->task, INPUT, input, inputs);
        load_line(tile->task, OUTPUT, output, outputs);
        for (int c = 0; c < input->count; c++)
            add_products(tile->acc[c], inputs[c], outputs, output->count, false);
        return;
    }
    for (int64_t at = 0; at < problem->axes[a].output; at++) {
        output->index[SPATIAL + a] = at;
        input->index[SPATIAL + a] = input_position(problem, a, at, tile->first[SPATIAL + a]);
        if (input->index[SPATIAL + a] != BLANK || problem->padding_filled)
            add_windows(tile, input, output, a + 1);
    }
}

static void sum_weight(Tile *tile)
{
    const Problem *problem = tile->task->problem;
    Line input = {
        {0, tile->group * problem->in_channels + tile->first[1]}, CHANNEL, 1, tile->counts[1]};
    Line output = {
        {0, tile->group * problem->out_channels + tile->first[0]}, CHANNEL, 1, tile->counts[0]};
    for (int64_t sample = 0; sample < problem->batch; sample++) {
        input.index[BATCH] = output.index[BATCH] = sample;
        add_windows(tile, &input, &output, 0);
    }
}

/* ---- Work tiles ------------------------------------------------------------------------------ */

/* The result of one group, and the two dimensions of it that are blocked: those of the rows and
 * the columns of a tile's accumulators. */
typedef struct {
    int64_t shape[DIMS];
    int rows, columns;
} Blocking;

static Blocking blocking_of(const Problem *problem)
{
    const bool weight = problem->pass == FAL_WEIGHT_GRAD;
    Blocking blocking = {.rows = weight ? 1 : SPATIAL + WIDTH, .columns = weight ? 0 : CHANNEL};
    fal_problem_shape(problem, result_role(problem), blocking.shape);
    blocking.shape[blocking.columns] /= problem->groups;
    return blocking;
}

static int block_size(const Blocking *blocking, int dim)
{
    return dim == blocking->rows || dim == blocking->columns ? BLOCK : 1;
}

static void run_tile(const void *argument, int64_t item, int slot)
{
    (void)slot;
    Tile tile = {.task = argument};
    const Problem *problem = tile.task->problem;
    const Blocking blocking = blocking_of(problem);
    Line line = {.dim = blocking.columns, .step = 1};
    for (int dim = DIMS - 1; dim >= 0; dim--) {
        const int block = block_size(&blocking, dim);
        const int64_t blocks = ceil_div(blocking.shape[dim], block);
        line.index[dim] = tile.first[dim] = item % blocks * block;
        tile.counts[dim] = (int)min64(block, blocking.shape[dim] - tile.first[dim]);
        item /= blocks;
    }
    tile.group = item;
    (problem->pass == FAL_WEIGHT_GRAD ? sum_weight : sum_image)(&tile);

    line.index[line.dim] += tile.group * blocking.shape[line.dim];
    line.count = tile.counts[line.dim];
    for (int row = 0; row < tile.counts[blocking.rows]; row++, line.index[blocking.rows]++)
        fal_write_result(problem, tile.task->operands, &line, tile.acc[row]);
}

static Work work_of(const Problem *problem)
{
    const Blocking blocking = blocking_of(problem);
    const double products = fal_problem_flops(problem) / 2;
    const int64_t term = min64(problem->in_channels, BLOCK) * min64(problem->out_channels, BLOCK);
    Work work = {problem->groups,
                 products * (PRODUCT_SECONDS + TERM_SECONDS / (double)max64(term, 1))};
    for (int dim = 0; dim < DIMS; dim++)
        work.items *= ceil_div(blocking.shape[dim], block_size(&blocking, dim));
    return work;
}

double fal_upsampled_seconds(const Problem *problem)
{
    return fal_cpu_spread_seconds(problem->threads, work_of(problem));
}

void fal_upsampled_prepare(const Prepared *plan)
{
    fal_cpu_reserve(plan, work_of(plan->problem));
}

fal_status fal_upsampled_run(const Prepared *plan, const Operands *operands)
{
    const Task task = {plan->problem, operands,
                       rounded_padding_value(plan->problem->type, operands)};
    fal_cpu_spread(plan, work_of(plan->problem), run_tile, &task);
    return FAL_OK;
}
