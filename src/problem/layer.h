/* A layer's geometry in the caller's terms: its checks, its named paddings and its output sizes. */
#ifndef FAL_PROBLEM_LAYER_H
#define FAL_PROBLEM_LAYER_H

#include "problem/problem.h"
#include "problem/tensor.h"

typedef struct {
    fal_conv conv;
    int axis_count;
    bool batched;
    int64_t batch;                     /* 1 without a batch axis */
    int64_t in_channels, out_channels; /* of all groups */
    Axis axes[AXES];                   /* the first `axis_count`; a transposed layer's as given */
} Layer;

/* The functions below take checked tensors. */

/* Gives the number of spatial axes, if the weight has from 1 to 3. */
fal_status fal_layer_count_axes(Named weight, int *axis_count);

/* Checks the rank and spatial sizes of an input or output, beside its weight. */
fal_status fal_layer_check_image(Named image, Named weight);

/* Reads and checks the caller's `conv`, as far as that needs no sizes. */
fal_status fal_layer_read_conv(const fal_conv *given, int axis_count, fal_conv *conv);

/* Checks that the input and weight go together, and works out the rest. */
fal_status fal_layer_describe(const fal_conv *conv, Named input, Named weight, Layer *layer);

/* Sets the rank and shape of the layer's output. */
void fal_layer_output(const Layer *layer, fal_tensor *output);

/* As fal_layer_describe, and checks the output's shape too. */
fal_status fal_layer_match(const fal_conv *conv, Named input, Named weight, Named output,
                           Layer *layer);

/* The input positions that a window of `taps` spans along an axis. */
fal_status fal_layer_reach(const fal_conv *conv, int axis, int64_t taps, int64_t *reach);

/* How many times each input is repeated along an axis. */
static inline int64_t upsampling(const fal_conv *conv, int axis)
{
    return conv->upsample[axis] > 1 ? conv->upsample[axis] : 1;
}

/* Whether the padding along an axis is what it takes to keep the size, stride aside. */
static inline bool keeps_size(const fal_conv *conv)
{
    return conv->padding == FAL_PADDING_SAME || conv->padding == FAL_PADDING_CAUSAL;
}

typedef struct {
    int64_t before, after;
} Padding;

/* The padding of a layer that does not keep the size. */
Padding fal_layer_fixed_padding(const fal_conv *conv, int axis, int64_t reach);

#endif
