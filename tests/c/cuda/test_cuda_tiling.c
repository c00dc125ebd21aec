/* The halo engine's tilings, which need neither a driver nor a compiler. */
#include "cuda/device/hopper.h"
#include "cuda/engines/engines.h"
#include "cuda/engines/halo/forward_tiling.h"
#include "cuda/engines/halo/weight_grad_tiling.h"
#include "cuda/engines/portable/tiling.h"
#include "plan/planner.h"
#include "support/testing.h"

static const Gpu h100 = {
    .device.arch = 90,
    .chip = {90, 132, 227 << 10, 50 << 20, 1.7e9, 3e12, 4e-6, {128, 64, 128, 2048}}};

static const char *declines(const Problem *problem)
{
    return fal_engine_declines(&fal_gpu_halo, problem, &h100.device);
}

static void set_dense(Problem *problem, Role role, bool channels_last)
{
    static const int inner_first[2][DIMS] = {{4, 3, 2, 1, 0}, {1, 4, 3, 2, 0}};
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    problem->layouts[role] = (Layout){.type = problem->type, .alignment = MAX_ALIGNMENT};
    int64_t stride = 1;
    for (int i = 0; i < DIMS; i++) {
        const int dim = inner_first[channels_last][i];
        problem->layouts[role].strides[dim] = shape[dim] > 1 ? stride : 0;
        stride *= shape[dim];
    }
}

/* An aligned dense layer, with up to 2^40 elements. */
static Problem draw_problem(fal_pass pass)
{
    Problem problem = {.pass = pass,
                       .type = FAL_BFLOAT16,
                       .batch = draw(1, 3),
                       .groups = 1,
                       .in_channels = 8 * draw(1, 40),
                       .out_channels = 8 * draw(1, 40)};
    for (int i = 0; i < AXES; i++) {
        Axis *axis = &problem.axes[i];
        *axis = (Axis){.taps = draw(1, 3), .stride = 1, .dilation = 1, .before = draw(0, 4)};
        axis->dilation = axis->taps > 1 ? draw(1, 3) : 1;
        axis->input = 8 * draw(1, draw(0, 1) ? 4 : 128);
        axis->output = axis->input + 8 * draw(0, 1);
    }
    for (Role role = INPUT; role <= OUTPUT; role++)
        set_dense(&problem, role, draw(0, 1));
    return problem;
}

static void check_box(const Box *box)
{
    const int line = (box->order == ORDER_LAST ? box->channels : box->columns) * HALF_BYTES;
    assert_in_range(box->rows, 1, MAX_BOX);
    assert_in_range(box->columns, 1, MAX_BOX);
    if (box->swizzled)
        assert_true(line == 32 || line == 64 || line == 128);
    else
        assert_int_equal(line % 32, 16);
}

static void check_registers(int consumers, int consumer, int producer)
{
    assert_true(consumer % 8 == 0 && producer % 8 == 0 && consumer <= 256);
    assert_in_range(consumers * consumer + producer, 0,
                    512 / (consumers + 1) / 8 * 8 * (consumers + 1));
}

TEST(forward_tilings_fit_and_cover)
{
    int legal = 0;
    for (int round = 0; round < 20000; round++) {
        const Problem problem = draw_problem(draw(0, 1) ? FAL_FORWARD : FAL_INPUT_GRAD);
        assert_null(declines(&problem));
        const Forward pass = fal_halo_forward_of(&problem);
        const ForwardConfig config = {.block_n = 32 * (int)draw(1, 4),
                                      .block_k = 16 << draw(0, 2),
                                      .depth_in_n = (int)draw(0, 1),
                                      .resident = (int)draw(0, 1),
                                      .consumers = (int)draw(2, 3),
                                      .patches = 1 << draw(0, 2),
                                      .patches_w = 1 << draw(0, 3)};
        ForwardTiling t;
        if (!fal_halo_forward_tile(&pass, &h100.chip, &config, &t))
            continue;
        legal++;
        check_box(&t.box);
        check_registers(config.consumers, t.registers.consumer, t.registers.producer);
        assert_in_range(t.shared_bytes, t.barriers_at, h100.chip.shared_bytes);
        assert_int_equal(t.stage_bytes % TILE_ALIGN, 0);
        assert_int_equal(t.boxes_at % 128, 0);
        if (pass.input_order == ORDER_FIRST) {
            assert_int_equal((pass.axes[WIDTH].before + t.box_lead) % VECTOR, 0);
            assert_true(t.box.columns >= t.box_lead + t.columns);
        }
        assert_in_range(t.tiles[DEPTH] * t.slab - pass.axes[DEPTH].output, 0, t.slab - 1);
        assert_true(!config.resident || t.grid % t.n_blocks == 0);
    }
    assert_true(legal > 1000);
}

TEST(weight_grad_tilings_fit_and_cover)
{
    int legal = 0;
    for (int round = 0; round < 20000; round++) {
        const Problem problem = draw_problem(FAL_WEIGHT_GRAD);
        assert_null(declines(&problem));
        const WeightGradConfig config = {.a_block = 16 << draw(0, 2),
                                         .b_block = 16 << draw(0, 2),
                                         .planes = draw(0, 1) ? 1 : (int)problem.axes[DEPTH].taps,
                                         .rows = 1 << draw(0, 4),
                                         .columns = 16 << draw(0, 2)};
        WeightGradTiling t;
        if (!fal_halo_weight_grad_tile(&problem, &h100.chip, &config, &t))
            continue;
        legal++;
        check_box(&t.a.box);
        check_box(&t.b.box);
        check_registers(t.consumers, t.registers.consumer, t.registers.producer);
        assert_in_range(t.shared_bytes, 1, h100.chip.shared_bytes);
        assert_int_equal(config.rows * config.columns / 16 % t.batch, 0);
        if (t.a.box.order == ORDER_FIRST)
            assert_int_equal((t.start[WIDTH] - t.a_lead) % VECTOR, 0);
        assert_true(t.split_size >=
                    problem.in_channels * problem.out_channels * fal_problem_taps(&problem));
    }
    assert_true(legal > 1000);
}

static void assert_staged(const Problem *problem)
{
    Shortlist shortlist = {.limit = (size_t)1 << 50};
    assert_null(declines(problem));
    fal_gpu_halo.passes[problem->pass]->propose(problem, &h100.device, &shortlist);
    assert_true(shortlist.count > 0);
    for (int i = 0; i < shortlist.count; i++)
        assert_int_equal(shortlist.best[i].config.values[0], 1 << INPUT);
}

/* Each of these would fault in TMA, and a fault loses the process its GPU. */
TEST(what_tma_cannot_read_is_staged)
{
    Problem good = draw_problem(FAL_FORWARD);
    for (int i = 0; i < AXES; i++)
        good.axes[i].input = good.axes[i].output = 32;
    set_dense(&good, INPUT, false);
    const struct {
        int dim;
        int64_t stride;
    } changes[] = {{SPATIAL + WIDTH, 2},
                   {SPATIAL + HEIGHT, 1028},
                   {SPATIAL + HEIGHT, -1024},
                   {SPATIAL + DEPTH, 0},
                   {CHANNEL, (int64_t)1 << 39}};
    for (int i = 0; i < COUNT_OF(changes); i++) {
        Problem problem = good;
        problem.layouts[INPUT].strides[changes[i].dim] = changes[i].stride;
        assert_staged(&problem);
    }
    Problem misaligned = good;
    misaligned.layouts[INPUT].alignment = 8;
    assert_staged(&misaligned);
    Problem far = good;
    far.axes[DEPTH].before = (int64_t)1 << 31;
    assert_non_null(declines(&far));
}

TEST(other_chips_get_nothing_of_hoppers)
{
    static const int archs[] = {75, 80, 89, 100, 103, 120};
    int configs = 0;
    for (int round = 0; round < 120; round++) {
        Gpu gpu = h100;
        gpu.device.arch = gpu.chip.arch = archs[round % COUNT_OF(archs)];
        Problem problem = draw_problem((fal_pass)draw(FAL_FORWARD, FAL_WEIGHT_GRAD));
        problem.type = (fal_type)draw(FAL_FLOAT64, FAL_BFLOAT16);
        problem.precision = (fal_precision)draw(FAL_PRECISION_DEFAULT, FAL_PRECISION_STRICT);
        for (Role role = INPUT; role <= OUTPUT; role++)
            problem.layouts[role].type = problem.type;
        assert_non_null(fal_engine_declines(&fal_gpu_halo, &problem, &gpu.device));
        assert_non_null(fal_engine_declines(&fal_gpu_implicit, &problem, &gpu.device));
        Shortlist shortlist = {.limit = (size_t)1 << 50};
        fal_gpu_portable.passes[problem.pass]->propose(&problem, &gpu.device, &shortlist);
        for (int i = 0; i < shortlist.count; i++, configs++) {
            const PortableConfig config = {.config = shortlist.best[i].config};
            assert_in_range(config.unit, UNIT_FMA, gpu.chip.arch < 80 ? UNIT_FMA : UNIT_MMA);
        }
    }
    assert_true(configs > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forward_tilings_fit_and_cover),
        cmocka_unit_test(weight_grad_tilings_fit_and_cover),
        cmocka_unit_test(what_tma_cannot_read_is_staged),
        cmocka_unit_test(other_chips_get_nothing_of_hoppers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
