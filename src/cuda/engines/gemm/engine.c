/* The GPU's gemm engine: slices of a pass as GEMMs on cuBLAS, one after the other. */
#include "base/error.h"
#include "cuda/engines/gemm/cublas.h"
#include "cuda/engines/gemm/launch.h"
#include "shared/gemm/search.h"

enum {
    LEAST_SCRATCH = 16 << 10, /* with which cuBLAS never fails to allocate */
    MOST_SCRATCH = 32 << 20,  /* which NVIDIA recommends for Hopper */
    LEAST_PIXELS = 4096,

    /* Tensor cores truncate as they add, which a float32 result beside 16-bit types would show. */
    LONGEST_K = 1 << 16,
    LONGEST_TRUNCATED_K = 1 << 12,
};

/* Large slices need few launches, and small ones stay in the L2 cache. */
enum { LARGE_MEBIBYTES = 1024, SMALL_MEBIBYTES = 32 };

static Traits traits_of(const Problem *problem, const Device *device)
{
    const bool widens = problem->layouts[result_role(problem)].type != problem->type;
    return (Traits){
        .operand_type = problem->type,
        .pads_rows = true,
        .longest_k = widens ? LONGEST_TRUNCATED_K : LONGEST_K,
        .least_pixels = LEAST_PIXELS,
        .tiles = 2 * (int64_t)chip_of(device)->multiprocessors,
        .items = 1,
        .least_scratch = LEAST_SCRATCH,
        .most_scratch = MOST_SCRATCH,
        .slack = MATRIX_ALIGNMENT,
        .seconds = fal_gpu_gemm_seconds,
    };
}

static const char *check_limits(const Problem *problem, const Device *device)
{
    if (problem->type == FAL_BFLOAT16 && chip_of(device)->arch < 80)
        return "cuBLAS has no bfloat16 before Ampere";
    return fal_schedule_check_limits(problem, device);
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Traits traits = traits_of(problem, device);
    const int64_t staged =
        fal_schedule_propose(problem, device, &traits, LARGE_MEBIBYTES, shortlist);
    if (staged > (int64_t)SMALL_MEBIBYTES << 20)
        fal_schedule_propose(problem, device, &traits, SMALL_MEBIBYTES, shortlist);
}

static fal_status prepare(const Prepared *plan)
{
    GemmState *state = plan->state;
    const Traits traits = traits_of(plan->problem, plan->device);
    TRY(fal_schedule_make(plan, &traits, &state->schedule));
    return fal_gemm_acquire_kernels(plan);
}

static fal_status multiply(const Runner *runner, const GemmBatch *gemms)
{
    const CublasSetting setting = {runner->plan->problem->precision, runner->operands->stream,
                                   runner->workspace, (size_t)runner->schedule->scratch};
    return fal_cublas_multiply(runner->plan->shared, &setting, gemms);
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    static const Steps steps = {fal_gemm_launch_gather, multiply, fal_gemm_launch_epilogue};
    const GemmState *state = plan->state;
    char *workspace = operands->workspace;
    const Runner runner = {&steps, &state->schedule, plan, operands,
                           workspace + -(uintptr_t)workspace % MATRIX_ALIGNMENT};
    return fal_run_slices(&runner, 0, state->schedule.items);
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_STRICT},
    .state_size = sizeof(GemmState),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = fal_schedule_config_names,
    .prepare = prepare,
    .release = fal_release_plan_kernels,
    .run = run,
};

const Engine fal_gpu_gemm = {
    .name = "gemm",
    .passes = {&implementation, &implementation, &implementation},
    .open = fal_cublas_open,
    .close = fal_cublas_close,
};
