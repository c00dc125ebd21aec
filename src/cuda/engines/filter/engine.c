/* The filter engine: images and signals with one channel, from tiles in shared memory. */
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/filter/params.h"
#include "cuda/engines/filter/tiling.h"
#include "cuda/stages/launches.h"
#include "shared/filter.h"

enum {
    MAX_POSITIONS = (1 << 30) - 1, /* twice as many fit an int */
    MAX_TAPS = 1 << 22,            /* so that the sum of the stages is a short one */
    MIN_ROW_THREADS = 8,           /* 128 bytes: a cache line, and all banks of shared memory */
    MAX_ROWS = 8,
    L2_BAND_BYTES = 4 << 20, /* of a row of tiles, whose halo the next row still finds in L2 */
};

typedef struct {
    Launches launches;
    Problem problem; /* arranged */
    FilterParams params;
} State;

/* Gives the elements of a pixel. */
static int arrange(const Problem *given, Problem *problem)
{
    *problem = fal_arrange_filter(given);
    return fal_interleave_pixels(problem);
}

static const char *check_limits(const Problem *given, const Device *device)
{
    (void)device;
    if (given->in_channels > 1)
        return "a group reads more than one channel";
    Problem problem;
    arrange(given, &problem);
    if (!is_single_channel(&problem) && problem.padding_mode != FAL_PAD_SYMMETRIC &&
        !fal_has_wide_padding(given) && !problem.padding_filled && !problem.skips_zero_taps)
        return "it leaves the depthwise layers of networks to depthwise";
    for (int a = 0; a < AXES; a++)
        if (max64(problem.axes[a].input + problem.axes[a].before, axis_span(&problem.axes[a])) >
            MAX_POSITIONS)
            return "an axis has 2^30 positions or more";
    return fal_problem_taps(&problem) > MAX_TAPS ? "a filter has more than 2^22 taps" : NULL;
}

static void propose_config(const Problem *problem, const Chip *chip, Config config,
                           Shortlist *shortlist)
{
    FilterTiling tiling;
    if (!fal_filter_tiling(problem, &config, &tiling))
        return;
    /* Only the rows of a block may be much longer than the output's. */
    for (int a = DEPTH; a < WIDTH; a++)
        if (tiling.tile[a] >= 2 * problem->axes[a].output)
            return;
    fal_shortlist_add(shortlist,
                      &(Candidate){config, .seconds = fal_filter_seconds(problem, &tiling, chip)});
}

static void propose(const Problem *given, const Device *device, Shortlist *shortlist)
{
    Problem problem;
    arrange(given, &problem);
    for (int width = FILTER_THREADS; width >= MIN_ROW_THREADS; width /= 2)
        for (int height = FILTER_THREADS / width; height >= 1; height /= 2)
            for (int rows = MAX_ROWS; rows >= 1; rows /= 2)
                for (int flat = 0; flat <= (rows > 1 && problem.axes[HEIGHT].taps == 1); flat++)
                    propose_config(
                        &problem, chip_of(device),
                        (Config){{FILTER_THREADS / width / height, height, width, rows, flat}},
                        shortlist);
}

CONFIG_NAMES("depth", "height", "width", "rows", "flat")

static void describe_kernel(const Problem *problem, const FilterTiling *tiling, Source *source)
{
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"PADDING_MODE", problem->padding_mode},
        {"PADDING_FILLED", problem->padding_filled},
        {"SKIPS_ZERO_TAPS", problem->skips_zero_taps},
        {"HAS_EPILOGUE", has_epilogue(problem)},
        {"ROWS", tiling->rows},
        {"FLAT", tiling->flat},
        {"LEAD", tiling->lead},
        {"LOADS_VECTORS", tiling->loads_vectors},
        {"STORES_VECTORS", tiling->stores_vectors},
    };
    fal_source_define_all(source, constants, COUNT_OF(constants));
    fal_source_define_epilogue(source, problem);
    int taps[AXES];
    int padded[AXES];
    for (int a = 0; a < AXES; a++) {
        taps[a] = (int)problem->axes[a].taps;
        padded[a] = axis_is_padded(&problem->axes[a]);
    }
    fal_source_define_list(source, "taps", taps, AXES);
    fal_source_define_list(source, "padded", padded, AXES);
    fal_source_define_list(source, "threads", tiling->threads, AXES);
    fal_source_define_list(source, "stage", tiling->stage, AXES);
    fal_source_define_list(source, "unit", tiling->unit, AXES);
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    const int pixel = arrange(plan->problem, &state->problem);
    const Problem *problem = &state->problem;
    FilterTiling tiling;
    fal_filter_tiling(problem, &plan->candidate->config, &tiling);
    const int64_t band = problem->axes[WIDTH].input * tiling.tile[HEIGHT] * tiling.tile[DEPTH];
    state->params = (FilterParams){
        .channels = fal_divisor(problem->groups * problem->out_channels),
        .multiplier = fal_divisor(problem->out_channels),
        .height_first = problem->axes[HEIGHT].taps > 1 &&
                        band * (int64_t)fal_type_size(problem->type) > L2_BAND_BYTES,
    };
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        state->params.axes[a] = (FilterAxis){(int)axis->input, (int)axis->output, (int)axis->before,
                                             fal_divisor(tiling.tiles[a])};
    }
    state->launches.grid = (Grid){tiling.blocks, FILTER_THREADS};
    Source source = {.name = "filter_forward"};
    fal_source_define(&source, "PIXEL", pixel);
    fal_source_define(&source, "WIDE_PADDING", fal_has_wide_padding(plan->problem));
    describe_kernel(problem, &tiling, &source);
    return fal_kernels_acquire(plan->device, 1, &source, state->launches.kernels);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    FilterParams params = state->params;
    params.epilogue = fal_epilogue_params(&state->problem, operands);
    params.input = fal_view(&state->problem, operands, INPUT);
    params.weight = fal_view(&state->problem, operands, WEIGHT);
    params.padding_value = operands->padding_value;
    return launch_main(plan, (void *[]){&params}, operands->stream);
}

static const Implementation implementation = {
    .can = {.features = FILTER_FEATURES},
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .run = run,
};

const Engine fal_gpu_filter = {.name = "filter", .passes = {&implementation}};
