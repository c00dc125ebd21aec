#include "problem/layer.h"

#include "base/integers.h"
#include "problem/arguments.h"

#include <inttypes.h>

static const char *const padding_names[] = {"explicit", "valid", "full", "half", "same", "causal"};
static const char *const mode_names[] = {"zeros", "reflect", "replicate", "circular", "symmetric"};

/* ---- Tensors --------------------------------------------------------------------------------- */

fal_status fal_layer_count_axes(Named weight, int *axis_count)
{
    const fal_tensor *tensor = weight.tensor;
    if (tensor->rank <= SPATIAL || tensor->rank > DIMS)
        return FAIL(FAL_INVALID_VALUE,
                    "%s has shape %s of rank %d, but must have rank 3, 4 or 5: two channel axes, "
                    "then the taps",
                    weight.name, SHAPE_TEXT(tensor), tensor->rank);
    for (int d = SPATIAL; d < tensor->rank; d++)
        if (tensor->shape[d] < 1)
            return FAIL(FAL_INVALID_VALUE,
                        "%s has shape %s, but must have at least 1 tap on each spatial axis",
                        weight.name, SHAPE_TEXT(tensor));
    *axis_count = tensor->rank - SPATIAL;
    return FAL_OK;
}

fal_status fal_layer_check_image(Named image, Named weight)
{
    const fal_tensor *tensor = image.tensor;
    const int rank = weight.tensor->rank;
    if (tensor->rank != rank && tensor->rank != rank - 1)
        return FAIL(FAL_INVALID_VALUE,
                    "%s has shape %s of rank %d, but beside %s of shape %s it must have rank %d, "
                    "or %d without a batch axis",
                    image.name, SHAPE_TEXT(tensor), tensor->rank, weight.name,
                    SHAPE_TEXT(weight.tensor), rank, rank - 1);
    for (int d = tensor->rank - (rank - SPATIAL); d < tensor->rank; d++)
        if (tensor->shape[d] < 1)
            return FAIL(FAL_INVALID_VALUE,
                        "%s has shape %s, but each spatial size must be at least 1", image.name,
                        SHAPE_TEXT(tensor));
    return FAL_OK;
}

/* ---- The layer's own values ------------------------------------------------------------------ */

static fal_status check_at_least(const char *name, const int64_t *values, int count, int least)
{
    for (int a = 0; a < count; a++)
        if (values[a] < least)
            return FAIL(FAL_INVALID_VALUE, "%s is %s, but must be at least %d on each axis", name,
                        fal_tuple(values, count).text, least);
    return FAL_OK;
}

/* Refuses what is negative or would overflow. */
static fal_status check_amounts(const char *name, const int64_t *values, int count)
{
    TRY(check_at_least(name, values, count, 0));
    for (int a = 0; a < count; a++)
        if (values[a] > MAX_EXTENT)
            return FAIL(FAL_INVALID_VALUE, "%s is %s, which overflows; it must be at most 2^60",
                        name, fal_tuple(values, count).text);
    return FAL_OK;
}

static fal_status check_padding(const fal_conv *conv, int count)
{
    TRY(check_amounts("padding before", conv->before, count));
    TRY(check_amounts("padding after", conv->after, count));
    for (int a = 0; a < count; a++)
        if (conv->padding != FAL_PADDING_EXPLICIT && (conv->before[a] || conv->after[a]))
            return FAIL(FAL_INVALID_VALUE,
                        "padding before is %s and after is %s, but beside padding \"%s\" they must "
                        "be 0",
                        fal_tuple(conv->before, count).text, fal_tuple(conv->after, count).text,
                        padding_names[conv->padding]);
    if (conv->transposed && conv->padding_mode != FAL_PAD_ZEROS)
        return FAIL(FAL_INVALID_VALUE,
                    "padding_mode is \"%s\", but must be \"zeros\" in a transposed convolution",
                    mode_names[conv->padding_mode]);
    if (conv->padding_value != 0 && conv->transposed)
        return FAIL(FAL_INVALID_VALUE,
                    "padding_value is %g, but must be 0 in a transposed convolution",
                    conv->padding_value);
    if (conv->padding_value != 0 && conv->padding_mode != FAL_PAD_ZEROS)
        return FAIL(FAL_INVALID_VALUE,
                    "padding_value is %g, but must be 0 beside padding_mode \"%s\"",
                    conv->padding_value, mode_names[conv->padding_mode]);
    return FAL_OK;
}

static fal_status check_upsampling(const fal_conv *conv, int count)
{
    const int64_t most = conv->transposed ? 1 : 2;
    for (int a = 0; a < count; a++)
        if (conv->upsample[a] < 0 || conv->upsample[a] > most)
            return FAIL(FAL_INVALID_VALUE, "upsample is %s, but must be %s",
                        fal_tuple(conv->upsample, count).text,
                        conv->transposed ? "1 in a transposed convolution" : "1 or 2 on each axis");
    return FAL_OK;
}

static fal_status check_output_padding(const fal_conv *conv, int count)
{
    const int64_t *extra = conv->output_padding;
    TRY(check_amounts("output_padding", extra, count));
    for (int a = 0; a < count; a++) {
        if (extra[a] == 0)
            continue;
        if (!conv->transposed)
            return FAIL(FAL_INVALID_VALUE,
                        "output_padding is %s, but must be 0 unless the convolution is transposed",
                        fal_tuple(extra, count).text);
        if (keeps_size(conv))
            return FAIL(FAL_INVALID_VALUE,
                        "output_padding is %s, but must be 0 beside padding \"%s\"",
                        fal_tuple(extra, count).text, padding_names[conv->padding]);
        if (extra[a] >= conv->stride[a] && extra[a] >= conv->dilation[a])
            return FAIL(FAL_INVALID_VALUE,
                        "output_padding is %s, but on each axis it must be smaller than the stride "
                        "%s or the dilation %s",
                        fal_tuple(extra, count).text, fal_tuple(conv->stride, count).text,
                        fal_tuple(conv->dilation, count).text);
    }
    return FAL_OK;
}

fal_status fal_layer_read_conv(const fal_conv *given, int axis_count, fal_conv *conv)
{
    TRY(fal_read_conv(given, conv));
    if (conv->groups < 1)
        return FAIL(FAL_INVALID_VALUE, "groups is %" PRId64 ", but must be at least 1",
                    conv->groups);
    TRY(check_at_least("stride", conv->stride, axis_count, 1));
    TRY(check_at_least("dilation", conv->dilation, axis_count, 1));
    TRY(check_padding(conv, axis_count));
    TRY(check_upsampling(conv, axis_count));
    if (conv->skip_zero_taps && conv->transposed)
        return FAIL(FAL_INVALID_VALUE,
                    "skip_zero_taps is set, but must not be in a transposed convolution");
    return check_output_padding(conv, axis_count);
}

/* ---- One axis -------------------------------------------------------------------------------- */

/* Multiplies two numbers that are not negative; false if the product exceeds MAX_EXTENT. */
static bool multiply(int64_t a, int64_t b, int64_t *product)
{
    return !__builtin_mul_overflow(a, b, product) && *product <= MAX_EXTENT;
}

fal_status fal_layer_reach(const fal_conv *conv, int axis, int64_t taps, int64_t *reach)
{
    if (!multiply(conv->dilation[axis], taps - 1, reach))
        return FAIL(FAL_INVALID_VALUE,
                    "dilation is %" PRId64 " on spatial axis %d, where the reach of %" PRId64
                    " taps overflows; it must be at most 2^60",
                    conv->dilation[axis], axis, taps);
    ++*reach;
    return FAL_OK;
}

Padding fal_layer_fixed_padding(const fal_conv *conv, int axis, int64_t reach)
{
    if (conv->padding == FAL_PADDING_FULL)
        return (Padding){reach - 1, reach - 1};
    if (conv->padding == FAL_PADDING_HALF)
        return (Padding){reach / 2, reach / 2};
    return (Padding){conv->before[axis], conv->after[axis]};
}

static Padding forward_padding(const fal_conv *conv, int a, int64_t size, int64_t reach)
{
    if (!keeps_size(conv))
        return fal_layer_fixed_padding(conv, a, reach);
    if (conv->padding == FAL_PADDING_CAUSAL && a == 0)
        return (Padding){reach - 1, 0};
    const int64_t last_start = (size - 1) / conv->stride[a] * conv->stride[a];
    const int64_t total = max64(0, last_start + reach - size);
    return (Padding){total / 2, total - total / 2};
}

/* These two complete an axis that has its input size. */
static fal_status size_forward(const fal_conv *conv, int a, int64_t reach, Named input, Axis *axis)
{
    const int64_t size = axis->input * upsampling(conv, a);
    const Padding padding = forward_padding(conv, a, size, reach);
    const int64_t padded = size + padding.before + padding.after;
    if (padded > MAX_EXTENT)
        return FAIL(FAL_INVALID_VALUE,
                    "padding is (%" PRId64 ", %" PRId64 ") on spatial axis %d, where the padded "
                    "size overflows; it must be at most 2^60",
                    padding.before, padding.after, a);
    if (padded < reach)
        return FAIL(FAL_INVALID_VALUE,
                    "%s has shape %s, and size %" PRId64 " on spatial axis %d after padding, but "
                    "for an output size of 1 or more it must be at least %" PRId64
                    ", the reach of the weight's %" PRId64 " taps at dilation %" PRId64,
                    input.name, SHAPE_TEXT(input.tensor), padded, a, reach, axis->taps,
                    axis->dilation);
    axis->before = padding.before;
    axis->output = (padded - reach) / axis->stride + 1;
    return FAL_OK;
}

static fal_status size_transposed(const fal_conv *conv, int a, int64_t reach, Named input,
                                  Axis *axis)
{
    int64_t spread = 0;
    if (!multiply(keeps_size(conv) ? axis->input : axis->input - 1, axis->stride, &spread) ||
        spread + reach + conv->output_padding[a] > MAX_EXTENT)
        return FAIL(FAL_INVALID_VALUE,
                    "stride is %" PRId64 " on spatial axis %d, where the output size for %s of "
                    "shape %s overflows; it must be at most 2^60",
                    axis->stride, a, input.name, SHAPE_TEXT(input.tensor));
    if (keeps_size(conv)) {
        const bool causal = conv->padding == FAL_PADDING_CAUSAL && a == 0;
        axis->before = causal ? 0 : max64(0, reach - axis->stride) / 2;
        axis->output = spread;
        return FAL_OK;
    }
    const Padding padding = fal_layer_fixed_padding(conv, a, reach);
    const int64_t uncropped = spread + reach + conv->output_padding[a];
    axis->before = padding.before;
    axis->output = uncropped - padding.before - padding.after;
    if (axis->output < 1)
        return FAIL(FAL_INVALID_VALUE,
                    "padding is (%" PRId64 ", %" PRId64 ") on spatial axis %d, but for %s of shape "
                    "%s its sum must be below %" PRId64 " to leave an output size of 1 or more",
                    padding.before, padding.after, a, input.name, SHAPE_TEXT(input.tensor),
                    uncropped);
    return FAL_OK;
}

/* ---- The whole layer ------------------------------------------------------------------------- */

static fal_status count_channels(Named input, Named weight, Layer *layer)
{
    const int64_t groups = layer->conv.groups;
    const int64_t *shape = weight.tensor->shape;
    if (shape[0] % groups != 0)
        return FAIL(FAL_INVALID_VALUE,
                    "groups is %" PRId64 ", but must divide the %" PRId64
                    " %s channels of %s, whose shape is %s",
                    groups, shape[0], layer->conv.transposed ? "input" : "output", weight.name,
                    SHAPE_TEXT(weight.tensor));
    int64_t ungrouped = 0;
    if (!multiply(shape[1], groups, &ungrouped))
        return FAIL(FAL_INVALID_VALUE,
                    "groups is %" PRId64 ", and with %s of shape %s the channel count overflows; "
                    "it must be at most 2^60",
                    groups, weight.name, SHAPE_TEXT(weight.tensor));
    layer->in_channels = layer->conv.transposed ? shape[0] : ungrouped;
    layer->out_channels = layer->conv.transposed ? ungrouped : shape[0];

    const int64_t channels = input.tensor->shape[layer->batched];
    if (channels != layer->in_channels)
        return FAIL(FAL_INVALID_VALUE,
                    "%s has shape %s with %" PRId64 " channels, but beside %s of shape %s and with "
                    "groups %" PRId64 " it must have %" PRId64,
                    input.name, SHAPE_TEXT(input.tensor), channels, weight.name,
                    SHAPE_TEXT(weight.tensor), groups, layer->in_channels);
    return FAL_OK;
}

fal_status fal_layer_describe(const fal_conv *conv, Named input, Named weight, Layer *layer)
{
    TRY(fal_layer_count_axes(weight, &layer->axis_count));
    TRY(fal_layer_check_image(input, weight));
    TRY(fal_layer_read_conv(conv, layer->axis_count, &layer->conv));
    conv = &layer->conv;
    layer->batched = input.tensor->rank == weight.tensor->rank;
    layer->batch = layer->batched ? input.tensor->shape[BATCH] : 1;
    TRY(count_channels(input, weight, layer));

    for (int a = 0; a < layer->axis_count; a++) {
        Axis *axis = &layer->axes[a];
        *axis = (Axis){
            .input = input.tensor->shape[layer->batched + 1 + a],
            .taps = weight.tensor->shape[SPATIAL + a],
            .stride = conv->stride[a],
            .dilation = conv->dilation[a],
        };
        int64_t reach = 0;
        TRY(fal_layer_reach(conv, a, axis->taps, &reach));
        TRY(conv->transposed ? size_transposed(conv, a, reach, input, axis)
                             : size_forward(conv, a, reach, input, axis));
    }
    return FAL_OK;
}

void fal_layer_output(const Layer *layer, fal_tensor *output)
{
    output->rank = 0;
    if (layer->batched)
        output->shape[output->rank++] = layer->batch;
    output->shape[output->rank++] = layer->out_channels;
    for (int a = 0; a < layer->axis_count; a++)
        output->shape[output->rank++] = layer->axes[a].output;
}

fal_status fal_layer_match(const fal_conv *conv, Named input, Named weight, Named output,
                           Layer *layer)
{
    TRY(fal_layer_describe(conv, input, weight, layer));
    fal_tensor expected;
    fal_layer_output(layer, &expected);
    if (fal_tensor_same_shape(output.tensor, &expected))
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE,
                "%s has shape %s, but for %s of shape %s and %s of shape %s it must be %s",
                output.name, SHAPE_TEXT(output.tensor), input.name, SHAPE_TEXT(input.tensor),
                weight.name, SHAPE_TEXT(weight.tensor), SHAPE_TEXT(&expected));
}
