/* The host side of weight_grad.cu. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/implicit/passes.h"
#include "cuda/engines/implicit/weight_grad_tiling.h"
#include "cuda/stages/sum_partials.h"

/* The kernel indexes K, M and blocks with 31 bits, and its tiles overhang. */
static const double MAX_COUNT = INT32_MAX - (1 << 24);

typedef struct {
    Launches launches;
    TmaOperand operands[2];
    ImplicitWeightGradParams params;
} State;

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    const GradSources sources = fal_implicit_grad_sources(problem);
    if (sources.a_fetch == NO_FETCH)
        return "TMA cannot read the input's layout, strides or padding";
    if (sources.b_fetch == NO_FETCH)
        return "the output's gradient needs pixels or dense planes that start on 16 bytes";
    if ((double)sources.runs * (double)sources.run_pixels > MAX_COUNT ||
        (double)fal_problem_taps(problem) * (double)round_up(problem->in_channels, WGMMA_M) >
            MAX_COUNT)
        return "the batch has 2^31 pixels, or a filter 2^31 weights";
    return NULL;
}

CONFIG_NAMES("staged", "a_box", "consumers", "subtiles", "block_n", "block_k", "multicast",
             "split_k", "split_k_waves")

static TmaOperand operand_of(const Problem *problem, const GradSources *sources, Role role,
                             int channels, int pixels)
{
    TmaOperand tma = {.role = role, .im2col = {.channels = channels, .pixels = pixels}};
    if ((role == INPUT ? sources->a_fetch : sources->b_fetch) != FETCH_IM2COL)
        tma.tiles = fal_implicit_grad_run(problem, sources, role, channels, pixels);
    for (int i = 0; i < AXES; i++) {
        const int64_t size = problem->axes[i].output;
        const Axis unshifted = {
            .input = size, .output = size, .taps = 1, .stride = 1, .dilation = 1};
        tma.im2col.axes[i] = role == INPUT ? problem->axes[i] : unshifted;
    }
    return tma;
}

static int im2col_axes(const TmaOperand *tma)
{
    return tma->tiles.rank ? 0 : fal_im2col_axes(tma->im2col.axes);
}

static Partials locate_partials(const Problem *problem, size_t workspace)
{
    Problem padded = *problem;
    padded.in_channels = round_up(problem->in_channels, GROUP);
    const int64_t splits = (int64_t)(workspace / sizeof(float)) / fal_weight_elements(&padded);
    return fal_dense_partials(&padded, splits, INPUTS_INNER);
}

/* Whether the result consists of whole, aligned groups of channels. */
static bool has_groups(const Problem *problem)
{
    const Layout *layout = &problem->layouts[WEIGHT];
    for (int dim = 0; dim < DIMS; dim++)
        if (dim == CHANNEL ? layout->strides[dim] != 1 : layout->strides[dim] % GROUP != 0)
            return false;
    return problem->in_channels % GROUP == 0 && layout->alignment == MAX_ALIGNMENT;
}

static void write_source(const Problem *problem, const GradSources *sources,
                         const GradConfig *config, const GradTiling *tiling, const State *state,
                         Source *source)
{
    const bool direct = state->launches.partials.splits == 0;
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"A_FETCH", sources->a_fetch},
        {"B_FETCH", sources->b_fetch},
        {"A_AXES", im2col_axes(&state->operands[0])},
        {"B_AXES", im2col_axes(&state->operands[1])},
        {"A_BOX", config->a_box},
        {"B_BOX", tiling->b_box},
        {"BLOCK_K", config->block_k},
        {"CONSUMERS", config->consumers},
        {"SUBTILES", config->subtiles},
        {"BLOCK_N", config->block_n},
        {"MULTICAST", config->multicast},
        {"SPLIT_K", config->split_k},
        {"CONSUMER_REGISTERS", tiling->registers.consumer},
        {"PRODUCER_REGISTERS", tiling->registers.producer},
        {"STAGES", tiling->stages},
        {"BARRIERS_AT", tiling->barriers_at},
        {"WIDTH", !direct || has_groups(problem) ? GROUP : 1},
        {"TAPS_INNER", direct && fal_implicit_grad_taps_inner(problem)},
    };
    *source = (Source){
        .name = "implicit_weight_grad", .shared_bytes = tiling->shared_bytes, .awaits = true};
    fal_source_define_all(source, constants, COUNT_OF(constants));
    const Problem bare = fal_without_epilogue(problem);
    fal_source_define_epilogue(source, direct ? problem : &bare);
    fal_source_define_wgmma(source, tiling->n);
    fal_source_define_cluster(source, config->multicast * config->split_k);
}

static ImplicitWeightGradParams params_of(const Problem *problem, const GradSources *sources,
                                          const GradTiling *tiling)
{
    ImplicitWeightGradParams params = {
        .m_tiles = fal_divisor(tiling->m_tiles),
        .n_tiles = fal_divisor(tiling->n_tiles),
        .in_channels = (int)problem->in_channels,
        .out_channels = (int)problem->out_channels,
        .run_steps = fal_divisor(tiling->run_steps),
        .run_pixels = (int)sources->run_pixels,
        .steps = (int)tiling->steps,
    };
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        params.taps[i] = fal_divisor(axis->taps);
        params.output[i] = fal_divisor(axis->output);
        params.stride[i] = (int)axis->stride;
        params.dilation[i] = (int)axis->dilation;
        params.before[i] = (int)axis->before;
    }
    return params;
}

static fal_status prepare(const Prepared *plan)
{
    const Problem *problem = plan->problem;
    const GradConfig config = {.config = plan->candidate->config};
    const GradSources sources = fal_implicit_grad_sources(problem);
    GradTiling tiling;
    fal_implicit_grad_tile(problem, chip_of(plan->device), &sources, &config, &tiling);

    State *state = plan->state;
    state->operands[0] = operand_of(problem, &sources, INPUT, config.a_box, config.block_k);
    state->operands[1] = operand_of(problem, &sources, OUTPUT, tiling.b_box, config.block_k);
    state->launches.partials = locate_partials(problem, plan->candidate->workspace);
    const int64_t splits = max64(state->launches.partials.splits, config.split_k);
    state->launches.grid =
        (Grid){tiling.m_tiles * tiling.n_tiles * splits, (config.consumers + 1) * WARPGROUP};
    state->params = params_of(problem, &sources, &tiling);
    state->params.split_stride = config.split_k > 1 ? 0 : state->launches.partials.split_stride;
    state->params.splits = (int)splits;

    Source source;
    write_source(problem, &sources, &config, &tiling, state, &source);
    return fal_acquire_with_sum(plan, &source);
}

static EpilogueParams partial_result(const Partials *partials, void *workspace)
{
    EpilogueParams result = {.out.data = workspace};
    for (int dim = 0; dim < DIMS; dim++)
        result.out.strides[dim] = partials->strides[dim];
    return result;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const bool direct = state->launches.partials.splits == 0;
    ImplicitWeightGradParams params = state->params;
    params.epilogue = direct ? fal_epilogue_params(plan->problem, operands)
                             : partial_result(&state->launches.partials, operands->workspace);
    CUtensorMap maps[2];
    for (int i = 0; i < COUNT_OF(maps); i++)
        TRY(fal_tensor_map(plan->problem, operands, &state->operands[i], &maps[i]));
    return fal_launch_with_sum(plan, plan->problem, (void *[]){&params, &maps[0], &maps[1]},
                               operands);
}

const Implementation fal_implicit_weight_grad = {
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = fal_implicit_grad_propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .run = run,
};
