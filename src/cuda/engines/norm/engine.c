/* Norms and moments: proposing schedules, and running their steps. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/engines/engines.h"
#include "cuda/engines/norm/schedule.h"
#include "cuda/stages/moments.h"

typedef struct {
    Kernel *kernels[PLAN_KERNELS];
    Schedule schedule;
} State;

static const Family *fast_family(const Problem *problem)
{
    return is_per_pixel(problem) ? &fal_pixels_family : &fal_tiles_family;
}

static const Family *family_of(const Problem *problem, const Config *config)
{
    return config->values[0] ? fast_family(problem) : &fal_direct_family;
}

static const char *const *config_names(const Problem *problem)
{
    return fast_family(problem)->config_names;
}

/* ---- The workspace: mailboxes, partials, and then a pair for each set ------------------------ */

static size_t partials_bytes(const Problem *problem, const Schedule *schedule)
{
    const PartialPlanes partials = partials_of(schedule);
    return fal_partial_planes_bytes(problem, &partials);
}

/* Whether a merge leaves the pairs for a launch after it, and the caller has no place for them. */
static bool keeps_pairs(const Problem *problem, const Schedule *schedule)
{
    return schedule->count > 1 && !schedule->exchange &&
           schedule->steps[schedule->count - 1].applies &&
           (problem->pass == FAL_NORM_BACKWARD || !has_role(problem, STATISTICS));
}

static size_t workspace_bytes(const Problem *problem, const Schedule *schedule)
{
    const size_t sets =
        keeps_pairs(problem, schedule) ? (size_t)schedule->access.params.statistics.sets : 0;
    return (size_t)schedule->mailbox_bytes + partials_bytes(problem, schedule) +
           2 * sets * sum_size(problem);
}

/* ---- Proposing ------------------------------------------------------------------------------- */

/* Configs are many and alike, so only the best is listed of those with the same steps. */
enum { KINDS = 4 * (MAX_STEPS + 1) };

typedef struct {
    const Problem *problem;
    const Chip *chip;
    Access access;
    Shortlist *shortlist;
    Candidate best[KINDS];
} Search;

static void consider(void *user, const Config *config)
{
    Search *search = user;
    const Problem *problem = search->problem;
    Schedule schedule = {
        .config = *config, .access = search->access, .seconds = search->chip->launch_seconds};
    if (!family_of(problem, config)->schedule(problem, search->chip, &schedule))
        return;
    const Candidate candidate = {.config = *config,
                                 .seconds = schedule.seconds,
                                 .workspace = workspace_bytes(problem, &schedule)};
    const bool flattened = schedule.access.params.repeats.value > 1;
    const int kind = schedule.exchange == EXCHANGE_GLOBAL ? 3
                     : flattened                          ? 2
                                                          : schedule.cluster > 1;
    Candidate *best = &search->best[4 * schedule.count + kind];
    if (fal_shortlist_wanted(search->shortlist) || !config->values[0])
        fal_shortlist_add(search->shortlist, &candidate);
    else if (best->seconds == 0 || candidate.seconds < best->seconds)
        *best = candidate;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    Search search = {.problem = problem,
                     .chip = chip_of(device),
                     .access = fal_norm_access(problem),
                     .shortlist = shortlist};
    fast_family(problem)->list(&search.access, problem, search.chip, consider, &search);
    for (int kind = 0; kind < KINDS; kind++)
        if (search.best[kind].seconds > 0)
            fal_shortlist_add(shortlist, &search.best[kind]);
    consider(&search, &(Config){0});
}

static Source source_of(const Prepared *plan, const Schedule *schedule, const Step *step)
{
    const Problem *problem = plan->problem;
    const Config *config = &plan->candidate->config;
    if (step->kind == STEP_MAIN)
        return family_of(problem, config)->source(problem, schedule, step);
    if (step->kind == STEP_CLEAR) {
        Source source = {.name = "norm_clear", .awaits = true};
        fal_source_define(&source, "TYPE", FAL_FLOAT32);
        return source;
    }
    if (step->kind == STEP_MERGE_MOMENTS)
        return fal_merge_moments_source(problem);
    Source source = {.name = "norm_grad_sums", .awaits = true};
    fal_source_define(&source, "TYPE", problem->type);
    fal_source_define(&source, "ACTIVATION", FAL_ACTIVATION_NONE);
    return source;
}

static fal_status prepare(const Prepared *plan)
{
    const Config *config = &plan->candidate->config;
    State *state = plan->state;
    Schedule *schedule = &state->schedule;
    schedule->config = *config;
    schedule->access = fal_norm_access(plan->problem);
    family_of(plan->problem, config)->schedule(plan->problem, chip_of(plan->device), schedule);
    Source sources[MAX_STEPS];
    for (int i = 0; i < schedule->count; i++)
        sources[i] = source_of(plan, schedule, &schedule->steps[i]);
    return fal_kernels_acquire(plan->device, schedule->count, sources, state->kernels);
}

/* ---- Running --------------------------------------------------------------------------------- */

static NormParams bind(const Problem *problem, const Schedule *schedule, const Operands *operands)
{
    NormParams params = schedule->access.params;
    for (int t = 0; t < NORM_TENSORS; t++)
        params.tensors[t].data = operands->data[TENSOR_ROLES[t]];
    params.parameters = (Parameters){channel_vector(problem, operands, SCALE),
                                     channel_vector(problem, operands, BIAS),
                                     channel_vector(problem, operands, ACTIVATION_WEIGHT)};
    params.grads = (Parameters){channel_vector(problem, operands, SCALE_GRAD),
                                channel_vector(problem, operands, BIAS_GRAD),
                                channel_vector(problem, operands, ACTIVATION_WEIGHT_GRAD)};
    params.statistics.data = operands->data[problem->pass == FAL_MOMENTS ? MOMENTS : STATISTICS];
    params.statistics.running_mean = channel_vector(problem, operands, RUNNING_MEAN);
    params.statistics.running_variance = channel_vector(problem, operands, RUNNING_VARIANCE);
    params.statistics.batch_count = operands->data[BATCH_COUNT];
    params.statistics.momentum = operands->momentum;
    params.epsilon = operands->epsilon;
    params.inverse_epsilon = 1 / operands->epsilon;
    params.negative_slope = operands->negative_slope;

    params.partials = partials_of(schedule);
    char *const workspace = operands->workspace;
    params.mailboxes = workspace;
    params.partials.data = schedule->parts ? workspace + schedule->mailbox_bytes : NULL;
    if (problem->pass == FAL_NORM_FORWARD && has_role(problem, MOMENTS)) {
        params.partials.data = operands->data[MOMENTS];
        params.partials.parts = moment_samples(problem) / params.samples;
    }
    if (keeps_pairs(problem, schedule))
        *(problem->pass == FAL_NORM_BACKWARD ? &params.set_sums : &params.statistics.data) =
            workspace + partials_bytes(problem, schedule);
    return params;
}

static fal_status merge_moments(const Kernel *kernel, const Schedule *schedule,
                                const NormParams *params, fal_stream stream)
{
    MergeParams merge = {
        .partials = params->partials, .group = params->group, .statistics = params->statistics};
    if (!schedule->parts) { /* the moments are the caller's, and so are their channels */
        const int64_t repeats = params->repeats.value;
        merge.given_count = params->pixels * repeats / params->partials.parts;
        merge.partials.channels /= repeats;
        merge.group /= repeats;
    }
    return fal_merge_moments_launch(kernel, merge, stream);
}

static fal_status sum_grads(const Kernel *kernel, const Problem *problem, NormParams *params,
                            fal_stream stream)
{
    GradSumJobs jobs = {
        .set_width = fal_merge_width(params->partials.parts, params->group),
        .channel_width =
            fal_merge_width(params->samples * params->partials.parts, params->repeats.value),
    };
    if (params->set_sums)
        jobs.set_blocks = (int)ceil_div(params->statistics.sets, jobs.set_width);
    if (has_parameter_grads(problem))
        jobs.channel_blocks =
            (int)ceil_div(params->channels / params->repeats.value, jobs.channel_width);
    const bool shared = params->shared_activation_weight && params->grads.activation_weight.data;
    const Grid grid = {(int64_t)jobs.set_blocks + jobs.channel_blocks + shared, MERGE_THREADS};
    return fal_kernel_launch(kernel, grid, (void *[]){params, &jobs}, stream);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const Schedule *schedule = &state->schedule;
    NormParams params = bind(plan->problem, schedule, operands);
    for (int i = 0; i < schedule->count; i++) {
        Step step = schedule->steps[i];
        const Kernel *kernel = state->kernels[i];
        int64_t mailbox_bytes = schedule->mailbox_bytes;
        if (step.kind == STEP_CLEAR)
            TRY(fal_kernel_launch(kernel, (Grid){step.blocks, NORM_THREADS},
                                  (void *[]){(void *)&params.mailboxes, &mailbox_bytes},
                                  operands->stream));
        else if (step.kind == STEP_MERGE_MOMENTS)
            TRY(merge_moments(kernel, schedule, &params, operands->stream));
        else if (step.kind == STEP_GRAD_SUMS)
            TRY(sum_grads(kernel, plan->problem, &params, operands->stream));
        else
            TRY(fal_kernel_launch_clusters(kernel, (Grid){step.blocks, NORM_THREADS},
                                           schedule->cluster, (void *[]){&params, &step.tiling},
                                           operands->stream));
    }
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES},
    .state_size = sizeof(State),
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .run = run,
};

const Engine fal_gpu_norm = {
    .name = "norm",
    .passes = {[FAL_NORM_FORWARD] = &implementation,
               [FAL_NORM_BACKWARD] = &implementation,
               [FAL_MOMENTS] = &implementation},
};
