/* Each refusal of docs/contract.md: its status, its words, and that nothing ran. */
#include "problem/arguments.h"
#include "problem/tensor.h"
#include "support/fake.h"
#include "support/testing.h"

#include <math.h>

/* Makes the changes, which are expressions, to a good call `s`. */
#define CHECK(pass, status, words, ...)                                                            \
    do {                                                                                           \
        Sample s = make_sample();                                                                  \
        __VA_ARGS__;                                                                               \
        assert_fails(call_pass(&s, pass), status, words);                                          \
        assert_int_equal(fake.runs + fake.packs > 0, (status) == FAL_OK);                          \
        fake.runs = fake.packs = 0;                                                                \
    } while (0)
#define REFUSE(words, ...) CHECK(FAL_FORWARD, FAL_INVALID_VALUE, words, __VA_ARGS__)
#define REFUSE_TYPE(pass, words, ...) CHECK(pass, FAL_INVALID_TYPE, words, __VA_ARGS__)
#define ACCEPT(pass, ...) CHECK(pass, FAL_OK, "", __VA_ARGS__)

static void make_half(Sample *s)
{
    s->input.type = s->weight.type = s->output.type = FAL_FLOAT16;
}

static void transpose(Sample *s)
{
    const fal_tensor input = s->input;
    s->input = s->output;
    s->output = input;
    s->bias.shape[0] = 4;
    s->conv.transposed = 1;
}

/* Pads the height, whose size is 6, after its end. */
static void pad(Sample *s, fal_padding_mode mode, int64_t amount)
{
    s->conv.padding_mode = mode;
    s->conv.after[0] = amount;
    s->output.shape[2] += amount;
    assert_ok(fal_tensor_dense(&s->output, NULL));
}

TEST(ranks_and_shapes)
{
    REFUSE("input has rank 9", s.input.rank = 9);
    REFUSE("input has rank -1", s.input.rank = -1);
    REFUSE("must have rank 4, or 3 without a batch axis", s.input.rank = 2);
    REFUSE("weight has shape (6, 4) of rank 2", s.weight.rank = 2);
    REFUSE("must not be negative", s.input.shape[0] = -2);
    REFUSE("at least 1 tap", s.weight.shape[3] = 0);
    REFUSE("spatial size must be at least 1", s.input.shape[2] = 0, s.conv.after[0] = 6);
    REFUSE("it must be at least 7, the reach", s.conv.dilation[0] = 3);
    REFUSE("5 channels", s.input.shape[1] = 5);
    REFUSE("bias has shape (5), but must be (6)", s.bias.shape[0] = 5);
    REFUSE("bias has shape (6, 0)", s.bias.rank = 2);
    REFUSE("it must be (2, 6, 4, 6)", s.output.shape[3] = 5);
    REFUSE("it must be (2, 6, 4, 6)", s.output.rank = 3);
    REFUSE("addend has shape (2, 4, 6, 8), but must be (2, 6, 4, 6)", s.options.addend = &s.input);
}

TEST(gradients_are_named_as_the_caller_names_them)
{
    const fal_status bad = FAL_INVALID_VALUE;
    CHECK(FAL_INPUT_GRAD, bad, "for input_grad of shape (2, 4, 6, 7)", s.input.shape[3] = 7);
    CHECK(FAL_WEIGHT_GRAD, bad, "weight_grad of shape (6, 4, 3, 2)", s.weight.shape[3] = 2);
    CHECK(FAL_WEIGHT_GRAD, bad, "output_grad has shape (1, 6, 4, 6)", s.output.shape[0] = 1);
    CHECK(FAL_BIAS_GRAD, bad, "bias_grad has shape (5)", s.bias.shape[0] = 5);
    CHECK(FAL_BIAS_GRAD, bad, "output_grad has shape (2, 6) of rank 2", s.output.rank = 2);
    CHECK(FAL_BIAS_GRAD, bad, "spatial size", s.output.shape[3] = 0);
    CHECK(FAL_INPUT_GRAD, bad, "activation is 1", s.options.activation = FAL_ACTIVATION_RELU);
}

TEST(geometry)
{
    REFUSE("stride is (1, 0), but must be at least 1", s.conv.stride[1] = 0);
    REFUSE("dilation is (-1, 1)", s.conv.dilation[0] = -1);
    REFUSE("groups is 0", s.conv.groups = 0);
    REFUSE("groups is 4, but must divide the 6", s.conv.groups = 4, s.weight.shape[1] = 1);
    REFUSE("padding before is (0, -1)", s.conv.before[1] = -1);
    REFUSE("padding after is (-1, 0)", s.conv.after[0] = -1);
    REFUSE("beside padding \"valid\"", s.conv.padding = FAL_PADDING_VALID, s.conv.after[0] = 1);
    REFUSE("padding is 6", s.conv.padding = 6);
    REFUSE("padding_mode is 5", s.conv.padding_mode = 5);
    REFUSE("upsample is (0, 3), but must be 1 or 2", s.conv.upsample[1] = 3);
    REFUSE("upsample is (-1, 0)", s.conv.upsample[0] = -1);
    REFUSE("it must be (2, 6, 10, 6)", s.conv.upsample[0] = 2);
    REFUSE("beside padding_mode \"reflect\"", pad(&s, FAL_PAD_REFLECT, 1),
           s.conv.padding_value = NAN);
    REFUSE("conv.reserved is 1", s.conv.reserved = 1);
}

TEST(padding_may_be_wider_than_the_input)
{
    static const int64_t narrow[] = {
        [FAL_PAD_REFLECT] = 5, [FAL_PAD_CIRCULAR] = 6, [FAL_PAD_SYMMETRIC] = 6};
    for (fal_padding_mode mode = FAL_PAD_ZEROS; mode <= FAL_PAD_SYMMETRIC; mode++) {
        for (int64_t amount = 5; amount <= 7; amount++) {
            ACCEPT(FAL_FORWARD, pad(&s, mode, amount));
            assert_int_equal(fal_has_wide_padding(&trace.problem),
                             narrow[mode] && amount > narrow[mode]);
        }
    }
}

TEST(options_of_the_forward_pass)
{
    const fal_status bad = FAL_INVALID_VALUE;
    fal_tensor moments = TENSOR(2, 1, 6);
    fal_tensor five = TENSOR(5);
    moments.data = &arena[SPARE];
    REFUSE("scale has shape (5), but must be (6)", s.options.scale = &five);
    REFUSE("or (1)", s.options.activation = FAL_ACTIVATION_SNAKE,
           s.options.activation_weight = &five);
    REFUSE("\"snake\" needs one", s.options.activation = FAL_ACTIVATION_SNAKE);
    REFUSE("\"none\" takes none", s.options.activation_weight = &s.bias);
    REFUSE("moments has shape (6), but must be (2, 2, 6)", s.options.moments = &s.bias);
    CHECK(FAL_INPUT_GRAD, bad, "options.scale is given", s.options.scale = &s.bias);
    CHECK(FAL_WEIGHT_GRAD, bad, "options.moments is given", s.options.moments = &moments);

    ACCEPT(FAL_FORWARD, s.options.moments = &moments);
    REFUSE("has no mean", s.options.moments = &moments, s.input.shape[0] = s.output.shape[0] = 0);
    REFUSE("moments overlaps bias", s.options.moments = &moments, s.bias.data = &arena[SPARE + 11]);
    REFUSE("output overlaps moments", s.options.moments = &moments, s.output.data = moments.data);
    REFUSE("output overlaps scale", five = s.bias, five.data = s.output.data,
           s.options.scale = &five);
}

TEST(transposed_geometry)
{
    REFUSE("unless the convolution is transposed", s.conv.output_padding[0] = 1);
    ACCEPT(FAL_FORWARD, transpose(&s));
    REFUSE("output_padding is (-1, 0)", transpose(&s), s.conv.output_padding[0] = -1);
    REFUSE("smaller than the stride", transpose(&s), s.conv.output_padding[0] = 1);
    REFUSE("must be 0 beside padding \"same\"", transpose(&s), s.conv.stride[0] = 2,
           s.conv.output_padding[0] = 1, s.conv.padding = FAL_PADDING_SAME);
    REFUSE("must be \"zeros\"", transpose(&s), s.conv.padding_mode = FAL_PAD_REFLECT);
    REFUSE("1 in a transposed", transpose(&s), s.conv.upsample[0] = 2);
    REFUSE("padding_value is 1", transpose(&s), s.conv.padding_value = 1);
    REFUSE("skip_zero_taps is set", transpose(&s), s.conv.skip_zero_taps = 1);
    REFUSE("must be below 6", transpose(&s), s.conv.before[0] = 6);
}

TEST(types)
{
    REFUSE_TYPE(FAL_FORWARD, "input has type 0", s.input.type = 0);
    REFUSE_TYPE(FAL_FORWARD, "output has type 5", s.output.type = 5);
    REFUSE_TYPE(FAL_FORWARD, "weight has type float64, but must be float32, like input",
                s.weight.type = FAL_FLOAT64);
    REFUSE_TYPE(FAL_FORWARD, "bias has type float16", s.bias.type = FAL_FLOAT16);
    REFUSE_TYPE(FAL_FORWARD, ", or float32", make_half(&s), s.bias.type = FAL_BFLOAT16);
    REFUSE_TYPE(FAL_FORWARD, "weight has", make_half(&s), s.weight.type = FAL_BFLOAT16);
    REFUSE_TYPE(FAL_INPUT_GRAD, "input_grad has", make_half(&s), s.input.type = FAL_FLOAT32);
    REFUSE_TYPE(FAL_WEIGHT_GRAD, "addend has", make_half(&s), s.options.addend = &s.bias);
    ACCEPT(FAL_FORWARD, make_half(&s));
    ACCEPT(FAL_FORWARD, make_half(&s), s.weight.type = FAL_FLOAT32);
    ACCEPT(FAL_WEIGHT_GRAD, make_half(&s), s.weight.type = FAL_FLOAT32);
    ACCEPT(FAL_BIAS_GRAD, make_half(&s));
}

TEST(pointers)
{
    REFUSE("input has a NULL pointer", s.input.data = NULL);
    REFUSE("bias has a NULL pointer", s.bias.data = NULL);
    REFUSE("aligned to 4 bytes", s.weight.data = (char *)s.weight.data + 2);
    REFUSE("address space", s.input.strides[0] = -(INT64_C(1) << 57));
    REFUSE("in memory of the device fake", fake.foreign = s.bias.data);

    Sample trusted = make_sample();
    fake.foreign = trusted.bias.data;
    trusted.options.trusted_pointers = 1;
    assert_ok(fal_bias_grad(fake.context, &trusted.output, &trusted.bias, &trusted.options));
    fake.foreign = NULL;

    const Sample s = make_sample();
    assert_refused(fal_bias_grad(NULL, &s.output, &s.bias, NULL), "context is NULL");
    assert_refused(fal_bias_grad(fake.context, NULL, &s.bias, NULL), "output_grad is NULL");
    assert_refused(fal_bias_grad(fake.context, &s.output, NULL, NULL), "bias_grad is NULL");
}

TEST(overflows)
{
    REFUSE("size overflows", s.input.shape[0] = s.output.shape[0] = INT64_C(1) << 56);
    REFUSE("span overflows", s.input.strides[1] = INT64_MIN);
    REFUSE("span overflows", s.input.strides[0] = s.input.strides[1] = INT64_C(1) << 56);
    REFUSE("reach of 3 taps overflows", s.conv.dilation[0] = INT64_MAX);
    REFUSE("overflows", s.conv.before[0] = INT64_MAX);
    REFUSE("padded size overflows", s.conv.before[0] = MAX_EXTENT);
    REFUSE("overflows", transpose(&s), s.conv.stride[0] = INT64_MAX);
    REFUSE("channel count overflows", s.weight.shape[0] = 0, s.conv.groups = INT64_MAX);
}

/* Makes the input and output alternate elements of one array. */
static void interleave(Sample *s, int offset)
{
    for (int d = 0; d < 4; d++) {
        s->input.strides[d] *= 2;
        s->output.strides[d] = s->input.strides[d];
    }
    s->input.strides[0] = s->output.strides[0] = 576;
    s->input.data = &arena[SPARE];
    s->output.data = &arena[SPARE + offset];
}

TEST(overlaps)
{
    REFUSE("output overlaps input", s.output.data = &arena[383]);
    ACCEPT(FAL_FORWARD, s.output.data = &arena[384]);
    REFUSE("output overlaps weight", s.conv.flip = 1, s.output.data = &arena[1024 - 287]);
    ACCEPT(FAL_FORWARD, s.conv.flip = 1, s.output.data = &arena[1024 + 216]);
    REFUSE("output overlaps bias", s.bias.data = &arena[3072 + 292], s.bias.strides[0] = -1);
    REFUSE("overlap itself", s.output.strides[0] = 0);
    REFUSE("overlap itself", s.output.strides[2] = 5);
    ACCEPT(FAL_FORWARD, s.output.strides[2] = 2, s.output.strides[3] = 9, s.output.strides[1] = 52,
           s.output.strides[0] = -312);
    ACCEPT(FAL_FORWARD, s.weight.data = s.input.data, s.input.strides[0] = 0);
    ACCEPT(FAL_FORWARD, interleave(&s, 1));
    REFUSE("output overlaps input", interleave(&s, 2));

    fal_tensor addend = make_sample().output;
    ACCEPT(FAL_FORWARD, s.options.addend = &addend, s.options.beta = 1);
    assert_ok(fal_tensor_channels_last(&addend, NULL));
    REFUSE("output overlaps addend", s.options.addend = &addend, s.options.beta = 1);
    ACCEPT(FAL_FORWARD, s.options.addend = &addend);
}

TEST(options)
{
    REFUSE("activation is 8", s.options.activation = 8);
    REFUSE("precision is 3", s.options.precision = 3);
    REFUSE("\"auto\", \"plain\", \"picky\", \"twin\", \"packing\", \"modest\"",
           s.options.algorithm = "pack");
    REFUSE("algorithm is \"\"", s.options.algorithm = "");
    REFUSE("\"packing:tile=1,sign=-1\"", s.options.algorithm = "packing:tile=1");
    REFUSE("the form", s.options.algorithm = "packing:tile=4294967297,sign=-1");
    CHECK(FAL_FORWARD, FAL_UNSUPPORTED, "it is picky", s.options.algorithm = "picky");
    CHECK(FAL_FORWARD, FAL_UNSUPPORTED, "not one of its configs",
          s.options.algorithm = "packing:tile=40,sign=-1");
    CHECK(FAL_FORWARD, FAL_UNSUPPORTED, "needs 64 bytes of workspace, but workspace_limit is 63",
          s.options.algorithm = "modest", s.options.workspace_limit = 63);
    const fal_allocator allocator = FAL_ALLOCATOR_INIT;
    REFUSE("allocator->allocate is NULL", s.options.allocator = &allocator);
}

TEST(structs_of_other_sizes)
{
    REFUSE("conv.size is 0", s.conv.size = 0);
    REFUSE("start from FAL_OPTIONS_INIT", s.options.size = offsetof(fal_options, tune));
    REFUSE("start from FAL_OPTIONS_INIT", s.options.size = sizeof(fal_options) + 1);
    REFUSE("start from FAL_OPTIONS_INIT", s.options.size = SIZE_MAX);

    const Sample s = make_sample();
    struct {
        fal_options known;
        int64_t newer;
    } options = {FAL_OPTIONS_INIT, 0};
    options.known.size = sizeof options;
    assert_ok(fal_bias_grad(fake.context, &s.output, &s.bias, &options.known));
    options.newer = 1;
    assert_refused(fal_bias_grad(fake.context, &s.output, &s.bias, &options.known), "must be 0");
}

/* A later version may have a field where the first has padding. */
TEST(the_padding_of_a_struct_is_never_read)
{
    const size_t end = offsetof(fal_options, tune) + sizeof(int);
    fal_options given = FAL_OPTIONS_INIT;
    given.size = (size_t)round_up((int64_t)end, _Alignof(fal_options));
    given.tune = 1;
    memset((char *)&given + end, 0xa5, given.size - end);
    fal_options read = {0};
    assert_ok(fal_read_options(&given, &read));
    assert_int_equal(read.tune, 1);
    assert_null(memchr((char *)&read + end, 0xa5, given.size - end));
}

TEST(a_matrix_product_takes_no_bias)
{
    const fal_tensor matrix = TENSOR(4, 4);
    const fal_tensor bias = TENSOR(4);
    fal_request request = FAL_REQUEST_INIT;
    request.pass = FAL_GEMM;
    request.input = request.weight = request.output = &matrix;
    fal_plan *plan = NULL;
    assert_ok(fal_plan_create(fake.context, &request, &plan));
    fal_plan_destroy(plan);
    request.bias = &bias;
    assert_refused(fal_plan_create(fake.context, &request, &plan), "bias is given");
}

static int64_t draw_extreme(void)
{
    const int64_t values[] = {
        INT64_MIN,      -1,         0,        1, 2, 3, INT32_MAX, MAX_EXTENT / 8,
        MAX_EXTENT / 2, MAX_EXTENT, INT64_MAX};
    return values[draw(0, COUNT_OF(values) - 1)];
}

static void distort(Sample *s)
{
    int64_t *const arrays[] = {s->conv.stride,     s->conv.dilation,       s->conv.before,
                               s->conv.after,      s->conv.output_padding, s->input.shape,
                               s->input.shape + 2, s->weight.shape + 2,    s->input.strides + 2};
    if (draw(0, 1))
        transpose(s);
    s->conv.padding = draw(0, 1) ? 0 : (fal_padding)draw(0, FAL_PADDING_CAUSAL);
    s->conv.flip = (int)draw(0, 1);
    s->conv.upsample[draw(0, 1)] = s->conv.transposed ? 0 : draw(0, 2);
    for (int64_t changes = draw(1, 4); changes > 0; changes--) {
        int64_t *array = arrays[draw(0, COUNT_OF(arrays) - 1)];
        array += draw(0, 1);
        *array = draw_extreme();
    }
}

/* UBSan watches the core's own arithmetic here. */
TEST(extreme_values_are_refused_or_safe)
{
    for (int trial = 0; trial < 20000; trial++) {
        Sample s = make_sample();
        distort(&s);
        fal_tensor other;
        fal_conv_input_shape(&s.conv, &s.input, &s.weight, &other);
        fal_conv_weight_shape(&s.conv, &s.input, &s.output, &other);
        fal_conv_output_shape(&s.conv, &s.input, &s.weight, &s.output);
        s.output.data = (void *)((uintptr_t)1 << 62); /* the fake engines touch no tensor */
        const int runs = fake.runs;
        if (call_pass(&s, (fal_pass)draw(0, FAL_WEIGHT_GRAD)) != FAL_OK || fake.runs == runs)
            continue;
        for (int a = 0; a < AXES; a++) {
            const Axis *axis = &trace.problem.axes[a];
            assert_in_range(axis->stride, 1, MAX_EXTENT);
            assert_in_range(axis->before, 0, MAX_EXTENT);
            assert_in_range((axis->output - 1) * axis->stride + axis_reach(axis), 1, MAX_EXTENT);
        }
    }
    assert_in_range(fake.runs, 500, 19500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FAKE_TEST(ranks_and_shapes),
        FAKE_TEST(gradients_are_named_as_the_caller_names_them),
        FAKE_TEST(geometry),
        FAKE_TEST(padding_may_be_wider_than_the_input),
        FAKE_TEST(options_of_the_forward_pass),
        FAKE_TEST(transposed_geometry),
        FAKE_TEST(types),
        FAKE_TEST(pointers),
        FAKE_TEST(overflows),
        FAKE_TEST(overlaps),
        FAKE_TEST(options),
        FAKE_TEST(structs_of_other_sizes),
        FAKE_TEST(the_padding_of_a_struct_is_never_read),
        FAKE_TEST(a_matrix_product_takes_no_bias),
        FAKE_TEST(extreme_values_are_refused_or_safe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
