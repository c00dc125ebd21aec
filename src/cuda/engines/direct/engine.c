/* The GPU's engine for every problem. Its kernels take all geometry at run time, so that a few
 * of them serve any layer. It needs no workspace, but uses some for split-K if it may. */
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/direct/bias_grad.h"
#include "cuda/engines/direct/params.h"

#include <math.h>

enum {
    WARPS_TO_FILL_ONE = 32,  /* multiprocessor */
    MIN_TERMS_PER_LANE = 16, /* below which a further split costs more than it saves */
};

/* The kernels spend their time on addresses and loads. A multiprocessor's cycles for a warp: */
FITTED(CYCLES_PER_TILE, 380);     /* to find it and to store it */
FITTED(CYCLES_PER_TILE_TERM, 14); /* for one tap of one source channel */
FITTED(CYCLES_PER_POSITION, 100); /* for one output pixel of the weight gradient */
/* What one term takes a warp that has the multiprocessor to itself. */
FITTED(LATENCY_CYCLES, 500);

enum { FIELD_SPLIT_K };

typedef struct {
    Launches launches;
    union {
        DirectForwardParams forward;
        DirectWeightGradParams weight_grad;
        BiasSchedule bias;
    };
} State;

static bool writes_weight(const Problem *problem)
{
    return result_role(problem) == WEIGHT;
}

static void copy_axes(const Problem *problem, DirectAxis axes[AXES])
{
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        axes[i] = (DirectAxis){upsampled_size(problem, i),
                               axis->output,
                               axis->taps,
                               axis->stride,
                               axis->dilation,
                               axis->before,
                               axis->dilation / axis->stride,
                               axis->dilation % axis->stride,
                               problem->upsample[i] > 1};
    }
}

static int64_t pixels_of(const Problem *problem, Role role)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    return shape[SPATIAL + DEPTH] * shape[SPATIAL + HEIGHT] * shape[SPATIAL + WIDTH];
}

static DirectForwardParams forward_params(const Problem *problem)
{
    const Role role = result_role(problem);
    DirectForwardParams params = {
        .weight_group_stride = problem->out_channels * problem->layouts[WEIGHT].strides[0],
        .groups = problem->groups,
        .source_channels = source_channels(problem),
        .result_channels = result_channels(problem),
        .pixels = pixels_of(problem, role),
        .padding_mode = (int)problem->padding_mode,
        .channels_inner = problem->layouts[role].strides[CHANNEL] == 1,
    };
    params.tiles = ceil_div(params.result_channels, DIRECT_TILE);
    params.items = problem->batch * problem->groups * params.tiles * params.pixels;
    copy_axes(problem, params.axes);
    return params;
}

/* With as many splits as are useful and fit in `workspace` bytes. */
static DirectWeightGradParams weight_grad_params(const Problem *problem, const Chip *chip,
                                                 size_t workspace)
{
    DirectWeightGradParams params = {
        .batch = problem->batch,
        .in_channels = problem->in_channels,
        .out_channels = problem->out_channels,
        .in_tiles = ceil_div(problem->in_channels, DIRECT_TILE),
        .out_tiles = ceil_div(problem->out_channels, DIRECT_TILE),
        .taps = fal_problem_taps(problem),
        .padding_mode = (int)problem->padding_mode,
    };
    params.weights = fal_weight_elements(problem);
    params.work_tiles = problem->groups * params.out_tiles * params.in_tiles * params.taps;
    copy_axes(problem, params.axes);

    const int64_t positions = problem->batch * pixels_of(problem, OUTPUT);
    const int64_t wanted =
        ceil_div((int64_t)chip->multiprocessors * WARPS_TO_FILL_ONE, params.work_tiles);
    const int64_t useful = positions / WARP / MIN_TERMS_PER_LANE;
    const int64_t fitting = (int64_t)(workspace / sum_size(problem)) / params.weights;
    params.splits = max64(1, min64(min64(wanted, useful), fitting));

    params.step[0] = params.splits * WARP;
    for (int i = AXES - 1; i >= 0; i--) {
        params.step[1 + i] = params.step[0] % problem->axes[i].output;
        params.step[0] /= problem->axes[i].output;
    }
    return params;
}

/* The time of `warps` warps that each take `steps` steps of `cycles` cycles. */
static double estimate(const Chip *chip, double warps, double steps, double cycles)
{
    const double busy = warps / chip->multiprocessors * cycles;
    return chip->launch_seconds + steps * fmax(busy, LATENCY_CYCLES) / chip->clock;
}

static Candidate first_stage(const Problem *problem, const Chip *chip, size_t workspace)
{
    if (problem->pass == FAL_BIAS_GRAD) {
        const BiasSchedule schedule = fal_bias_schedule(problem, chip, workspace);
        return (Candidate){.seconds = chip->launch_seconds + schedule.seconds,
                           .workspace = schedule.workspace};
    }
    const DirectWeightGradParams params = weight_grad_params(problem, chip, workspace);
    const double positions = (double)(problem->batch * pixels_of(problem, OUTPUT));
    const int64_t sums = params.splits > 1 ? params.splits * params.weights : 0;
    return (Candidate){
        .seconds = estimate(chip, (double)(params.work_tiles * params.splits),
                            1 + positions / (double)(params.splits * WARP), CYCLES_PER_POSITION),
        .workspace = (size_t)sums * sum_size(problem),
    };
}

static void propose_split_k(const Problem *problem, const Chip *chip, Shortlist *shortlist)
{
    const Candidate whole = first_stage(problem, chip, 0);
    Candidate split = first_stage(problem, chip, fal_shortlist_limit(shortlist));
    split.config.values[FIELD_SPLIT_K] = 1;
    split.seconds += chip->launch_seconds;
    fal_shortlist_add(shortlist, &whole);
    if (split.workspace > 0)
        fal_shortlist_add(shortlist, &split);
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Chip *chip = chip_of(device);
    if (writes_weight(problem)) {
        propose_split_k(problem, chip, shortlist);
        return;
    }
    const DirectForwardParams params = forward_params(problem);
    const double results =
        (double)(problem->batch * problem->groups * params.result_channels) * (double)params.pixels;
    const double terms = 1 + fal_problem_flops(problem) / 2 / results;
    const double warps = (double)ceil_div(params.items, WARP);
    const double cycles = CYCLES_PER_TILE_TERM + CYCLES_PER_TILE / terms;
    fal_shortlist_add(shortlist, &(Candidate){.seconds = estimate(chip, warps, terms, cycles)});
}

static const char *const *config_names(const Problem *problem)
{
    static const char *const names[] = {[FIELD_SPLIT_K] = "split_k", NULL};
    return writes_weight(problem) ? names : names + 1;
}

static fal_status prepare(const Prepared *plan)
{
    const Problem *problem = plan->problem;
    const size_t workspace = plan->candidate->workspace;
    State *state = plan->state;
    Source source = {.name = writes_weight(problem) ? "direct_weight_grad" : "direct_forward"};
    fal_source_define(&source, "TYPE", problem->type);
    fal_source_define(&source, "UPSAMPLES", has_upsampling(problem));
    fal_source_define(&source, "WIDE_PADDING", fal_has_wide_padding(problem));
    fal_source_define(&source, "PADDING_FILLED", problem->padding_filled);
    fal_source_define(&source, "SKIPS_ZERO_TAPS", problem->skips_zero_taps);
    int64_t splits = 1;
    if (problem->pass == FAL_BIAS_GRAD) {
        state->bias = fal_bias_schedule(problem, chip_of(plan->device), workspace);
        const BiasParams *params = &state->bias.params;
        splits = params->splits * state->bias.pixels_per_row;
        state->launches.grid = (Grid){params->column_blocks * params->splits, BIAS_THREADS};
        fal_bias_source(problem, &state->bias, &source);
    } else if (problem->pass == FAL_WEIGHT_GRAD) {
        state->weight_grad = weight_grad_params(problem, chip_of(plan->device), workspace);
        splits = state->weight_grad.splits;
        const int64_t warps = state->weight_grad.work_tiles * splits;
        state->launches.grid = (Grid){ceil_div(warps, DIRECT_THREADS / WARP), DIRECT_THREADS};
    } else {
        state->forward = forward_params(problem);
        state->launches.grid =
            (Grid){ceil_div(state->forward.items, DIRECT_THREADS), DIRECT_THREADS};
        fal_source_define(&source, "BACKWARD", problem->pass == FAL_INPUT_GRAD);
    }
    if (splits > 1)
        state->launches.partials = fal_dense_partials(problem, splits, TAPS_INNER);
    return fal_acquire_with_sum(plan, &source);
}

static fal_status run_forward(const Prepared *plan, const Operands *operands)
{
    const Problem *problem = plan->problem;
    const State *state = plan->state;
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    DirectForwardParams params = state->forward;
    params.epilogue = fal_epilogue_params(problem, operands);
    params.padding_value = operands->padding_value;
    params.source = fal_view(problem, operands, source_role(problem));
    params.weight = fal_view(problem, operands, WEIGHT);
    params.weight.strides[0] = problem->layouts[WEIGHT].strides[backward ? 1 : 0];
    params.weight.strides[1] = problem->layouts[WEIGHT].strides[backward ? 0 : 1];
    return launch_main(plan, (void *[]){&params}, operands->stream);
}

static fal_status run_weight_grad(const Prepared *plan, const Operands *operands)
{
    const Problem *problem = plan->problem;
    const State *state = plan->state;
    DirectWeightGradParams params = state->weight_grad;
    params.epilogue = fal_epilogue_params(problem, operands);
    params.padding_value = operands->padding_value;
    params.input = fal_view(problem, operands, INPUT);
    params.output = fal_view(problem, operands, OUTPUT);
    params.partials = params.splits > 1 ? operands->workspace : NULL;
    return fal_launch_with_sum(plan, problem, (void *[]){&params}, operands);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    if (plan->problem->pass == FAL_BIAS_GRAD)
        return fal_bias_run(plan, &((const State *)plan->state)->bias, operands);
    return writes_weight(plan->problem) ? run_weight_grad(plan, operands)
                                        : run_forward(plan, operands);
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_STRICT | CAN_EMPTY_SUM |
                        CAN_WIDE_PADDING | CAN_PADDING_VALUE | CAN_SKIP_ZERO_TAPS | CAN_UPSAMPLE |
                        CAN_WIDE_RESULT},
    .state_size = sizeof(State),
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .run = run,
};

const Engine fal_gpu_direct = {
    .name = "direct",
    .passes = {&implementation, &implementation, &implementation, &implementation},
};
