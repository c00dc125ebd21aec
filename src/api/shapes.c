/* The shape queries. Those that go backwards solve for the sizes, then check them forwards. */
#include "problem/arguments.h"
#include "problem/layer.h"

#include <inttypes.h>

static fal_status check_pair(Named first, Named second, bool may_widen)
{
    TRY(fal_tensor_check(first));
    TRY(fal_tensor_check(second));
    return fal_tensor_check_type(second, first, may_widen);
}

static bool is_channels_last(const fal_tensor *tensor, const Layer *layer)
{
    return fal_tensor_is_channels_last(tensor, tensor->rank - layer->axis_count - 1);
}

/* Gives a tensor that has its shape the strides that suit the two that it follows from. */
static void set_layout(fal_tensor *tensor, const Layer *layer, const fal_tensor *first,
                       const fal_tensor *second)
{
    const bool last = is_channels_last(first, layer) || is_channels_last(second, layer);
    const int innermost = last ? tensor->rank - layer->axis_count - 1 : -1;
    fal_dense_strides(tensor->rank, tensor->shape, innermost, tensor->strides);
}

static fal_status describe(const fal_conv *conv, const fal_tensor *input, const fal_tensor *weight,
                           Layer *layer)
{
    const Named named_input = {"input", input};
    const Named named_weight = {"weight", weight};
    TRY(check_pair(named_input, named_weight, true));
    return fal_layer_describe(conv, named_input, named_weight, layer);
}

fal_status fal_conv_output_shape(const fal_conv *conv, const fal_tensor *input,
                                 const fal_tensor *weight, fal_tensor *output)
{
    REQUIRE(output);
    Layer layer;
    TRY(describe(conv, input, weight, &layer));

    fal_tensor result = {.type = input->type};
    fal_layer_output(&layer, &result);
    TRY(fal_tensor_check((Named){"output", &result}));
    set_layout(&result, &layer, input, weight);
    *output = result;
    return FAL_OK;
}

fal_status fal_conv_flops(const fal_conv *conv, const fal_tensor *input, const fal_tensor *weight,
                          double *flops)
{
    REQUIRE(flops);
    Layer layer;
    TRY(describe(conv, input, weight, &layer));

    /* Each weight meets each position of the output or, in a transposed layer, of the input. */
    *flops = 2 * (double)layer.batch * (double)fal_tensor_elements(weight);
    for (int a = 0; a < layer.axis_count; a++)
        *flops *= (double)(layer.conv.transposed ? layer.axes[a].input : layer.axes[a].output);
    return FAL_OK;
}

/* A stride above 1 drops a remainder, which the other two tensors don't tell. */
static fal_status refuse_strides(const fal_conv *conv, int axis_count, const char *name)
{
    for (int a = 0; a < axis_count; a++)
        if (!conv->transposed && conv->stride[a] > 1)
            return FAIL(FAL_INVALID_VALUE,
                        "stride is %s, and with a stride above 1 several %s shapes fit, so "
                        "%s_shape must be given",
                        fal_tuple(conv->stride, axis_count).text, name, name);
    return FAL_OK;
}

/* The size of the upsampled input that gives `size` outputs; below 1 if there is none. */
static int64_t solve_input(const fal_conv *conv, int a, int64_t size, int64_t reach)
{
    const int64_t stride = conv->stride[a];
    if (keeps_size(conv))
        return size % stride == 0 ? size / stride : 0;
    const Padding padding = fal_layer_fixed_padding(conv, a, reach);
    if (!conv->transposed)
        return size - 1 + reach - padding.before - padding.after;
    const int64_t spread = size - reach + padding.before + padding.after - conv->output_padding[a];
    return spread % stride == 0 ? spread / stride + 1 : 0;
}

fal_status fal_conv_input_shape(const fal_conv *conv, const fal_tensor *output,
                                const fal_tensor *weight, fal_tensor *input)
{
    const Named named_output = {"output", output};
    const Named named_weight = {"weight", weight};
    REQUIRE(input);
    TRY(check_pair(named_output, named_weight, true));
    int axis_count = 0;
    TRY(fal_layer_count_axes(named_weight, &axis_count));
    TRY(fal_layer_check_image(named_output, named_weight));
    fal_conv read;
    TRY(fal_layer_read_conv(conv, axis_count, &read));
    TRY(refuse_strides(&read, axis_count, "input"));

    fal_tensor result = {.type = output->type, .rank = output->rank, .shape = {output->shape[0]}};
    int64_t *channels = &result.shape[result.rank - axis_count - 1];
    *channels = weight->shape[0];
    if (!read.transposed && __builtin_mul_overflow(weight->shape[1], read.groups, channels))
        *channels = INT64_MAX; /* refused below */
    for (int a = 0; a < axis_count; a++) {
        const int d = result.rank - axis_count + a;
        int64_t reach = 0;
        TRY(fal_layer_reach(&read, a, weight->shape[SPATIAL + a], &reach));
        const int64_t upsampled = solve_input(&read, a, output->shape[d], reach);
        result.shape[d] = upsampled / upsampling(&read, a);
        if (upsampled < 1 || upsampled % upsampling(&read, a) != 0)
            return FAIL(FAL_INVALID_VALUE,
                        "output has shape %s, but with weight of shape %s and this stride, "
                        "upsampling and padding, no input gives size %" PRId64
                        " on spatial axis %d",
                        SHAPE_TEXT(output), SHAPE_TEXT(weight), output->shape[d], a);
    }

    const Named named_result = {"input", &result};
    Layer layer;
    TRY(fal_tensor_check(named_result));
    TRY(fal_layer_match(&read, named_result, named_weight, named_output, &layer));
    set_layout(&result, &layer, output, weight);
    *input = result;
    return FAL_OK;
}

/* The taps that lead from one size to the other; below 1 if there are none. */
static int64_t solve_taps(const fal_conv *conv, int a, int64_t input, int64_t output)
{
    /* Without padding, the larger size is that of the other, spread out, plus reach - 1. */
    int64_t spread = 0;
    if (__builtin_mul_overflow((conv->transposed ? input : output) - 1, conv->stride[a], &spread) ||
        spread > MAX_EXTENT)
        return 0;
    const int64_t larger = conv->transposed ? output - conv->output_padding[a] : input;
    const int64_t excess = larger - 1 - spread;
    const int64_t distance =
        conv->padding == FAL_PADDING_FULL ? -excess : excess + conv->before[a] + conv->after[a];
    return distance % conv->dilation[a] == 0 ? distance / conv->dilation[a] + 1 : 0;
}

static fal_status check_weight_question(Named input, Named output)
{
    TRY(check_pair(input, output, false));
    const int rank = input.tensor->rank;
    if (rank <= SPATIAL || rank > DIMS || output.tensor->rank != rank)
        return FAIL(FAL_INVALID_VALUE,
                    "input has shape %s and output has shape %s, but to fix the weight's shape "
                    "both must have one rank of 3, 4 or 5: batch, channel, then the spatial axes",
                    SHAPE_TEXT(input.tensor), SHAPE_TEXT(output.tensor));
    TRY(fal_layer_check_image(input, output));
    return fal_layer_check_image(output, input);
}

fal_status fal_conv_weight_shape(const fal_conv *conv, const fal_tensor *input,
                                 const fal_tensor *output, fal_tensor *weight)
{
    const Named named_input = {"input", input};
    const Named named_output = {"output", output};
    REQUIRE(weight);
    TRY(check_weight_question(named_input, named_output));
    const int axis_count = input->rank - SPATIAL;
    fal_conv read;
    TRY(fal_layer_read_conv(conv, axis_count, &read));
    TRY(refuse_strides(&read, axis_count, "weight"));
    if (keeps_size(&read) || read.padding == FAL_PADDING_HALF)
        return FAIL(FAL_INVALID_VALUE, "with padding \"half\", \"same\" or \"causal\" several "
                                       "weight shapes fit, so weight_shape must be given");

    const Named grouped = read.transposed ? named_output : named_input;
    const int64_t channels = grouped.tensor->shape[CHANNEL];
    if (channels % read.groups != 0)
        return FAIL(FAL_INVALID_VALUE,
                    "groups is %" PRId64 ", but must divide the %" PRId64 " channels of %s",
                    read.groups, channels, grouped.name);
    fal_tensor result = {.type = input->type, .rank = input->rank};
    result.shape[0] = (read.transposed ? input : output)->shape[CHANNEL];
    result.shape[1] = channels / read.groups;
    for (int d = SPATIAL; d < result.rank; d++) {
        const int64_t upsampled = input->shape[d] * upsampling(&read, d - SPATIAL);
        result.shape[d] = solve_taps(&read, d - SPATIAL, upsampled, output->shape[d]);
        if (result.shape[d] < 1)
            return FAIL(FAL_INVALID_VALUE,
                        "output has shape %s, but with input of shape %s and this dilation and "
                        "padding, no weight gives size %" PRId64 " on spatial axis %d",
                        SHAPE_TEXT(output), SHAPE_TEXT(input), output->shape[d], d - SPATIAL);
    }

    const Named named_result = {"weight", &result};
    Layer layer;
    TRY(fal_tensor_check(named_result));
    TRY(fal_layer_match(&read, named_input, named_result, named_output, &layer));
    set_layout(&result, &layer, input, output);
    *weight = result;
    return FAL_OK;
}
