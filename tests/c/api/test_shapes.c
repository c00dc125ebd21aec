/* Making tensors, dense strides, and the shape queries. */
#include "support/testing.h"

TEST(a_made_tensor_is_dense)
{
    float values[210];
    const fal_tensor tensor = fal_tensor_make(values, FAL_FLOAT32, 4, (int64_t[]){2, 3, 5, 7});
    assert_ptr_equal(tensor.data, values);
    assert_int_equal(tensor.type, FAL_FLOAT32);
    assert_int_equal(tensor.rank, 4);
    assert_values(tensor.shape, 2, 3, 5, 7);
    assert_values(tensor.strides, 105, 35, 7, 1);
    assert_int_equal(fal_tensor_bytes(&tensor), sizeof values);
}

TEST(a_badly_made_tensor_is_refused_where_it_is_used)
{
    const int64_t ones[FAL_MAX_RANK + 1] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    const struct {
        fal_tensor tensor;
        const char *words;
    } cases[] = {
        {fal_tensor_make(NULL, FAL_FLOAT32, FAL_MAX_RANK + 1, ones), "input has rank 9"},
        {fal_tensor_make(NULL, FAL_FLOAT32, -1, ones), "input has rank -1"},
        {fal_tensor_make(NULL, FAL_FLOAT32, 3, (int64_t[]){1, 1, -4}), "(1, 1, -4)"},
        {fal_tensor_make(NULL, FAL_FLOAT32, 3, (int64_t[]){2, INT64_MAX, 2}), "overflows"},
        {fal_tensor_make(NULL, FAL_FLOAT32, 3, NULL), "input has shape"},
    };
    const fal_tensor weight = fal_tensor_make(NULL, FAL_FLOAT32, 3, ones);
    fal_tensor output;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(fal_tensor_bytes(&cases[i].tensor), 0);
        assert_refused(fal_conv_output_shape(NULL, &cases[i].tensor, &weight, &output),
                       cases[i].words);
    }
    const fal_tensor untyped = fal_tensor_make(NULL, 0, 3, ones);
    assert_int_equal(fal_conv_output_shape(NULL, &untyped, &weight, &output), FAL_INVALID_TYPE);
}

TEST(the_bytes_of_a_tensor_span_its_elements)
{
    fal_tensor tensor = fal_tensor_make(NULL, FAL_FLOAT16, 2, (int64_t[]){3, 5});
    tensor.strides[0] = -8;
    assert_int_equal(fal_tensor_bytes(&tensor), 2 * (8 + 8 + 5));
    tensor.strides[0] = tensor.strides[1] = 0;
    assert_int_equal(fal_tensor_bytes(&tensor), 2);
    tensor.shape[0] = 0;
    assert_int_equal(fal_tensor_bytes(&tensor), 0);
    assert_int_equal(fal_tensor_bytes(NULL), 0);
}

TEST(dense_strides)
{
    fal_tensor tensor = {.type = FAL_FLOAT16, .rank = 4, .shape = {2, 3, 5, 7}};
    size_t bytes = 0;
    assert_ok(fal_tensor_dense(&tensor, &bytes));
    assert_values(tensor.strides, 105, 35, 7, 1);
    assert_int_equal(bytes, 420);
    tensor.shape[0] = 0;
    assert_ok(fal_tensor_channels_last(&tensor, &bytes));
    assert_values(tensor.strides, 105, 1, 21, 3);
    assert_int_equal(bytes, 0);

    tensor.shape[1] = INT64_MAX;
    assert_refused(fal_tensor_dense(&tensor, NULL), "overflows");
    assert_values(tensor.strides, 105, 1, 21, 3);
    tensor.rank = 1;
    assert_refused(fal_tensor_channels_last(&tensor, NULL), "rank 1");
    assert_refused(fal_tensor_dense(NULL, NULL), "tensor is NULL");
}

TEST(output_sizes)
{
    static const struct {
        fal_padding padding;
        int transposed;
        int64_t size, taps, stride, dilation, before, after, output_padding, output;
    } cases[] = {
        {FAL_PADDING_EXPLICIT, 0, 32, 5, 3, 1, 1, 1, 0, 10},
        {FAL_PADDING_EXPLICIT, 0, 1, 3, 1, 2, 0, 4, 0, 1},
        {FAL_PADDING_VALID, 0, 9, 3, 1, 3, 0, 0, 0, 3},
        {FAL_PADDING_FULL, 0, 9, 3, 1, 2, 0, 0, 0, 13},
        {FAL_PADDING_HALF, 0, 9, 4, 1, 1, 0, 0, 0, 10},
        {FAL_PADDING_SAME, 0, 225, 7, 2, 1, 0, 0, 0, 113},
        {FAL_PADDING_SAME, 0, 10, 1, 4, 1, 0, 0, 0, 3},
        {FAL_PADDING_CAUSAL, 0, 10, 3, 3, 4, 0, 0, 0, 4},
        {FAL_PADDING_EXPLICIT, 1, 7, 3, 2, 1, 1, 1, 1, 14},
        {FAL_PADDING_EXPLICIT, 1, 6, 2, 1, 2, 3, 3, 1, 3},
        {FAL_PADDING_FULL, 1, 9, 3, 2, 1, 0, 0, 1, 16},
        {FAL_PADDING_SAME, 1, 5, 3, 2, 1, 0, 0, 0, 10},
        {FAL_PADDING_CAUSAL, 1, 5, 2, 4, 1, 0, 0, 0, 20},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        fal_conv conv = FAL_CONV_INIT;
        conv.padding = cases[i].padding;
        conv.transposed = cases[i].transposed;
        conv.stride[0] = cases[i].stride;
        conv.dilation[0] = cases[i].dilation;
        conv.before[0] = cases[i].before;
        conv.after[0] = cases[i].after;
        conv.output_padding[0] = cases[i].output_padding;
        conv.groups = 2;
        const fal_tensor input = TENSOR(5, 6, cases[i].size);
        const fal_tensor weight =
            conv.transposed ? TENSOR(6, 2, cases[i].taps) : TENSOR(4, 3, cases[i].taps);
        fal_tensor output;
        assert_ok(fal_conv_output_shape(&conv, &input, &weight, &output));
        assert_int_equal(output.rank, 3);
        assert_values(output.shape, 5, 4, cases[i].output);

        double flops = 0;
        assert_ok(fal_conv_flops(&conv, &input, &weight, &flops));
        const int64_t positions = conv.transposed ? cases[i].size : cases[i].output;
        assert_int_equal(flops, positions * cases[i].taps * 2 * 5 * 12);
    }
}

static bool gives_channels_last(fal_tensor input, fal_tensor weight)
{
    fal_tensor output;
    assert_ok(fal_conv_output_shape(NULL, &input, &weight, &output));
    return output.strides[output.rank - 3] == 1;
}

static fal_tensor channels_last(fal_tensor tensor)
{
    assert_ok(fal_tensor_channels_last(&tensor, NULL));
    return tensor;
}

TEST(a_result_is_channels_last_if_an_operand_clearly_is)
{
    const fal_tensor input = TENSOR(2, 4, 6, 8);
    const fal_tensor weight = TENSOR(6, 4, 3, 3);
    assert_false(gives_channels_last(input, weight));
    assert_true(gives_channels_last(channels_last(input), weight));
    assert_true(gives_channels_last(input, channels_last(weight)));
    assert_false(gives_channels_last(input, channels_last(TENSOR(6, 4, 1, 1))));
    assert_false(
        gives_channels_last(channels_last(TENSOR(2, 1, 6, 8)), channels_last(TENSOR(6, 1, 3, 3))));
    const fal_tensor unbatched = {NULL, FAL_FLOAT32, 3, {4, 6, 8}, {-2, 64, 8}};
    assert_true(gives_channels_last(unbatched, weight));
    const fal_tensor broadcast = {NULL, FAL_FLOAT32, 3, {4, 6, 8}, {0, 8, 1}};
    assert_false(gives_channels_last(broadcast, weight));
}

static fal_conv draw_conv(void)
{
    fal_conv conv = FAL_CONV_INIT;
    conv.transposed = (int)draw(0, 1);
    conv.padding = (fal_padding)draw(0, FAL_PADDING_CAUSAL);
    conv.groups = draw(1, 3);
    for (int a = 0; a < FAL_MAX_AXES; a++) {
        conv.stride[a] = conv.transposed ? draw(1, 3) : 1;
        conv.dilation[a] = draw(1, 3);
        conv.before[a] = conv.padding == FAL_PADDING_EXPLICIT ? draw(0, 3) : 0;
        conv.after[a] = conv.padding == FAL_PADDING_EXPLICIT ? draw(0, 3) : 0;
        if (conv.transposed && conv.padding < FAL_PADDING_SAME)
            conv.output_padding[a] = draw(0, max64(conv.stride[a], conv.dilation[a]) - 1);
    }
    return conv;
}

TEST(the_queries_undo_each_other)
{
    for (int trial = 0; trial < 3000; trial++) {
        const fal_conv conv = draw_conv();
        int64_t input_shape[5] = {draw(0, 2)};
        int64_t weight_shape[5] = {conv.groups * draw(0, 2)};
        weight_shape[1] = draw(0, 3);
        input_shape[1] = conv.transposed ? weight_shape[0] : conv.groups * weight_shape[1];
        const int rank = (int)draw(3, 5);
        for (int d = 2; d < rank; d++) {
            input_shape[d] = draw(10, 20);
            weight_shape[d] = draw(1, 4);
        }
        const int skipped = draw(0, 3) == 0;
        const fal_tensor input = make_tensor(input_shape + skipped, rank - skipped);
        const fal_tensor weight = make_tensor(weight_shape, rank);
        fal_tensor output;
        fal_tensor found;
        assert_ok(fal_conv_output_shape(&conv, &input, &weight, &output));
        assert_ok(fal_conv_input_shape(&conv, &output, &weight, &found));
        assert_memory_equal(&found, &input, sizeof found);
        if (skipped)
            continue;
        if (conv.padding >= FAL_PADDING_HALF) {
            assert_refused(fal_conv_weight_shape(&conv, &input, &output, &found), "weight_shape");
        } else {
            assert_ok(fal_conv_weight_shape(&conv, &input, &output, &found));
            assert_memory_equal(&found, &weight, sizeof found);
        }
    }
}

TEST(shapes_that_are_open_or_impossible_are_refused)
{
    const fal_tensor input = TENSOR(2, 4, 9);
    const fal_tensor weight = TENSOR(6, 4, 3);
    const fal_tensor output = TENSOR(2, 6, 4);
    const fal_tensor other_batch = TENSOR(3, 6, 4);
    const fal_tensor unbatched = TENSOR(6, 4);
    fal_tensor found = {.rank = -1};
    fal_conv conv = FAL_CONV_INIT;
    assert_refused(fal_conv_weight_shape(NULL, &input, &other_batch, &found), "must be (2, 6, 4)");
    assert_refused(fal_conv_weight_shape(NULL, &input, &unbatched, &found), "rank");
    assert_refused(fal_conv_weight_shape(NULL, &output, &input, &found), "no weight gives size 9");
    assert_refused(fal_conv_input_shape(NULL, &input, &weight, &found), "must be (2, 6, 9)");
    conv.groups = 3;
    assert_refused(fal_conv_weight_shape(&conv, &input, &output, &found), "groups is 3");
    conv.groups = 1;
    conv.dilation[0] = 2;
    assert_refused(fal_conv_weight_shape(&conv, &input, &output, &found), "no weight gives size 4");
    conv.before[0] = 8;
    assert_refused(fal_conv_input_shape(&conv, &output, &weight, &found), "no input gives size 4");
    conv.stride[0] = 2;
    assert_refused(fal_conv_input_shape(&conv, &output, &weight, &found), "input_shape must be");
    assert_refused(fal_conv_weight_shape(&conv, &input, &output, &found), "weight_shape must be");
    assert_int_equal(found.rank, -1);
}

TEST(an_upsampled_layer_has_the_stored_size_as_its_input)
{
    fal_conv conv = FAL_CONV_INIT;
    conv.upsample[1] = 2;
    conv.after[1] = 1;
    const fal_tensor input = TENSOR(2, 4, 6, 8);
    const fal_tensor weight = TENSOR(5, 4, 3, 3);
    fal_tensor output;
    fal_tensor found;
    assert_ok(fal_conv_output_shape(&conv, &input, &weight, &output));
    assert_values(output.shape, 2, 5, 4, 15);
    assert_ok(fal_conv_input_shape(&conv, &output, &weight, &found));
    assert_values(found.shape, 2, 4, 6, 8);
    assert_ok(fal_conv_weight_shape(&conv, &input, &output, &found));
    assert_values(found.shape, 5, 4, 3, 3);
    output.shape[3]--;
    assert_refused(fal_conv_input_shape(&conv, &output, &weight, &found), "no input gives size 14");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_made_tensor_is_dense),
        cmocka_unit_test(a_badly_made_tensor_is_refused_where_it_is_used),
        cmocka_unit_test(the_bytes_of_a_tensor_span_its_elements),
        cmocka_unit_test(dense_strides),
        cmocka_unit_test(output_sizes),
        cmocka_unit_test(a_result_is_channels_last_if_an_operand_clearly_is),
        cmocka_unit_test(the_queries_undo_each_other),
        cmocka_unit_test(shapes_that_are_open_or_impossible_are_refused),
        cmocka_unit_test(an_upsampled_layer_has_the_stored_size_as_its_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
