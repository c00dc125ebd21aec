/* The CPU's gemm engine. Each thread takes whole slices of the result through OpenBLAS, in a part
 * of the workspace that is its own. 16-bit types are staged as float32. */
#include "base/error.h"
#include "base/integers.h"
#include "cpu/engines/gemm/move.h"
#include "cpu/engines/gemm/openblas.h"
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/spread.h"
#include "plan/cost.h"
#include "shared/gemm/search.h"

#include <math.h>

/* The BLAS's time for a vector FMA, over the peak's. It is about 1.15 where the BLAS knows the
 * processor, and twice that where it falls back on narrower vectors. */
FITTED(FMA_SLOTS, 1.4);

/* What one core takes. */
FITTED(PACK_SECONDS, 0.26e-9);     /* the BLAS's own copy or update of an element */
FITTED(CLEAR_SECONDS, 0.13e-9);    /* its sweep that first clears the result: half an update */
FITTED(GEMM_SECONDS, 0.2e-6);      /* to call the BLAS */
FITTED(SLICE_SECONDS, 0.5e-6);     /* to set up a slice */
FITTED(GATHER_SECONDS, 0.45e-9);   /* to stage an element */
FITTED(EPILOGUE_SECONDS, 0.69e-9); /* more, for an element of the result */
FITTED(RUN_SECONDS, 13e-9);        /* to start a run of elements */
FITTED(RESULT_RUN_SECONDS, 60e-9); /* more, if the run goes through the epilogue */
FITTED(WINDOW_SECONDS, 15e-9);     /* a term of col2im that is found on its own */

static const double USUAL_FLOPS = 50e9; /* only for deciding how many threads are worth it */

enum {
    LONGEST_K = 1 << 16,
    LEAST_PIXELS = 256,
    SLICE_MEBIBYTES = 4,
    SLICES_PER_THREAD = 80, /* a thread's work must outweigh the set-up of this many */
    REGISTER_TILE = 8,      /* results are computed in blocks of about this side */
};

typedef struct {
    Schedule schedule;
    Problem spread; /* the problem, with the threads that have a part of the workspace */
    Work work;
} State;

/* Work that is worth no second thread is not cut for one. */
static int64_t threads_of(const Problem *problem)
{
    const double seconds = fal_problem_flops(problem) / USUAL_FLOPS;
    return (int64_t)fmax(1, fmin(seconds / (SLICES_PER_THREAD * SLICE_SECONDS),
                                 (double)min64(problem->threads, OPENBLAS_MOST_CALLERS)));
}

static double move_seconds(const Schedule *schedule, Role role)
{
    int digits[INDEX_DIGITS];
    const int count = fal_index_digits(schedule, schedule->storage[role].inner, digits);
    double run = 1;
    for (int i = 0; i < count && run == 1; i++)
        run = (double)schedule->extents[digits[i]];
    double seconds = GATHER_SECONDS + RUN_SECONDS / run;
    if (role == result_role(&schedule->problem))
        seconds += schedule->col2im && schedule->storage[role].inner == PIXELS &&
                           schedule->problem.padding_mode != FAL_PAD_ZEROS
                       ? WINDOW_SECONDS
                       : EPILOGUE_SECONDS + RESULT_RUN_SECONDS / run;
    return seconds * fal_slice_elements(schedule, role);
}

static Work work_of(const Schedule *schedule, Isa isa)
{
    const Role result = result_role(&schedule->problem);
    const Batching batching = fal_slice_batching(schedule);
    const double gemms = (double)(batching.calls * batching.count);
    double flops = 2 * gemms * (double)schedule->block_k;
    double round = SLICE_SECONDS + gemms * GEMM_SECONDS;
    for (Role role = 0; role <= OUTPUT; role++) {
        if (role == result)
            continue;
        flops *= (double)round_up(fal_gemm_size(schedule, (Index)role, schedule->extents),
                                  REGISTER_TILE);
        const int64_t copies =
            role == WEIGHT && schedule->by_sample ? schedule->extents[DIGIT_SAMPLE] : 1;
        round += fal_slice_elements(schedule, role) * (double)copies * PACK_SECONDS;
        round += schedule->storage[role].staged ? move_seconds(schedule, role) : 0;
    }
    round += flops / 2 / isa_lanes(isa, schedule->sum_type) * FMA_SLOTS *
             fal_isa_facts(isa)->fma_seconds;
    round += fal_slice_elements(schedule, result) * PACK_SECONDS;
    const double clearing = fal_slice_elements(schedule, result) * CLEAR_SECONDS;
    const double epilogue = schedule->storage[result].staged ? move_seconds(schedule, result) : 0;
    const double item = clearing + (double)schedule->rounds * round + epilogue;
    return (Work){schedule->items, (double)schedule->items * item};
}

static double estimate(const Problem *problem, const Device *device, const Schedule *schedule)
{
    const int threads = (int)threads_of(problem);
    double packed = 0; /* by the BLAS, in blocks that fit the cache */
    for (Role role = 0; role <= OUTPUT; role++)
        if (role != result_role(problem))
            packed += fal_slice_elements(schedule, role) * real_bytes(problem->type);
    packed = fmin(packed, (double)((const Cpu *)device)->cache_bytes);
    return fal_cpu_spread_seconds(threads, work_of(schedule, cpu_isa(device))) +
           fal_cpu_fetch_seconds(cpu_isa(device), threads, packed);
}

static Traits traits_of(const Problem *problem)
{
    return (Traits){
        .operand_type = sum_type(problem),
        .longest_k = LONGEST_K,
        .least_pixels = LEAST_PIXELS,
        .items = threads_of(problem),
        .seconds = estimate,
    };
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Traits traits = traits_of(problem);
    fal_schedule_propose(problem, device, &traits, SLICE_MEBIBYTES, shortlist);
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    const Traits traits = traits_of(plan->problem);
    state->spread = *plan->problem;
    state->spread.threads = (int32_t)threads_of(plan->problem);
    TRY(fal_schedule_make(plan, &traits, &state->schedule));
    state->work = work_of(&state->schedule, cpu_isa(plan->device));
    Prepared spread = *plan;
    spread.problem = &state->spread;
    fal_cpu_reserve(&spread, state->work);
    return FAL_OK;
}

static fal_status multiply(const Runner *runner, const GemmBatch *gemms)
{
    fal_openblas_multiply(runner->plan->shared, gemms);
    return FAL_OK;
}

/* None of the CPU's steps can fail. */
static void run_item(const void *argument, int64_t item, int slot)
{
    Runner runner = *(const Runner *)argument;
    if (runner.workspace)
        runner.workspace += slot * runner.schedule->bytes;
    fal_run_slices(&runner, item, 1);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    static const Steps steps = {fal_cpu_gemm_gather, multiply, fal_cpu_gemm_epilogue};
    const State *state = plan->state;
    const Runner runner = {&steps, &state->schedule, plan, operands, operands->workspace};
    Problem problem = state->spread;
    Prepared spread = *plan;
    spread.problem = &problem;
    problem.threads = fal_openblas_enter(plan->shared, problem.threads);
    if (problem.threads == 0)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for another thread in OpenBLAS");
    fal_cpu_spread(&spread, state->work, run_item, &runner);
    fal_openblas_leave(plan->shared, problem.threads);
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_STRICT},
    .state_size = sizeof(State),
    .check_limits = fal_schedule_check_limits,
    .propose = propose,
    .config_names = fal_schedule_config_names,
    .prepare = prepare,
    .run = run,
};

const Engine fal_cpu_gemm = {
    .name = "gemm",
    .passes = {&implementation, &implementation, &implementation},
    .open = fal_openblas_open,
};
