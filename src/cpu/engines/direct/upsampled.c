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

static bool is_blank(const int64_t at[AXES])
{
    return at[DEPTH] == BLANK || at[HEIGHT] == BLANK || at[WIDTH] == BLANK;
}

/* The same along all axes. Returns whether there is a term, as there is none for a zero. */
static bool find_input(const Problem *problem, const int64_t output[AXES], const int64_t tap[AXES],
                       int64_t input[AXES])
{
    for (int a = 0; a < AXES; a++)
        input[a] = input_position(problem, a, output[a], tap[a]);
    return problem->padding_filled || !is_blank(input);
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

/* Counts through the spatial positions of a tensor. Returns false once it is back at the first. */
static bool next_position(const int64_t shape[DIMS], int64_t at[AXES])
{
    for (int a = AXES - 1; a >= 0; a--) {
        if (++at[a] < shape[SPATIAL + a])
            return true;
        at[a] = 0;
    }
    return false;
}

/* ---- Products -------------------------------------------------------------------------------- */

static void load_line(const Task *task, Role role, const Line *line, double values[BLOCK])
{
    if (is_blank(line->index + SPATIAL)) {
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

static void add_term(Tile *tile, const Slice *slice, int pixel)
{
    const Problem *problem = tile->task->problem;
    double values[BLOCK];
    load_line(tile->task, source_role(problem), &slice->source, values);
    for (int c = 0; c < slice->source.count; c++)
        add_products(tile->acc[pixel], values[c], slice->weights[c], tile->counts[CHANNEL],
                     problem->skips_zero_taps);
}

/* Adds what the slice gives one pixel: one term in the forward pass, and in the input gradient one
 * for each window that reads the pixel with this tap. */
static void add_terms(Tile *tile, Slice *slice, int pixel)
{
    const Problem *problem = tile->task->problem;
    const int64_t *first = tile->first + SPATIAL;
    const int64_t own[AXES] = {first[DEPTH], first[HEIGHT], first[WIDTH] + pixel};
    int64_t *at = slice->source.index + SPATIAL;
    if (problem->pass == FAL_FORWARD) {
        if (find_input(problem, own, tile->tap, at))
            add_term(tile, slice, pixel);
        return;
    }
    at[0] = -1;
    for (int a = 0; a >= 0;) {
        at[a] = next_reader(problem, a, own[a], tile->tap[a], at[a] + 1);
        if (at[a] >= problem->axes[a].output)
            a--;
        else if (a < AXES - 1)
            at[++a] = -1;
        else
            add_term(tile, slice, pixel);
    }
}

static void sum_image(Tile *tile)
{
    const Problem *problem = tile->task->problem;
    const int64_t channels = source_channels(problem);
    int64_t weight[DIMS];
    fal_problem_shape(problem, WEIGHT, weight);
    Slice slice = {.source = {.index[BATCH] = tile->first[BATCH], .dim = CHANNEL, .step = 1}};
    for (int64_t channel = 0; channel < channels; channel += BLOCK) {
        slice.source.index[CHANNEL] = tile->group * channels + channel;
        slice.source.count = (int)min64(BLOCK, channels - channel);
        do {
            load_weights(tile, channel, &slice);
            for (int pixel = 0; pixel < tile->counts[SPATIAL + WIDTH]; pixel++)
                add_terms(tile, &slice, pixel);
        } while (next_position(weight, tile->tap));
    }
}

/* ---- Weight gradient ------------------------------------------------------------------------- */

static void add_window(Tile *tile, const Line *input, const Line *output)
{
    double inputs[BLOCK];
    double outputs[BLOCK];
    load_line(tile->task, INPUT, input, inputs);
    load_line(tile->task, OUTPUT, output, outputs);
    for (int c = 0; c < input->count; c++)
        add_products(tile->acc[c], inputs[c], outputs, output->count, false);
}

static void sum_weight(Tile *tile)
{
    const Problem *problem = tile->task->problem;
    Line input = {
        {0, tile->group * problem->in_channels + tile->first[1]}, CHANNEL, 1, tile->counts[1]};
    Line output = {
        {0, tile->group * problem->out_channels + tile->first[0]}, CHANNEL, 1, tile->counts[0]};
    int64_t shape[DIMS];
    fal_problem_shape(problem, OUTPUT, shape);
    for (int64_t sample = 0; sample < problem->batch; sample++) {
        input.index[BATCH] = output.index[BATCH] = sample;
        do {
            if (find_input(problem, output.index + SPATIAL, tile->first + SPATIAL,
                           input.index + SPATIAL))
                add_window(tile, &input, &output);
        } while (next_position(shape, output.index + SPATIAL));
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
