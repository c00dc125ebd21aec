/* The norm engine: norms with their activations, their gradients, and moments. See tiling.h. */
#include "cpu/engines/norm/task.h"
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/pages.h"

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    for (int split = 0; split <= 1; split++) {
        for (int partial_grads = 0; partial_grads <= 1; partial_grads++) {
            Candidate candidate = {.config = {{[SPLIT] = split, [PARTIAL_GRADS] = partial_grads}}};
            Tiling tiling;
            if (fal_norm_tiling(problem, device, &candidate, &tiling))
                fal_shortlist_add(shortlist, &candidate);
        }
    }
}

CONFIG_NAMES("split", "partial_grads")

static fal_status prepare(const Prepared *plan)
{
    Tiling *tiling = plan->state;
    Candidate candidate = *plan->candidate;
    fal_norm_tiling(plan->problem, plan->device, &candidate, tiling);
    fal_cpu_reserve(plan, tiling->work);
    fal_cpu_reserve(plan, tiling->merge_work);
    fal_cpu_reserve(plan, tiling->grad_work);
    return FAL_OK;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const Problem *problem = plan->problem;
    const Isa isa = cpu_isa(plan->device);
    const NormPointwise *pointwise = SIMD_PICK(fal_norm_pointwise, isa, problem->type);
    const Run run = {
        .problem = problem,
        .tiling = plan->state,
        .operands = operands,
        .moments = SIMD_PICK(fal_norm_moments, isa, problem->type),
        .pointwise = pointwise,
        .pixels = SIMD_PICK(fal_norm_pixels, isa, problem->type),
        .loops = pointwise->loops_for(problem->activation),
        .mover = SIMD_PICK(fal_mover, isa, problem->type),
    };
    if (problem->pass == FAL_NORM_BACKWARD) {
        fal_cpu_map_tensor(plan, operands, INPUT_GRAD, run.tiling->work);
        fal_cpu_map_tensor(plan, operands, ADDEND_GRAD, run.tiling->work);
        fal_cpu_norm_backward(plan, &run);
    } else {
        fal_cpu_map_tensor(plan, operands, OUTPUT, run.tiling->work);
        fal_cpu_norm_forward(plan, &run);
    }
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES},
    .state_size = sizeof(Tiling),
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .run = run,
};

const Engine fal_cpu_norm = {
    .name = "norm",
    .passes = {[FAL_NORM_FORWARD] = &implementation,
               [FAL_NORM_BACKWARD] = &implementation,
               [FAL_MOMENTS] = &implementation},
};
