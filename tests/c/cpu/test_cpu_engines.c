/* Every engine in the CPU's table against the definition, with each instruction set that the
 * processor has. It needs no Python, so it also runs under an emulator and ThreadSanitizer. */
#include "cpu/engines/engines.h"
#include "cpu/runtime/cpu.h"
#include "plan/config.h"
#include "plan/planner.h"
#include "support/reference.h"
#include "support/testing.h"

#include <math.h>

enum {
    MAX_PRODUCTS = 300000, /* of a problem; the reference takes them one at a time */
    PRODUCT_PASSES = 3,
};

/* All results are multiples of 1/2, so a wrong product still shows. */
static const double SLACK = 1.0 / 32;

typedef struct {
    Device *devices[ISAS]; /* NULL if the processor lacks it */
    Opened opened[ISAS][MAX_ENGINES];
    bool present[ISAS][MAX_ENGINES];
    int runs[ISAS][MAX_ENGINES][PRODUCT_PASSES];
} Bench;

typedef enum { ANY_GEOMETRY, DENSE, NARROW_GROUPS, FAMILIES } Family;

static bool draw_axis(Axis *axis, Family family, int rank, fal_padding_mode mode)
{
    static const int64_t longest[] = {300, 40, 12};
    *axis = (Axis){.input = draw(1, longest[rank - 1]), .taps = 3, .stride = 1, .dilation = 1};
    if (family != DENSE || draw(0, 3) == 0) {
        axis->taps = draw(1, draw(0, 2) ? 3 : 16 / rank + 1);
        axis->stride = draw(0, 2) ? 1 : draw(2, 4);
        axis->dilation = draw(0, 2) ? 1 : draw(2, 3);
    }
    return draw_padding(axis, mode, axis_reach(axis));
}

static bool try_problem(Problem *problem, Family family, fal_pass pass)
{
    *problem = (Problem){.pass = pass};
    problem->type = (fal_type)draw(FAL_FLOAT64, FAL_BFLOAT16);
    problem->padding_mode = (fal_padding_mode)(draw(0, 1) * draw(0, FAL_PAD_CIRCULAR));
    problem->activation = pass != FAL_WEIGHT_GRAD && draw(0, 3) == 0 ? FAL_ACTIVATION_RELU : 0;
    problem->threads = (int32_t)draw(1, 3);
    problem->batch = draw(1, 2);
    problem->groups = family == DENSE ? 1 : draw(1, family == NARROW_GROUPS ? 70 : 3);
    const int64_t widest = family == DENSE ? 40 : family == NARROW_GROUPS && draw(0, 1) ? 1 : 5;
    problem->in_channels = draw(1, widest);
    problem->out_channels = draw(1, widest);
    const int rank = (int)draw(1, AXES);
    for (int a = 0; a < AXES; a++) {
        problem->axes[a] = (Axis){1, 1, 1, 1, 1, 0};
        if (a >= AXES - rank && !draw_axis(&problem->axes[a], family, rank, problem->padding_mode))
            return false;
    }
    return fal_problem_flops(problem) <= 2 * MAX_PRODUCTS;
}

/* The best config, and one of the others. */
static void check_engine(Bench *bench, Isa isa, int row, const Sample *sample, int number)
{
    Device *device = bench->devices[isa];
    const Engine *engine = device->engines[row];
    const Problem *problem = &sample->problem;
    void *shared = bench->opened[isa][row].shared;
    Shortlist shortlist = {.limit = 64 << 20, .shared = engine->opt_in ? shared : NULL};
    if (!bench->present[isa][row] || fal_engine_declines(engine, problem, device))
        return;
    engine->passes[problem->pass]->propose(problem, device, &shortlist);
    for (int i = 0; i < min64(shortlist.count, 2); i++) {
        const Candidate *candidate = &shortlist.best[i ? 1 + number % (shortlist.count - 1) : 0];
        const Prepared plan = {problem, candidate, device, .shared = shared};
        const double slack = problem->precision == FAL_PRECISION_STRICT ? 0 : SLACK;
        if (!matches_reference(sample, engine, plan, slack))
            fail_msg("case %d differs from the reference with %s:%s on %s", number, engine->name,
                     fal_config_format(config_names_of(engine, problem), &candidate->config).text,
                     fal_isa_facts(isa)->name);
        bench->runs[isa][row][problem->pass]++;
    }
}

static void check_configs(Device *device, const Engine *engine, const Sample *sample)
{
    Shortlist shortlist = {.limit = 64 << 20};
    engine->passes[sample->problem.pass]->propose(&sample->problem, device, &shortlist);
    assert_true(shortlist.count > 0);
    for (int i = 0; i < shortlist.count; i++) {
        const Prepared plan = {&sample->problem, &shortlist.best[i], .device = device};
        assert_true(matches_reference(sample, engine, plan, 0));
    }
}

/* In the tensor that is never multiplied by padding. */
static void poison_one_element(const Sample *sample)
{
    const Array *array = &sample->arrays[sample->problem.pass == FAL_INPUT_GRAD ? OUTPUT : INPUT];
    array->values[draw(0, array->memory.count - 1)] = draw(0, 1) ? NAN : INFINITY;
    fal_store_doubles(&array->memory, array->values);
}

static void sweep(Bench *bench, int count, fal_precision precision, bool poisoned)
{
    for (int number = 0; number < count; number++) {
        Problem problem;
        while (!try_problem(&problem, number / PRODUCT_PASSES % FAMILIES, number % PRODUCT_PASSES))
            continue;
        problem.precision = precision;
        Sample sample = draw_sample(&problem, (Arrangement)draw(ANY_STRIDES, CHANNELS_LAST));
        if (poisoned)
            poison_one_element(&sample);
        compute_reference(&sample);
        for (Isa isa = 0; isa < ISAS; isa++)
            for (int row = 0; bench->devices[isa] && bench->devices[isa]->engines[row]; row++)
                check_engine(bench, isa, row, &sample, number);
        free_sample(&sample);
    }
}

/* Such a source may be read in place, and AddressSanitizer sees any step beyond its ends. */
static void every_config_of_depthwise_layers_in_whole_vectors(void **state)
{
    Bench *bench = *state;
    for (int number = 0; number < 45; number++) {
        Problem problem;
        while (!try_problem(&problem, NARROW_GROUPS, number % PRODUCT_PASSES) ||
               problem.axes[DEPTH].input > 1 || problem.groups < 16)
            continue;
        problem.type = number % 2 ? FAL_FLOAT32 : FAL_FLOAT64;
        problem.padding_mode = FAL_PAD_ZEROS;
        problem.groups = 16;
        problem.in_channels = problem.out_channels = 1;
        Sample sample = draw_sample(&problem, CHANNELS_LAST);
        compute_reference(&sample);
        for (Isa isa = 0; isa < ISAS; isa++)
            if (bench->devices[isa])
                check_configs(bench->devices[isa], &fal_cpu_depthwise, &sample);
        free_sample(&sample);
    }
}

/* Every other one is a box. Padding may be of any width. */
static bool try_filter(Problem *problem, int number)
{
    if (!try_problem(problem, NARROW_GROUPS, FAL_FORWARD))
        return false;
    problem->groups = draw(0, 2) ? 1 : 2;
    problem->in_channels = problem->out_channels = 1;
    problem->padding_mode = (fal_padding_mode)draw(FAL_PAD_ZEROS, FAL_PAD_SYMMETRIC);
    problem->padding_filled = problem->padding_mode == FAL_PAD_ZEROS;
    problem->skips_zero_taps = draw(0, 1);
    const int64_t along = draw(DEPTH, WIDTH);
    for (int a = 0; a < AXES; a++) {
        Axis *axis = &problem->axes[a];
        const int64_t taps = a == along ? draw(2, 70) : number % 2 ? 1 : draw(1, 2);
        *axis = (Axis){axis->input, axis->input, taps, 1, 1, draw(0, taps - 1)};
    }
    return fal_problem_flops(problem) <= MAX_PRODUCTS;
}

static void every_config_of_filters(void **state)
{
    Bench *bench = *state;
    for (int number = 0; number < 60; number++) {
        Problem problem;
        while (!try_filter(&problem, number))
            continue;
        Sample sample = draw_sample(&problem, (Arrangement)draw(ANY_STRIDES, CHANNELS_LAST));
        sample.problem.scaled = sample.operands.alpha != 1;
        sample.operands.padding_value = 2;
        for (int a = 0; a < AXES && number % 2; a++)
            sample.problem.layouts[WEIGHT].strides[SPATIAL + a] = 0;
        poison_one_element(&sample);
        compute_reference(&sample);
        for (Isa isa = 0; isa < ISAS; isa++) {
            if (bench->devices[isa])
                check_configs(bench->devices[isa], &fal_cpu_depthwise, &sample);
            if (bench->devices[isa] && number % 2)
                check_configs(bench->devices[isa], &fal_cpu_box, &sample);
        }
        free_sample(&sample);
    }
}

/* The others are for boxes, norms and upsampling. */
static bool is_general(const Engine *engine)
{
    return engine->passes[FAL_INPUT_GRAD] && strcmp(engine->name, "upsample") != 0;
}

static void every_engine_serves_every_pass(void **state)
{
    Bench *bench = *state;
    sweep(bench, 270, FAL_PRECISION_DEFAULT, false);
    for (Isa isa = 0; isa < ISAS; isa++)
        for (int row = 0; fal_cpu_engines[row]; row++)
            for (int pass = 0; pass < PRODUCT_PASSES && is_general(fal_cpu_engines[row]); pass++)
                assert_int_equal(bench->runs[isa][row][pass] > 0, bench->present[isa][row]);
}

static void small_integers_are_exact_under_strict(void **state)
{
    sweep(*state, 90, FAL_PRECISION_STRICT, false);
}

static void nan_and_infinity_reach_only_their_own_sums_under_strict(void **state)
{
    sweep(*state, 90, FAL_PRECISION_STRICT, true);
}

/* An engine whose library is missing is left out. */
static int open_devices(void **state)
{
    static Bench bench;
    *state = &bench;
    for (Isa isa = 0; isa < ISAS; isa++) {
        if (!fal_isa_usable(isa))
            continue;
        setenv("FALTUNG_CPU_ISA", fal_isa_facts(isa)->name, true);
        assert_ok(fal_device_open("cpu", &(fal_context_options)FAL_CONTEXT_OPTIONS_INIT,
                                  &bench.devices[isa]));
        Device *device = bench.devices[isa];
        assert_int_equal(cpu_isa(device), isa);
        Instructions *instructions = &((Cpu *)device)->instructions;
        if (isa == ISA_PLAIN) /* it gets the model of AMX */
            *instructions = (Instructions){ISA_PLAIN, BF16_TILES, true, "plain"};
        for (int row = 0; device->engines[row]; row++) {
            const Engine *engine = device->engines[row];
            bench.present[isa][row] =
                engine == &fal_cpu_bf16
                    ? instructions->unit != BF16_NONE
                    : !engine->open || engine->open(device, &bench.opened[isa][row]) == FAL_OK;
        }
    }
    return 0;
}

static int close_devices(void **state)
{
    Bench *bench = *state;
    for (Isa isa = 0; isa < ISAS; isa++) {
        Device *device = bench->devices[isa];
        for (int row = 0; device && device->engines[row]; row++)
            if (bench->present[isa][row] && device->engines[row]->close)
                device->engines[row]->close(device, bench->opened[isa][row].shared);
        if (device)
            device->ops->close(device);
    }
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_engine_serves_every_pass),
        cmocka_unit_test(every_config_of_depthwise_layers_in_whole_vectors),
        cmocka_unit_test(every_config_of_filters),
        cmocka_unit_test(small_integers_are_exact_under_strict),
        cmocka_unit_test(nan_and_infinity_reach_only_their_own_sums_under_strict),
    };
    return cmocka_run_group_tests(tests, open_devices, close_devices);
}
