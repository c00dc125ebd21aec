/* The CPU's engines on stages/dense, against the definition of a problem. The cache is
 * made to look tiny, so that small problems are cut into blocks along every extent. */
#include "cpu/engines/engines.h"
#include "cpu/runtime/cpu.h"
#include "plan/config.h"
#include "plan/planner.h"
#include "support/reference.h"
#include "support/testing.h"

#include <math.h>

enum { MAX_PRODUCTS = 200000 }; /* of a problem; the reference takes them one at a time */

/* All results are multiples of 1/2, so a wrong product still shows. */
static const double SLACK = 1.0 / 32;

static const Axis UNIT = {1, 1, 1, 1, 1, 0};

static bool draw_axis(Axis *axis, fal_padding_mode mode, int64_t longest)
{
    *axis = (Axis){.input = draw(1, longest), .taps = draw(1, draw(0, 3) ? 3 : 11)};
    axis->stride = draw(0, 1) ? 1 : draw(1, 4);
    axis->dilation = draw(0, 1) ? 1 : draw(1, 4);
    if (draw(0, 5) > 0)
        return draw_padding(axis, mode, axis_reach(axis) + 1);
    const int64_t windows = draw(0, 1) ? 1 : draw(2, 5); /* that tile the axis */
    *axis = (Axis){windows * axis->taps, windows, axis->taps, windows > 1 ? axis->taps : 1, 1, 0};
    return true;
}

static bool try_problem(Problem *problem)
{
    *problem = (Problem){.pass = (fal_pass)draw(FAL_FORWARD, FAL_WEIGHT_GRAD)};
    problem->type = (fal_type)draw(FAL_FLOAT64, FAL_BFLOAT16);
    problem->padding_mode = (fal_padding_mode)(draw(0, 1) * draw(0, FAL_PAD_CIRCULAR));
    problem->activation = (fal_activation)draw(FAL_ACTIVATION_NONE, FAL_ACTIVATION_RELU);
    problem->threads = (int32_t)draw(1, draw(0, 3) ? 3 : 16);
    problem->groups = draw(0, 3) ? 1 : 2;
    problem->batch = draw(problem->pass == FAL_WEIGHT_GRAD && draw(0, 9) == 0 ? 0 : 1, 3);
    problem->in_channels = draw(problem->pass == FAL_FORWARD ? 0 : 1, draw(0, 1) ? 90 : 6);
    problem->out_channels = draw(problem->pass == FAL_INPUT_GRAD ? 0 : 1, draw(0, 1) ? 90 : 6);
    const int64_t long_axis = draw(0, 5);
    for (int a = 0; a < AXES; a++) {
        problem->axes[a] = UNIT;
        if ((a == long_axis || draw(0, 2) > 0) &&
            !draw_axis(&problem->axes[a], problem->padding_mode, a == long_axis ? 200 : 9))
            return false;
    }
    Problem filled = *problem;
    filled.batch += !filled.batch;
    filled.in_channels += !filled.in_channels;
    filled.out_channels += !filled.out_channels;
    return fal_problem_flops(&filled) <= 2 * MAX_PRODUCTS;
}

static Device *open_device(Isa isa)
{
    Device *device = NULL;
    setenv("FALTUNG_CPU_ISA", fal_isa_facts(isa)->name, true);
    assert_ok(fal_device_open("cpu", &(fal_context_options)FAL_CONTEXT_OPTIONS_INIT, &device));
    return device;
}

/* Every `step`th config. Returns how many it ran. */
static int check_configs(Device *device, const Engine *engine, const Sample *sample, int number,
                         int step)
{
    const Problem *problem = &sample->problem;
    Shortlist shortlist = {.limit = 64 << 20};
    if (fal_engine_declines(engine, problem, device))
        return 0;
    engine->passes[problem->pass]->propose(problem, device, &shortlist);
    int runs = 0;
    for (int i = number % step; i < shortlist.count; i += step, runs++) {
        const Prepared plan = {problem, &shortlist.best[i], .device = device};
        if (!matches_reference(sample, engine, plan, engine->nonlocal ? SLACK : 0))
            fail_msg(
                "case %d differs from the reference with %s:%s on %s", number, engine->name,
                fal_config_format(config_names_of(engine, problem), &plan.candidate->config).text,
                fal_isa_facts(cpu_isa(device))->name);
    }
    return runs;
}

/* In the tensor that is never multiplied by padding. */
static void poison_one_element(const Sample *sample)
{
    const Array *array = &sample->arrays[sample->problem.pass == FAL_INPUT_GRAD ? OUTPUT : INPUT];
    if (!array->values)
        return;
    array->values[draw(0, array->memory.count - 1)] = draw(0, 1) ? NAN : INFINITY;
    fal_store_doubles(&array->memory, array->values);
}

static void sweep(const Engine *engine, int count, int step, bool poisoned)
{
    for (Isa isa = 0; isa < ISAS; isa++) {
        if (!fal_isa_usable(isa))
            continue;
        Device *device = open_device(isa);
        int runs = 0;
        for (int number = 0; number < count; number++) {
            Problem problem;
            while (!try_problem(&problem))
                continue;
            ((Cpu *)device)->cache_bytes = (engine == &fal_cpu_direct ? 1024 : 8192) << draw(0, 6);
            Sample sample = draw_sample(&problem, (Arrangement)draw(ANY_STRIDES, CHANNELS_LAST));
            if (poisoned)
                poison_one_element(&sample);
            compute_reference(&sample);
            runs += check_configs(device, engine, &sample, number, step);
            free_sample(&sample);
        }
        device->ops->close(device);
        assert_true(runs >
                    (engine == &fal_cpu_winograd2 ? count / 2 : count)); /* it has few configs */
    }
}

TEST(direct_is_exact_on_small_integers)
{
    sweep(&fal_cpu_direct, 250, 2, false);
}

TEST(nan_and_infinity_reach_only_their_own_sums)
{
    sweep(&fal_cpu_direct, 80, 2, true);
}

TEST(winograd_is_close_on_small_integers)
{
    sweep(&fal_cpu_winograd, 200, 4, false);
}

/* Integer weights get plain sums, and the weight gradient's transforms are exact on these. */
TEST(winograd2_is_exact_on_small_integers)
{
    sweep(&fal_cpu_winograd2, 120, 1, false);
}

/* Runs the best config on tensors that each repeat one value. */
static float sum_repeated(Device *device, const Problem *problem, size_t limit)
{
    Shortlist shortlist = {.limit = limit};
    fal_cpu_direct.passes[FAL_FORWARD]->propose(problem, device, &shortlist);
    assert_true(shortlist.count > 0);
    const Candidate *candidate = &shortlist.best[0];
    const Prepared plan = {problem, candidate, device,
                           .state = calloc(1, fal_cpu_direct.passes[FAL_FORWARD]->state_size)};
    float values[] = {0.1F, 0.1F, 0.1F};
    void *packed = candidate->packed ? malloc(candidate->packed) : NULL;
    const Operands operands = {
        .data = {&values[INPUT], &values[WEIGHT], &values[OUTPUT]},
        .alpha = 1,
        .packed = packed,
        .workspace = candidate->workspace ? malloc(candidate->workspace) : NULL,
    };
    assert_ok(fal_cpu_direct.passes[FAL_FORWARD]->prepare(&plan));
    if (packed)
        assert_ok(fal_cpu_direct.passes[FAL_FORWARD]->pack(&plan, &values[WEIGHT], packed, NULL));
    assert_ok(fal_cpu_direct.passes[FAL_FORWARD]->run(&plan, &operands));
    free(operands.workspace);
    free(packed);
    free(plan.state);
    return values[result_role(problem)];
}

/* Equal terms are the worst case: a serial float32 sum of four million is wrong in its second
 * digit. The bound is the contract's. */
TEST(long_sums_stay_accurate)
{
    enum { TERMS = 1 << 22 };
    const Layout repeated = {.type = FAL_FLOAT32};
    const Problem base = {
        .type = FAL_FLOAT32,
        .threads = 1,
        .batch = 1,
        .groups = 1,
        .in_channels = 1,
        .out_channels = 1,
        .axes = {UNIT, UNIT, UNIT},
        .layouts = {repeated, repeated, repeated},
    };
    Problem problems[] = {base, base, base, base};
    problems[0].in_channels = TERMS;
    problems[1].pass = FAL_INPUT_GRAD;
    problems[1].out_channels = TERMS;
    problems[2].pass = FAL_WEIGHT_GRAD;
    problems[2].axes[WIDTH].input = problems[2].axes[WIDTH].output = TERMS;
    problems[3] = problems[2];
    problems[3].pass = FAL_BIAS_GRAD;
    problems[3].layouts[INPUT].type = 0;
    Device *device = open_device(ISA_AVX512);
    for (int i = 0; i < COUNT_OF(problems); i++) {
        const double expected = TERMS * (problems[i].pass == FAL_BIAS_GRAD ? 0.1 : 0.01);
        assert_true(fabs(sum_repeated(device, &problems[i], 0) / expected - 1) < 2e-5);
        assert_true(fabs(sum_repeated(device, &problems[i], 4 << 20) / expected - 1) < 2e-5);
    }
    device->ops->close(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(direct_is_exact_on_small_integers),
        cmocka_unit_test(nan_and_infinity_reach_only_their_own_sums),
        cmocka_unit_test(winograd_is_close_on_small_integers),
        cmocka_unit_test(winograd2_is_exact_on_small_integers),
        cmocka_unit_test(long_sums_stay_accurate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
