/* The depthwise engine: direct convolution for layers with few channels in a group. See
 * tiling.h. */
#include "cpu/engines/depthwise/borders.h"
#include "cpu/engines/depthwise/task.h"
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/pages.h"

enum {
    MAX_PLANES = 16, /* each costs a copy of the source, which wider groups had better share */
    MAX_TERMS =
        BLOCK_GROUPS * BLOCK_GROUPS, /* in blocks, whose number is as safe as their length */
    MAX_GRADIENT_TERMS = 8192, /* each has a vector of accumulators, which must stay in the cache */
    MAX_REACH = 1 << 20,       /* and stride: keeps offsets in the scratch far from overflow */
};

typedef struct {
    Tiling main;
    Tiling copy_out; /* this and `borders` serve border accumulation */
    Borders borders;
    size_t scratch_bytes; /* of the workspace; the padded gradient follows */
} State;

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    const int64_t planes = source_channels(problem);
    if (planes > MAX_PLANES)
        return "a group reads more than 16 channels";
    if (fal_problem_taps(problem) > MAX_TERMS / planes)
        return "a filter has more than 2^20 weights";
    if (problem->pass == FAL_WEIGHT_GRAD && fal_problem_taps(problem) > MAX_GRADIENT_TERMS / planes)
        return "a filter's gradient has more than 8192 weights";
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        if (axis_reach(axis) > MAX_REACH || axis->stride > MAX_REACH)
            return "a window or a stride spans more than 2^20 positions";
        if (backward && axis->stride > MAX_PHASES)
            return "the input gradient has a stride above 32";
    }
    return NULL;
}

/* Fills the state, and the candidate's time and workspace. */
static bool make_state(const Problem *problem, Isa isa, Candidate *candidate, State *state)
{
    const Config *config = &candidate->config;
    const bool has_borders = needs_borders(problem);
    if (has_borders &&
        !(fal_depthwise_plan_borders(problem, &state->borders) &&
          fal_cpu_depthwise_tiling(&state->borders.copy_out, isa, config, &state->copy_out)))
        return false;
    if (!fal_cpu_depthwise_tiling(has_borders ? &state->borders.padded : problem, isa, config,
                                  &state->main))
        return false;
    candidate->seconds = fal_cpu_spread_seconds(problem->threads, state->main.work);
    candidate->workspace = fal_cpu_depthwise_workspace(&state->main);
    if (has_borders) {
        state->scratch_bytes = (size_t)max64(
            (int64_t)candidate->workspace, (int64_t)fal_cpu_depthwise_workspace(&state->copy_out));
        candidate->seconds += fal_cpu_spread_seconds(problem->threads, state->borders.work) +
                              fal_cpu_spread_seconds(problem->threads, state->copy_out.work);
        candidate->workspace =
            SCRATCH_ALIGNMENT + state->scratch_bytes + (size_t)state->borders.bytes;
    }
    return true;
}

/* No ring buffer, and ring buffers for L1 and for L2. A size that changes nothing is left
 * out. */
static void propose_rings(const Problem *problem, Isa isa, int columns, int blocks,
                          Shortlist *shortlist)
{
    static const int ring_kib[] = {0, 32, 128, 512};
    size_t previous = 0;
    for (int i = 0; i < COUNT_OF(ring_kib); i++) {
        State state;
        Candidate candidate = {.config = {{columns, blocks, ring_kib[i]}}};
        if (fal_shortlist_skips(shortlist, &candidate.config) ||
            !make_state(problem, isa, &candidate, &state) || state.main.scratch.bytes == previous)
            continue;
        previous = state.main.scratch.bytes;
        fal_shortlist_add(shortlist, &candidate);
    }
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Isa isa = cpu_isa(device);
    propose_rings(problem, isa, true, 1, shortlist);
    if (problem->pass == FAL_FORWARD)
        propose_rings(problem, isa, ALONG_ROWS, 1, shortlist);
    for (int blocks = 1; blocks * isa_lanes(isa, problem->type) <= MAX_IN_PLACE_LANES; blocks *= 2)
        propose_rings(problem, isa, false, blocks, shortlist);
}

CONFIG_NAMES("columns", "blocks", "ring_kib")

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    Candidate candidate = *plan->candidate;
    make_state(plan->problem, cpu_isa(plan->device), &candidate, state);
    fal_cpu_reserve(plan, state->main.work);
    if (plan->problem->pass == FAL_WEIGHT_GRAD)
        fal_cpu_reserve(plan, fal_depthwise_merge_work(&state->main));
    if (needs_borders(plan->problem)) {
        fal_cpu_reserve(plan, state->borders.work);
        fal_cpu_reserve(plan, state->copy_out.work);
    }
    return FAL_OK;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    char *workspace = operands->workspace;
    workspace += -(uintptr_t)workspace % SCRATCH_ALIGNMENT;
    fal_cpu_map_result(plan, operands, state->main.work);
    if (plan->problem->pass == FAL_WEIGHT_GRAD) {
        fal_cpu_depthwise_weight_grad(plan, &(Run){&state->main, operands, workspace});
    } else if (!needs_borders(plan->problem)) {
        fal_cpu_depthwise_forward(plan, &(Run){&state->main, operands, workspace});
    } else {
        void *padded = workspace + state->scratch_bytes;
        const Operands first = fal_depthwise_padded_operands(operands, padded);
        const Operands last =
            fal_depthwise_copy_out_operands(plan, &state->borders, operands, padded);
        fal_cpu_depthwise_forward(plan, &(Run){&state->main, &first, workspace});
        fal_depthwise_accumulate_borders(plan, &state->borders, padded);
        fal_cpu_depthwise_forward(plan, &(Run){&state->copy_out, &last, workspace});
    }
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_STRICT |
                        CAN_WIDE_PADDING | CAN_PADDING_VALUE | CAN_SKIP_ZERO_TAPS},
    .state_size = sizeof(State),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .run = run,
};

const Engine fal_cpu_depthwise = {
    .name = "depthwise",
    .passes = {&implementation, &implementation, &implementation},
};
