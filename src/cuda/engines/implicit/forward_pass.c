#include "cuda/engines/implicit/forward_pass.h"

#include "base/integers.h"
#include "cuda/device/views.h"
#include "problem/tensor.h"
#include "shared/phases.h"

#include <stdlib.h>

enum {
    MAX_SLIDE = 32, /* taps, which are unrolled */
    MAX_PHASES_IN_N = 8,
    MAX_OVERHANG = 256,
    LONG_ROW = 200, /* pixels, beside which a few more cost little */
};

/* In an input gradient, all phases use one window on the source, which spans the taps of them all.
 */
static Axis backward_axis(const Axis *axis)
{
    const Phases phases = fal_axis_phases(axis);
    return (Axis){.input = axis->output,
                  .output = ceil_div(axis->input, axis->stride),
                  .taps = phases.reach,
                  .stride = 1,
                  .dilation = 1,
                  .before = phases.before};
}

/* Makes the width taps share a load. Each row gets extra pixels, so that loading tap 0 alone covers
 * the inputs of all taps. The zero padding that starts a row also ends the one before. */
static bool let_slide(ImplicitPass *pass)
{
    const Axis *width = &pass->problem->axes[WIDTH];
    Axis *pixels = &pass->axes[WIDTH];
    const int64_t overhang = axis_reach(pixels) - 1;
    const int64_t phases_in_n = pass->backward ? width->stride : 1;
    if (pixels->stride > 1 || width->taps * phases_in_n == 1 || width->taps > MAX_SLIDE ||
        phases_in_n > MAX_PHASES_IN_N || overhang > MAX_OVERHANG)
        return false;
    const int64_t after = pixels->output + overhang - pixels->before - pixels->input;
    pixels->output += overhang - max64(0, min64(min64(pixels->before, after), overhang));
    if (pass->output_first && pixels->output >= LONG_ROW)
        pixels->output = round_up(pixels->output, VECTOR);
    pixels->taps = pixels->dilation = 1;
    pass->slide = (int)width->taps;
    pass->phases_in_n = (int)phases_in_n;
    pass->tile_phases /= pass->phases_in_n;
    pass->overhang = (int)overhang;
    return true;
}

/* The one stride that steps through all of a tensor's spatial positions, or 0. */
static int64_t flat_stride(const Problem *problem, Role role, const Layout *layout)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    int64_t stride = 1;
    int64_t count = 1;
    for (int dim = DIMS - 1; dim >= SPATIAL; count *= shape[dim--])
        if (shape[dim] > 1 && count == 1)
            stride = layout->strides[dim];
        else if (shape[dim] > 1 &&
                 (layout->strides[dim] % count || layout->strides[dim] / count != stride))
            return 0;
    return stride;
}

/* The greatest number of elements, up to a vector's, on which each channel of a sample starts. */
static int64_t channel_alignment(const Layout *layout)
{
    return gcd64(layout->alignment / (int64_t)fal_type_size(layout->type),
                 gcd64(llabs(layout->strides[BATCH]), llabs(layout->strides[CHANNEL])));
}

static bool pixels_are_inner(const Layout *layout)
{
    for (int dim = DIMS - 1; dim >= SPATIAL; dim--)
        if (layout->strides[dim])
            return !layout->strides[CHANNEL] ||
                   llabs(layout->strides[dim]) < llabs(layout->strides[CHANNEL]);
    return false;
}

/* TMA reads a channels-first source where each tap shifts a whole sample by a multiple
 * of 16 bytes: in pointwise layers, and those with taps only along the depth. */
static bool reads_planes(const ImplicitPass *pass)
{
    const Layout *layout = &pass->problem->layouts[pass->source];
    const Axis *axes = pass->axes;
    for (int i = 0; i < AXES; i++)
        if (axes[i].stride > 1 ||
            (i != DEPTH && (axes[i].taps > 1 || axes[i].before || axes[i].input != axes[i].output)))
            return false;
    const int64_t plane = axes[HEIGHT].input * axes[WIDTH].input;
    const int64_t depth = axes[DEPTH].input + axes[DEPTH].output + axis_reach(&axes[DEPTH]) +
                          llabs(axes[DEPTH].before);
    return pass->element == HALF_BYTES && pass->tile_phases == 1 &&
           flat_stride(pass->problem, pass->source, layout) == 1 &&
           channel_alignment(layout) == VECTOR &&
           (layout->strides[BATCH] > 0 || pass->problem->batch == 1) &&
           layout->strides[CHANNEL] > 0 &&
           (plane % VECTOR == 0 || (axes[DEPTH].taps == 1 && axes[DEPTH].before == 0)) &&
           plane <= MAX_M / depth;
}

/* The elements of one store. A vector of pixels must lie within one row or, where M has no extra
 * pixels and the result is dense, within one sample. */
static int64_t output_vector(const ImplicitPass *pass)
{
    const Problem *problem = pass->problem;
    const Role role = result_role(problem);
    const Layout *layout = &problem->layouts[role];
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    const int inner = pass->output_first ? SPATIAL + WIDTH : CHANNEL;
    const int64_t row = pass->axes[WIDTH].output * pass->phases_in_n;
    if (pass->output_first && pass->tile_phases == 1 && row == shape[inner] &&
        flat_stride(problem, role, layout) == 1)
        return gcd64(shape[SPATIAL + DEPTH] * shape[SPATIAL + HEIGHT] * row,
                     channel_alignment(layout));
    if (layout->strides[inner] != 1 ||
        (pass->output_first && pass->backward && problem->axes[WIDTH].stride > pass->phases_in_n))
        return 1;
    const int64_t elements = gcd64(shape[inner], fal_dense_vector(layout, inner));
    return pass->output_first ? gcd64(row, elements) : elements;
}

/* Sequences come in all lengths, and each alignment of their rows would be a kernel of its own. */
static int64_t shared_output_vector(const ImplicitPass *pass)
{
    const int64_t vector = output_vector(pass);
    const bool sequence = pass->axes[DEPTH].output * pass->axes[HEIGHT].output == 1;
    return sequence && pass->output_first && vector < vector_of(pass->problem)
               ? gcd64(vector, pass->phases_in_n)
               : vector;
}

static bool reads_weights(const ImplicitPass *pass)
{
    const Layout *layout = &pass->problem->layouts[WEIGHT];
    return !pass->k_major && !has_wide_weights(pass->problem) && layout->strides[CHANNEL] == 1 &&
           fal_load_order(pass->problem, WEIGHT) == ORDER_LAST &&
           flat_stride(pass->problem, WEIGHT, layout) > 0;
}

static const char *count_pixels(ImplicitPass *pass)
{
    const Axis *axes = pass->axes;
    const double pitch =
        (double)axes[DEPTH].output * (double)axes[HEIGHT].output * (double)axes[WIDTH].output;
    if ((pitch + (pass->input_first ? WGMMA_M : 0)) * (double)pass->problem->batch > MAX_M)
        return "the batch has 2^31 pixels or more";
    pass->pitch = round_up((int64_t)pitch, pass->input_first ? WGMMA_M : 1);
    return NULL;
}

const char *fal_implicit_pass(const Problem *problem, bool slides, ImplicitPass *pass)
{
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    *pass = (ImplicitPass){
        .problem = problem,
        .backward = backward,
        .source = source_role(problem),
        .element = element_bytes(problem),
        .k_major = backward && problem->type == FAL_FLOAT32,
        .source_channels = source_channels(problem),
        .result_channels = result_channels(problem),
        .taps = fal_problem_taps(problem),
        .tile_phases = 1,
        .slide = 1,
        .phases_in_n = 1,
        .output_first = pixels_are_inner(&problem->layouts[result_role(problem)]),
    };
    if (pass->taps > max_mma_k(problem) / pass->source_channels)
        return "a sum has too many terms to keep in the tensor cores";
    const int64_t packed =
        outer_channels(pass) * pass->taps * round_up(inner_channels(pass), PACKED_LINE);
    if (packed / vector_of(problem) > MAX_M)
        return "there are too many weights";
    pass->packed = reads_weights(pass) ? 0 : (size_t)(packed * pass->element);

    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        if (axis->stride > MAX_STRIDE)
            return "a stride is too large for TMA";
        pass->axes[i] = backward ? backward_axis(axis) : *axis;
        pass->tile_phases *= backward ? (int)axis->stride : 1;
    }
    pass->input_first = fal_load_order(problem, pass->source) != ORDER_LAST;
    if (pass->input_first && !reads_planes(pass))
        return "it needs positive strides, and dense channels that start on 16 bytes";
    if (slides && (pass->input_first || !let_slide(pass)))
        return "the taps cannot slide";
    if (!pass->input_first && !fal_im2col_axes(pass->axes))
        return "a stride, the padding or the filter's reach is too large for TMA";
    const char *reason = count_pixels(pass);
    pass->output_vector = reason ? 1 : (int)shared_output_vector(pass);
    return reason;
}

ImplicitAxis fal_implicit_axis(const ImplicitPass *pass, int index)
{
    const Axis *layer = &pass->problem->axes[index];
    const Axis *pixels = &pass->axes[index];
    const int phases = pass->backward ? (int)layer->stride : 1;
    const bool slides = index == WIDTH && pass->slide * pass->phases_in_n > 1;
    ImplicitAxis axis = {
        .pixels = fal_divisor(pixels->output),
        .tile_phases = fal_divisor(slides ? 1 : phases),
        .source = (int)pixels->input,
        .result = (int)(pass->backward ? layer->input : layer->output),
        .stride = (int)pixels->stride,
        .before = (int)pixels->before,
        .phases = phases,
        .taps = (int)layer->taps,
        .tap_step = 1,
        .offset_step = (int)pixels->dilation,
        .runs = {{.count = (int)pixels->taps}},
    };
    if (!pass->backward || slides)
        return axis;
    const Phases all = fal_axis_phases(layer);
    axis.tap_step = (int)all.tap_step;
    axis.offset_step = (int)all.dilation;
    for (int p = 0; p < phases; p++)
        axis.runs[p] =
            (TapRun){(int)all.each[p].first_tap, (int)all.each[p].offset, (int)all.each[p].taps};
    return axis;
}

Tiles fal_implicit_weights(const ImplicitPass *pass)
{
    const Problem *problem = pass->problem;
    const Layout *layout = &problem->layouts[WEIGHT];
    const int64_t line = round_up(inner_channels(pass), PACKED_LINE);
    const int64_t tap = pass->packed ? line : flat_stride(problem, WEIGHT, layout);
    /* The zeros at the end of packed lines count, since lines that end within a box are slow. */
    return (Tiles){
        .rank = 3,
        .sizes = {pass->packed ? line : problem->in_channels, outer_channels(pass), pass->taps},
        .strides = {1, pass->packed ? pass->taps * line : layout->strides[0],
                    pass->taps > 1 ? tap : 0},
        .swizzled = true,
        .floats = problem->type == FAL_FLOAT32,
    };
}
