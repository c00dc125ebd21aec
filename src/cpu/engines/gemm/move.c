/* Both moves go run by run. A run is the values of the inner side's least significant digit. */
#include "cpu/engines/gemm/move.h"

#include "base/integers.h"
#include "cpu/stages/epilogue.h"

#include <string.h>

enum { PIECE = 256 }; /* results that go through the epilogue together, on the stack */

typedef struct {
    Coords start, step;
    int count;
} Run;

typedef void RunTask(void *user, const Run *run);

static void add_steps(Coords *coords, const Coords *step, i64 count)
{
    for (int coord = 0; coord < COORDS; coord++)
        coords->at[coord] += count * step->at[coord];
}

static void each_run(const Move *move, RunTask *task, void *user)
{
    const Side *inner = &move->inner;
    Run run = {.count = 1};
    if (inner->count > 0)
        run = (Run){.step = inner->steps[0], .count = (int)inner->sizes[0]};
    for (unsigned row = 0; row < move->outer.total; row++) {
        run.start = coords_of(&move->outer, row);
        unsigned digits[MAX_DIGITS] = {0};
        for (int i = 0; i == 0 || i < inner->count;) {
            task(user, &run);
            for (i = 1; i < inner->count && ++digits[i] == inner->sizes[i]; i++) {
                add_steps(&run.start, &inner->steps[i], 1 - (i64)digits[i]);
                digits[i] = 0;
            }
            if (i < inner->count)
                add_steps(&run.start, &inner->steps[i], 1);
        }
    }
}

/* ---- im2col ---------------------------------------------------------------------------------- */

typedef struct {
    const Move *move;
    const void *tensor;
    fal_type type;
    char *matrix;
    int64_t element; /* bytes, in the matrix */
} Gather;

static void copy_elements(const Gather *gather, const Run *run, int64_t first, int64_t count,
                          i64 shift)
{
    const i64 stride = run->step.at[AT_TENSOR];
    const Strip strip = {(void *)gather->tensor, gather->type,
                         run->start.at[AT_TENSOR] + first * stride + shift, stride, (int)count};
    fal_load_reals(&strip, gather->matrix + (run->start.at[AT_MATRIX] + first) * gather->element);
}

static void pad_elements(const Gather *gather, const Run *run, int64_t first, int64_t end)
{
    const Move *move = gather->move;
    if (move->padding_mode == PAD_ZEROS) {
        memset(gather->matrix + (run->start.at[AT_MATRIX] + first) * gather->element, 0,
               (size_t)((end - first) * gather->element));
        return;
    }
    for (int64_t i = first; i < end; i++) {
        i64 shift = 0;
        for (int a = 0; a < AXES; a++)
            shift += padding_shift(&move->axes[a], move->padding_mode,
                                   run->start.at[AT_AXIS + a] + i * run->step.at[AT_AXIS + a]);
        copy_elements(gather, run, i, 1, shift);
    }
}

static void gather_run(void *user, const Run *run)
{
    const Gather *gather = user;
    int64_t first = 0;
    int64_t end = run->count;
    for (int a = 0; a < AXES; a++) {
        const int64_t last = gather->move->axes[a].input - 1;
        const int64_t step = run->step.at[AT_AXIS + a];
        const int64_t position = run->start.at[AT_AXIS + a];
        const int64_t from = step < 0 ? last - position : position;
        const int64_t pace = max64(step, -step);
        if (pace == 0) {
            end = from < 0 || from > last ? 0 : end;
        } else {
            first = from < 0 ? max64(first, ceil_div(-from, pace)) : first;
            end = from + (end - 1) * pace > last ? floor_div(last - from, pace) + 1 : end;
        }
    }
    if (first >= end)
        first = end = 0;
    if (first > 0)
        pad_elements(gather, run, 0, first);
    if (first < end)
        copy_elements(gather, run, first, end - first, 0);
    if (end < run->count)
        pad_elements(gather, run, end, run->count);
}

fal_status fal_cpu_gemm_gather(const Runner *runner, const Move *move, const void *tensor,
                               void *matrix)
{
    Gather gather = {move, tensor, runner->plan->problem->type, matrix,
                     (int64_t)fal_type_size(runner->schedule->operand_type)};
    each_run(move, gather_run, &gather);
    return FAL_OK;
}

/* ---- col2im and the result ------------------------------------------------------------------- */

typedef struct {
    const Move *move;
    const void *matrix;
    bool col2im;
    Problem problem; /* in which a run is a line along the width */
    const Operands *operands;
} EpilogueTask;

/* Adds `count` terms of the matrix, `step` apart, to sums that are `spacing` apart. */
static void add_sums(const EpilogueTask *epilogue, i64 offset, i64 step, i64 count, double *sums,
                     i64 spacing)
{
    if (epilogue->problem.type == FAL_FLOAT64) {
        const double *terms = (const double *)epilogue->matrix + offset;
        for (i64 i = 0; i < count; i++)
            sums[i * spacing] += terms[i * step];
    } else {
        const float *terms = (const float *)epilogue->matrix + offset;
        for (i64 i = 0; i < count; i++)
            sums[i * spacing] += terms[i * step];
    }
}

/* For a run along the width, with zero padding: a tap reaches every stride-th of its positions. */
static void col2im_row(const EpilogueTask *epilogue, const Run *run, i64 offset, double *sums)
{
    const MoveAxis *axis = &epilogue->move->axes[WIDTH];
    i64 start = run->start.at[AT_AXIS + WIDTH] + axis->before;
    for (i64 distance = 0; distance < axis->reach; distance += axis->dilation) {
        const i64 first = max64(ceil_div(start, axis->stride), 0);
        const i64 end = min64(ceil_div(start + run->count, axis->stride), axis->output);
        if (first < end)
            add_sums(epilogue, offset + first * axis->output_step, axis->output_step, end - first,
                     sums + (first * axis->stride - start), axis->stride);
        start -= axis->dilation;
        offset += axis->tap_step;
    }
}

/* For a run that keeps its position, or with `along_width` one that col2im_row takes. */
static void col2im_run(const EpilogueTask *epilogue, const Run *run, bool along_width, double *sums)
{
    const MoveAxis *axes = epilogue->move->axes;
    const int mode = epilogue->move->padding_mode;
    const i64 *positions = &run->start.at[AT_AXIS];
    Windows windows[AXES] = {windows_of(&axes[0], mode, positions[0])};
    i64 offsets[AXES] = {0};
    for (int a = 0; a >= 0;) {
        if (!next_window(&axes[a], mode, &windows[a], &offsets[a])) {
            a--;
            continue;
        }
        const i64 row = run->start.at[AT_MATRIX] + offsets[DEPTH] + offsets[HEIGHT];
        if (a == WIDTH) {
            add_sums(epilogue, row + offsets[WIDTH], run->step.at[AT_MATRIX], run->count, sums, 1);
        } else if (a == HEIGHT && along_width) {
            col2im_row(epilogue, run, row, sums);
        } else {
            a++;
            windows[a] = windows_of(&axes[a], mode, positions[a]);
        }
    }
}

static void find_sums(const EpilogueTask *epilogue, const Run *run, double *sums)
{
    const Move *move = epilogue->move;
    const i64 *moves = &run->step.at[AT_AXIS];
    memset(sums, 0, (size_t)run->count * sizeof *sums);
    if (!epilogue->col2im) {
        for (i64 split = 0; split < move->splits; split++)
            add_sums(epilogue, run->start.at[AT_MATRIX] + split * move->split_step,
                     run->step.at[AT_MATRIX], run->count, sums, 1);
    } else if (!moves[DEPTH] && !moves[HEIGHT] &&
               (!moves[WIDTH] || move->padding_mode == PAD_ZEROS)) {
        col2im_run(epilogue, run, moves[WIDTH] != 0, sums);
    } else {
        Run one = {.start = run->start, .count = 1};
        for (int i = 0; i < run->count; i++) {
            col2im_run(epilogue, &one, false, &sums[i]);
            add_steps(&one.start, &run->step, 1);
        }
    }
}

static void epilogue_run(void *user, const Run *run)
{
    EpilogueTask *epilogue = user;
    const Role roles[] = {result_role(&epilogue->problem), ADDEND, BIAS, SCALE, ACTIVATION_WEIGHT};
    const int coords[] = {AT_TENSOR, AT_ADDEND, AT_CHANNEL, AT_CHANNEL, AT_CHANNEL};
    Run piece = *run;
    for (int done = 0; done < run->count; done += PIECE) {
        piece.count = (int)min64(PIECE, run->count - done);
        double sums[PIECE];
        find_sums(epilogue, &piece, sums);

        Operands operands = *epilogue->operands;
        for (int i = 0; i < COUNT_OF(roles); i++) {
            Layout *layout = &epilogue->problem.layouts[roles[i]];
            if (!layout->type)
                continue;
            const i64 unit = coords[i] == AT_CHANNEL ? layout->strides[CHANNEL] : 1;
            const i64 first = unit * piece.start.at[coords[i]];
            layout->strides[SPATIAL + WIDTH] = unit * piece.step.at[coords[i]];
            operands.data[roles[i]] =
                (char *)operands.data[roles[i]] + first * (i64)fal_type_size(layout->type);
        }
        const Line line = {.dim = SPATIAL + WIDTH, .step = 1, .count = piece.count};
        fal_write_result(&epilogue->problem, &operands, &line, sums);
        add_steps(&piece.start, &piece.step, piece.count);
    }
}

fal_status fal_cpu_gemm_epilogue(const Runner *runner, const Move *move, const void *matrix)
{
    EpilogueTask epilogue = {move, matrix, runner->schedule->col2im, *runner->plan->problem,
                             runner->operands};
    each_run(move, epilogue_run, &epilogue);
    return FAL_OK;
}
