/* The backward pass. With g for the gradient through the activation and w for the weight, the first
 * step sums g * w and g * w * (x - mean) over each set, and the second writes
 *
 *     input_grad = g * w / deviation + (x - mean) * slope + offset
 *
 * The first step also has the sums for the parameters' gradients. Items leave those as partials in
 * the workspace, or else a round of its own works them out, before anything is overwritten. */
#include "cpu/engines/norm/task.h"

#include <string.h>

/* Of each channel of a chunk. */
typedef struct {
    double of[SUMS][MAX_KEYS];
} Totals;

typedef struct {
    double grad[MAX_KEYS], product[MAX_KEYS];
} SetSums;

static Sums clear_totals(Totals *totals, int64_t count)
{
    Sums sums;
    for (int s = 0; s < SUMS; s++)
        sums.of[s] = memset(totals->of[s], 0, (size_t)count * sizeof(double));
    return sums;
}

static int64_t sets_in(const Tiling *tiling, Region region)
{
    return length_of(tiling->kind == SETS_PIXELS ? region.positions
                                                 : fal_norm_sets_of(tiling, region.channels));
}

static void find_statistics(Task *task, Region region)
{
    if (task->run.tiling->kind == SETS_PIXELS)
        fal_norm_measure(task, region);
    else
        fal_norm_load_statistics(task, region);
}

/* Completes the derivative with the output's gradient and, if it `writes` that, the addend's. */
static void derive_tile(Task *task, const Tile *tile, Plane x, Derivative derivative, bool writes)
{
    const Extent extent = fal_norm_by_channel(task->run.tiling, tile);
    const Affine affine = fal_norm_affine(task, tile, x);
    derivative.output_grad = fal_norm_load(task, tile, OUTPUT);
    if (writes)
        derivative.grad = fal_norm_plane(task, tile, ADDEND_GRAD);
    task->run.loops->derive(&extent, &affine, &derivative);
    if (writes)
        fal_norm_store(task, tile, ADDEND_GRAD);
}

/* The first step for a chunk of channels. Without `sets` it only sums for the parameters. */
static void derive_chunk(Task *task, Region chunk, Sums sums, SetSums *sets)
{
    const Tiling *tiling = task->run.tiling;
    const GradSource source = tiling->grad_source;
    const bool writes = sets && source != GRAD_REPEATED;
    const bool writes_scaled = writes && source != GRAD_REREAD;
    Derivative derivative = {.sums = sums};
    if (sets && tiling->kind == SETS_PIXELS)
        derivative.cross_sums = (Sums){{sets->grad, sets->product}};
    fal_norm_load_chunk(task, chunk.channels);
    Tile tile = fal_norm_tiles(&task->run, chunk, tiling->buffered);
    while (fal_norm_next_tile(tiling, &tile)) {
        if (writes_scaled)
            derivative.scaled = fal_norm_plane(task, &tile, INPUT_GRAD);
        derive_tile(task, &tile, fal_norm_load(task, &tile, INPUT), derivative, writes);
        if (writes_scaled)
            fal_norm_store(task, &tile, INPUT_GRAD);
    }
}

/* Where sets have channels, their sums and the weight's gradient follow from the channels' sums. */
static void derive_channels(Task *task, Region chunk, Sums grads, SetSums *sets)
{
    const Run *run = &task->run;
    const int64_t count = length_of(chunk.channels);
    Totals channels;
    derive_chunk(task, chunk, clear_totals(&channels, count), sets);
    const double *grad = channels.of[SUM_GRAD];
    const double *product = channels.of[SUM_PRODUCT];
    for (int64_t c = 0; c < count && grads.of[SUM_GRAD]; c++) {
        grads.of[SUM_GRAD][c] += grad[c];
        grads.of[SUM_PRODUCT][c] += product[c] * get_real(run, &task->inverse_deviation, c);
        grads.of[SUM_PARAMETER][c] += channels.of[SUM_PARAMETER][c];
    }
    if (!sets || run->tiling->grad_source == GRAD_FINAL)
        return;

    const Range of_chunk = fal_norm_sets_of(run->tiling, chunk.channels);
    for (int64_t set = of_chunk.first, c = 0; set < of_chunk.end; set++) {
        for (const int64_t end = set_end(task, set); c < end; c++) {
            const double scale = get_real(run, &task->scale, c);
            sets->grad[set - task->first_set] += scale * grad[c];
            sets->product[set - task->first_set] += scale * product[c];
        }
    }
}

static void derive(Task *task, Region chunk, Sums grads, SetSums *sets)
{
    if (folds_statistics(&task->run))
        derive_channels(task, chunk, grads, sets);
    else
        derive_chunk(task, chunk, grads, sets);
}

/* The partial gradients are (rows, SUMS, channels), behind the partial sums of the sets. */
static Sums partial_grads(const Run *run, int64_t row, int64_t channel)
{
    const Tiling *tiling = run->tiling;
    Sums sums = {0};
    for (int s = 0; s < SUMS && tiling->partial_grads; s++) {
        double *table = (double *)run->operands->workspace + tiling->split_bytes / sizeof(double);
        sums.of[s] = table + (row * SUMS + s) * tiling->channels + channel;
    }
    return sums;
}

/* An item clears its partial gradients when it comes to its first region. */
static void start_grads(Task *task, Region region)
{
    const Sums grads = partial_grads(&task->run, task->grad_row, region.channels.first);
    for (int s = 0; s < SUMS && grads.of[s] && !task->started; s++)
        memset(grads.of[s], 0, (size_t)length_of(region.channels) * sizeof(double));
    task->started = true;
}

static void first_step(Task *task, Region region, SetSums *sets)
{
    const Tiling *tiling = task->run.tiling;
    const size_t bytes = (size_t)sets_in(tiling, region) * sizeof(double);
    memset(sets->grad, 0, bytes);
    memset(sets->product, 0, bytes);
    find_statistics(task, region);
    start_grads(task, region);
    FOR_PIECES (chunk, region.channels, tiling->keys)
        derive(task, with_channels(region, chunk),
               partial_grads(&task->run, task->grad_row, chunk.first), sets);
}

typedef struct {
    Reals factor, slope, offset;
} Gradient;

/* A channel's scale has the factor 1 / deviation. With pixels as the sets, the centred x has it. */
static void find_gradient(const Task *task, Region region, const SetSums *sets, Gradient *gradient)
{
    const Run *run = &task->run;
    const Tiling *tiling = run->tiling;
    if (tiling->kind == SETS_PIXELS) {
        const bool centred = is_centred(run);
        for (int64_t p = 0; p < length_of(region.positions); p++) {
            const double each = run->problem->norm != FAL_NORM_L2 ? -1 / (double)tiling->channels
                                : is_short(run, task->sets.variance[p]) ? 0
                                                                        : -1;
            const double inverse = get_real(run, &task->inverse_deviation, p);
            set_real(run, &gradient->factor, p, inverse);
            set_real(run, &gradient->slope, p, each * inverse * inverse * sets->product[p]);
            set_real(run, &gradient->offset, p, centred ? each * inverse * sets->grad[p] : 0);
        }
        return;
    }
    const double each = -1 / ((double)tiling->positions * (double)tiling->set_channels);
    const bool unscaled = tiling->grad_source == GRAD_REREAD;
    const Range of_chunk = fal_norm_sets_of(tiling, task->chunk);
    for (int64_t set = of_chunk.first, c = 0; set < of_chunk.end; set++) {
        const int64_t index = set - task->first_set;
        const double slope =
            each * sets->product[index] / (task->sets.variance[index] + run->operands->epsilon);
        for (const int64_t end = set_end(task, set); c < end; c++) {
            set_real(run, &gradient->factor, c, unscaled ? get_real(run, &task->scale, c) : 1);
            set_real(run, &gradient->slope, c, slope);
            set_real(run, &gradient->offset, c, each * sets->grad[index]);
        }
    }
}

static Plane find_grad(Task *task, const Tile *tile, Plane x)
{
    const GradSource source = task->run.tiling->grad_source;
    if (source == GRAD_KEPT)
        return fal_norm_load(task, tile, INPUT_GRAD);
    if (source == GRAD_REREAD)
        return fal_norm_load(task, tile,
                             has_role(task->run.problem, ADDEND_GRAD) ? ADDEND_GRAD : OUTPUT);
    const Plane scaled = fal_norm_buffer(task, tile, Y_BUFFER);
    derive_tile(task, tile, x, (Derivative){.scaled = scaled}, true);
    return scaled;
}

static void second_step(Task *task, Region region, const SetSums *sets)
{
    const Tiling *tiling = task->run.tiling;
    const bool by_pixel = tiling->kind == SETS_PIXELS;
    Gradient gradient;
    FOR_PIECES (chunk, region.channels, tiling->keys) {
        fal_norm_load_chunk(task, chunk);
        if (!by_pixel || chunk.first == 0)
            find_gradient(task, region, sets, &gradient);
        Tile tile = fal_norm_tiles(&task->run, with_channels(region, chunk), tiling->buffered);
        while (fal_norm_next_tile(tiling, &tile)) {
            const Extent extent =
                by_pixel ? fal_norm_by_pixel(tiling, &tile) : fal_norm_by_channel(tiling, &tile);
            const Plane x = fal_norm_load(task, &tile, INPUT);
            const Affine affine = {
                .x = x,
                .addend = find_grad(task, &tile, x),
                .mean = &task->mean,
                .scale = &gradient.slope,
                .shift = &gradient.offset,
                .parameter = &gradient.factor,
            };
            task->run.pointwise->combine(&extent, &affine, fal_norm_plane(task, &tile, INPUT_GRAD));
            fal_norm_store(task, &tile, INPUT_GRAD);
        }
    }
}

static void do_whole(Task *task, Region region)
{
    SetSums sets;
    first_step(task, region, &sets);
    if (task->run.tiling->grad_source != GRAD_FINAL)
        second_step(task, region, &sets);
}

static void do_whole_pixels(Task *task, Region region)
{
    const Run *run = &task->run;
    start_grads(task, region);
    fal_norm_load_chunk(task, region.channels);
    Tile tile = fal_norm_tiles(run, region, run->tiling->buffered);
    while (fal_norm_next_tile(run->tiling, &tile)) {
        const Extent extent = fal_norm_by_channel(run->tiling, &tile);
        const WholePixels pixels = {
            .x = fal_norm_load(task, &tile, INPUT),
            .output_grad = fal_norm_load(task, &tile, OUTPUT),
            .input_grad = fal_norm_plane(task, &tile, INPUT_GRAD),
            .weight = &task->scale,
            .epsilon = run->operands->epsilon,
            .centred = is_centred(run),
            .sums = partial_grads(run, task->grad_row, 0),
        };
        run->pixels->backward(&extent, &pixels);
        fal_norm_store(task, &tile, INPUT_GRAD);
    }
}

/* ---- Split configs --------------------------------------------------------------------------- */

static void sum_part(Task *task, Region region)
{
    const size_t bytes = (size_t)sets_in(task->run.tiling, region) * sizeof(double);
    SetSums sets;
    first_step(task, region, &sets);
    memcpy(fal_norm_partials(&task->run, region, 0), sets.grad, bytes);
    memcpy(fal_norm_partials(&task->run, region, 1), sets.product, bytes);
}

/* The sums of the whole sets replace those of the first part. */
static void add_parts(Task *task, Region region)
{
    const int64_t count = sets_in(task->run.tiling, region);
    for (int which = 0; which < 2; which++) {
        double *total = fal_norm_partials(&task->run, region, which);
        for (Region next = region; ++next.part < task->run.tiling->parts;) {
            const double *partial = fal_norm_partials(&task->run, next, which);
            for (int64_t set = 0; set < count; set++)
                total[set] += partial[set];
        }
    }
}

static void finish_part(Task *task, Region region)
{
    const size_t bytes = (size_t)sets_in(task->run.tiling, region) * sizeof(double);
    SetSums sets;
    region.part = 0;
    memcpy(sets.grad, fal_norm_partials(&task->run, region, 0), bytes);
    memcpy(sets.product, fal_norm_partials(&task->run, region, 1), bytes);
    fal_norm_load_statistics(task, region);
    second_step(task, region, &sets);
}

/* ---- The parameters' gradients --------------------------------------------------------------- */

static void add_partial_grads(const Run *run, Range chunk, Sums totals)
{
    for (int64_t row = 0; row < run->tiling->sample_ranges * run->tiling->parts; row++) {
        const Sums partial = partial_grads(run, row, chunk.first);
        for (int s = 0; s < SUMS; s++)
            for (int64_t c = 0; c < length_of(chunk); c++)
                totals.of[s][c] += partial.of[s][c];
    }
}

static void sum_grads(Task *task, Region chunk)
{
    find_statistics(task, chunk);
    derive(task, chunk, task->grads, NULL);
}

static void sum_grads_anew(const Run *run, Range chunk, Sums totals)
{
    Task task;
    start_task(&task, run);
    task.grads = totals;
    const Region region = {.channels = chunk, .positions = {0, run->tiling->positions}};
    fal_norm_visit(&task, (Range){0, run->tiling->samples}, region, sum_grads);
}

static void store_grad(const Run *run, Role role, Range channels, const double *values)
{
    if (has_role(run->problem, role)) {
        const Strip strip = channel_strip(run, role, channels);
        fal_store_doubles(&strip, values);
    }
}

/* An item has one chunk, or all of them if they share an activation's weight. */
static void write_grads(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Run *run = argument;
    const Tiling *tiling = run->tiling;
    const bool shared = run->problem->shared_activation_weight;
    const Range all = {0, tiling->channels};
    const Range channels =
        tiling->grad_work.items > 1 ? piece(all, item * tiling->keys, tiling->keys) : all;
    double shared_grad = 0;
    FOR_PIECES (chunk, channels, tiling->keys) {
        Totals totals;
        const Sums sums = clear_totals(&totals, length_of(chunk));
        (tiling->partial_grads ? add_partial_grads : sum_grads_anew)(run, chunk, sums);
        store_grad(run, BIAS_GRAD, chunk, sums.of[SUM_GRAD]);
        store_grad(run, SCALE_GRAD, chunk, sums.of[SUM_PRODUCT]);
        if (!shared)
            store_grad(run, ACTIVATION_WEIGHT_GRAD, chunk, sums.of[SUM_PARAMETER]);
        for (int64_t c = 0; c < length_of(chunk) && shared; c++)
            shared_grad += sums.of[SUM_PARAMETER][c];
    }
    if (shared)
        store_grad(run, ACTIVATION_WEIGHT_GRAD, (Range){0, 1}, &shared_grad);
}

void fal_cpu_norm_backward(const Prepared *plan, const Run *run)
{
    const Problem *problem = run->problem;
    const Tiling *tiling = run->tiling;
    if (has_parameter_grads(problem) && !tiling->partial_grads)
        fal_cpu_spread(plan, tiling->grad_work, write_grads, run);
    if (tiling->split) {
        fal_norm_spread(plan, run, sum_part);
        fal_norm_spread_merge(plan, run, add_parts);
        fal_norm_spread(plan, run, finish_part);
    } else if (tiling->partial_grads || has_role(problem, INPUT_GRAD) ||
               has_role(problem, ADDEND_GRAD)) {
        fal_norm_spread(plan, run, tiling->whole_pixels ? do_whole_pixels : do_whole);
    }
    if (tiling->partial_grads)
        fal_cpu_spread(plan, tiling->grad_work, write_grads, run);
}
