/* The box engine: filters whose taps are one value, in a time that their length hardly changes. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/box/params.h"
#include "cuda/runtime/kernel.h"
#include "shared/box.h"

#include <math.h>
#include <stdlib.h>

enum { FIELD_LANES, FIELD_EACH };
enum { WINDOWS_KERNEL, TOTALS_KERNEL, KERNELS };

enum {
    MAX_POSITIONS = (1 << 30) - 1, /* twice as many fit an int */
    MAX_EACH = 32,                 /* elements of a chunk, in one thread's registers */
};

/* From the kernels' instructions. bench/filters.py sets the estimates beside measured times. */
FITTED(LOAD_CYCLES, 2);    /* of a multiprocessor, for a warp's access to one cache line */
FITTED(SCAN_CYCLES, 12);   /* for a warp's two scans of one element */
FITTED(THREAD_CYCLES, 45); /* for a warp to find its chunks */
FITTED(L2_SPEEDUP, 1.7);   /* over the memory's bandwidth */
FITTED(LATENCY_SECONDS, 2e-6);

typedef struct {
    Kernel *kernels[PLAN_KERNELS];
    Problem problem; /* arranged, and without its core */
    BoxCore core;
    int along, lanes, each, core_chunks;
    int64_t items[KERNELS][DIMS];
    double item_counts[KERNELS];
} State;

static void make_state(const Problem *given, const Config *config, State *state)
{
    state->problem = fal_arrange_filter(given);
    state->core = fal_cut_box(&state->problem);
    state->along = SPATIAL + box_axis(&state->problem);
    state->lanes = config->values[FIELD_LANES];
    state->each = config->values[FIELD_EACH];
    const Axis *axis = &state->problem.axes[state->along - SPATIAL];
    const int64_t chunk = (int64_t)state->lanes * state->each;
    const int64_t chunks = ceil_div(axis->output, chunk);
    const int64_t middle = axis->taps / chunk - 1;
    const int64_t totals = middle > 0 ? chunks + middle - 1 : 0;
    const Repeats core = core_extent(&state->core);
    state->core_chunks = (int)ceil_div(core.end - core.first, chunk);
    for (int kernel = 0; kernel < KERNELS; kernel++) {
        int64_t *items = state->items[kernel];
        fal_problem_shape(&state->problem, OUTPUT, items);
        items[state->along] = kernel == WINDOWS_KERNEL ? chunks : state->core_chunks + totals;
        state->item_counts[kernel] = 1;
        for (int dim = 0; dim < DIMS; dim++)
            state->item_counts[kernel] *= (double)items[dim];
    }
}

/* The cache lines that a warp's access to the input touches. */
static double lines_touched(const State *state)
{
    const int64_t *strides = state->problem.layouts[INPUT].strides;
    double apart = fabs((double)strides[state->lanes > 1 ? state->along : SPATIAL + WIDTH]);
    if (state->lanes == 1 && state->along == SPATIAL + WIDTH)
        apart *= state->each;
    return fmin(fmax(apart * (double)fal_type_size(state->problem.type) * WARP / 128, 1), WARP);
}

static double estimate(const State *state, const Chip *chip)
{
    const Problem *problem = &state->problem;
    const double chunk = (double)state->lanes * state->each;
    const double taps = (double)fal_problem_taps(problem);
    const double size = (double)fal_type_size(problem->type);
    double seconds = 0;
    for (int kernel = 0; kernel < KERNELS && state->item_counts[kernel] > 0; kernel++) {
        const bool windows = kernel == WINDOWS_KERNEL;
        const double elements = state->item_counts[kernel] * chunk;
        const double accesses =
            windows ? 3 + (fmod(taps, chunk) + taps / chunk + state->core_chunks) / chunk : 1;
        const double cycles = accesses * LOAD_CYCLES * lines_touched(state) +
                              THREAD_CYCLES / state->each +
                              (windows && state->lanes > 1 ? SCAN_CYCLES * size / 4 : 0);
        const double total =
            fourth(fal_problem_bytes(problem) * (windows ? 1 : 0.5) / chip->bandwidth) +
            fourth(elements * accesses * size / (L2_SPEEDUP * chip->bandwidth)) +
            fourth(elements / WARP * cycles / chip->multiprocessors / chip->clock) +
            fourth(LATENCY_SECONDS);
        seconds += chip->launch_seconds + sqrt(sqrt(total));
    }
    return seconds;
}

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    const char *why = fal_why_no_box(problem);
    if (why)
        return why;
    Problem cut = *problem;
    const int64_t skip = fal_cut_box(&cut).skip;
    const Axis *axis = &cut.axes[box_axis(&cut)];
    const int64_t reach = max64(axis->input + llabs(axis->before), axis_span(axis)) + llabs(skip);
    return reach > MAX_POSITIONS ? "the axis has 2^30 positions or more" : NULL;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    Problem cut = *problem;
    fal_cut_box(&cut);
    for (int lanes = 1; lanes <= WARP; lanes *= WARP) {
        const int64_t most = min64(fal_problem_taps(&cut) / lanes, MAX_EACH);
        /* Shorter chunks would gain nothing, and make the sum of the totals a long one. */
        for (int each = 1; each <= most; each *= 2) {
            Candidate candidate = {.config = {{lanes, each}}};
            State state;
            make_state(problem, &candidate.config, &state);
            const double totals = state.item_counts[TOTALS_KERNEL];
            if (each <= most / 8 || fmax(state.item_counts[WINDOWS_KERNEL], totals) > INT32_MAX)
                continue;
            candidate.seconds = estimate(&state, chip_of(device));
            candidate.workspace = (size_t)totals * sum_size(problem);
            fal_shortlist_add(shortlist, &candidate);
        }
    }
}

CONFIG_NAMES("lanes", "each")

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    make_state(plan->problem, &plan->candidate->config, state);
    const Problem *problem = &state->problem;
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"PADDING_MODE", problem->padding_mode},
        {"WIDE_PADDING", state->core.taps || fal_has_wide_padding(problem)},
        {"HAS_CORE", state->core.taps > 0},
        {"PADDING_FILLED", problem->padding_filled},
        {"SKIPS_ZERO_TAPS", problem->skips_zero_taps},
        {"ALONG", state->along},
        {"LANES", state->lanes},
        {"EACH", state->each},
    };
    Source sources[KERNELS] = {{.name = "box_windows"}, {.name = "box_totals"}};
    for (int kernel = 0; kernel < KERNELS; kernel++)
        fal_source_define_all(&sources[kernel], constants, COUNT_OF(constants));
    fal_source_define_epilogue(&sources[WINDOWS_KERNEL], problem);
    const int count = state->item_counts[TOTALS_KERNEL] > 0 ? KERNELS : 1;
    return fal_kernels_acquire(plan->device, count, sources, state->kernels);
}

static fal_status launch(const State *state, int kernel, BoxParams params, fal_stream stream)
{
    if (!state->kernels[kernel])
        return FAL_OK;
    for (int dim = 0; dim < DIMS; dim++)
        params.items[dim] = fal_divisor(state->items[kernel][dim]);
    params.item_count = (unsigned)state->item_counts[kernel];
    const Grid grid = {ceil_div(params.item_count, BOX_THREADS / state->lanes), BOX_THREADS};
    return fal_kernel_launch(state->kernels[kernel], grid, (void *[]){&params}, stream);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const Problem *problem = &state->problem;
    const Axis *axis = &problem->axes[state->along - SPATIAL];
    BoxParams params = {
        .epilogue = fal_epilogue_params(problem, operands),
        .input = fal_view(problem, operands, INPUT),
        .weight = fal_view(problem, operands, WEIGHT),
        .totals.data = operands->workspace,
        .multiplier = fal_divisor(problem->out_channels),
        .size = (int)axis->input,
        .outputs = (int)axis->output,
        .before = (int)axis->before,
        .taps = (int)axis->taps,
        .padding_value = operands->padding_value,
        .core = state->core,
        .core_chunks = state->core_chunks,
    };
    int64_t stride = 1;
    for (int dim = DIMS - 1; dim >= 0; dim--) {
        params.totals.strides[dim] = stride;
        stride *= state->items[TOTALS_KERNEL][dim];
    }
    TRY(launch(state, TOTALS_KERNEL, params, operands->stream));
    return launch(state, WINDOWS_KERNEL, params, operands->stream);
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

const Engine fal_gpu_box = {.name = "box", .passes = {&implementation}};
