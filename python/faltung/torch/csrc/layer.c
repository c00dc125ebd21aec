/* Reads a Layer, and names. Whatever is not plainly right is refused, so that PyTorch judges it. */
#include "binding.h"

/* The fields of a Layer, in order. */
enum {
    STRIDE,
    PADDING,
    SIDES,
    DILATION,
    OUTPUT_PADDING,
    GROUPS,
    TRANSPOSED,
    PADDING_MODE,
    CHANNELS_LAST,
    ALLOW_TF32,
    FAST_TRANSFORMS,
    FIELD_COUNT,
};

static const char *const paddings[] = {
    [FAL_PADDING_EXPLICIT] = "",
    [FAL_PADDING_VALID] = "valid",
    [FAL_PADDING_FULL] = "full",
    [FAL_PADDING_HALF] = "half",
    [FAL_PADDING_SAME] = "same",
    [FAL_PADDING_CAUSAL] = "causal",
    NULL,
};

static const char *const padding_modes[] = {
    [FAL_PAD_ZEROS] = "zeros",
    [FAL_PAD_REFLECT] = "reflect",
    [FAL_PAD_REPLICATE] = "replicate",
    [FAL_PAD_CIRCULAR] = "circular",
    NULL,
};

static const char *const kinds[] = {
    [FAL_NORM_NONE] = "",       [FAL_NORM_BATCH] = "batch",
    [FAL_NORM_GROUP] = "group", [FAL_NORM_INSTANCE] = "instance",
    [FAL_NORM_LAYER] = "layer", [FAL_NORM_RMS] = "rms",
    [FAL_NORM_L2] = "l2",       NULL,
};

static const char *const activations[] = {
    [FAL_ACTIVATION_NONE] = "",
    [FAL_ACTIVATION_RELU] = "relu",
    [FAL_ACTIVATION_LEAKY_RELU] = "leaky_relu",
    [FAL_ACTIVATION_SILU] = "silu",
    [FAL_ACTIVATION_GELU] = "gelu",
    [FAL_ACTIVATION_GELU_TANH] = "gelu_tanh",
    [FAL_ACTIVATION_PRELU] = "prelu",
    [FAL_ACTIVATION_SNAKE] = "snake",
    NULL,
};

static bool read_integer(PyObject *object, int64_t *value)
{
    if (!object || PyBool_Check(object))
        return false;
    *value = PyLong_AsLongLong(object);
    return *value != -1 || !PyErr_Occurred();
}

static Py_ssize_t length_of(PyObject *sequence)
{
    return PyTuple_Check(sequence) ? PyTuple_Size(sequence) : PyList_Size(sequence);
}

static PyObject *item_of(PyObject *sequence, Py_ssize_t index)
{
    return PyTuple_Check(sequence) ? PyTuple_GetItem(sequence, index)
                                   : PyList_GetItem(sequence, index);
}

/* As in PyTorch, a single value serves all axes. */
static bool read_per_axis(PyObject *sequence, int axes, int64_t *values)
{
    const Py_ssize_t length = length_of(sequence);
    bool read = length == 1 || length == axes;
    for (int axis = 0; read && axis < axes; axis++)
        read = read_integer(item_of(sequence, length == 1 ? 0 : axis), &values[axis]);
    return read;
}

static bool read_sides(PyObject *sides, int axes, fal_conv *conv)
{
    if (conv->padding != FAL_PADDING_EXPLICIT)
        return true;
    if (length_of(sides) != 2 * (Py_ssize_t)axes)
        return read_per_axis(sides, axes, conv->before) && read_per_axis(sides, axes, conv->after);
    bool read = true;
    for (Py_ssize_t axis = 0; read && axis < axes; axis++)
        read = read_integer(item_of(sides, 2 * axis), &conv->before[axis]) &&
               read_integer(item_of(sides, 2 * axis + 1), &conv->after[axis]);
    return read;
}

/* The name's place in the list, or -1. */
static int find_name(PyObject *name, const char *const *names)
{
    for (int i = 0; PyUnicode_Check(name) && names[i]; i++)
        if (PyUnicode_CompareWithASCIIString(name, names[i]) == 0)
            return i;
    return -1;
}

bool fal_torch_read_layer(PyObject *tuple, PyObject *upsample, int axes, Layer *layer)
{
    PyObject *fields[FIELD_COUNT];
    for (int i = 0; i < FIELD_COUNT; i++) {
        fields[i] = PyTuple_GetItem(tuple, i);
        if (!fields[i])
            return false;
    }
    const int padding = find_name(fields[PADDING], paddings);
    const int mode = find_name(fields[PADDING_MODE], padding_modes);
    if (padding < 0 || mode < 0)
        return fal_torch_refuse("the padding or its mode has an unknown name");

    *layer = (Layer){
        .conv = FAL_CONV_INIT,
        .channels_last = fields[CHANNELS_LAST] == Py_True,
        .allow_tf32 = fields[ALLOW_TF32] == Py_True,
        .fast_transforms = fields[FAST_TRANSFORMS] == Py_True,
    };
    fal_conv *conv = &layer->conv;
    conv->padding = (fal_padding)padding;
    conv->padding_mode = (fal_padding_mode)mode;
    conv->transposed = fields[TRANSPOSED] == Py_True;
    if (axes >= 1 && axes <= FAL_MAX_AXES && read_per_axis(fields[STRIDE], axes, conv->stride) &&
        read_sides(fields[SIDES], axes, conv) &&
        read_per_axis(fields[DILATION], axes, conv->dilation) &&
        (!conv->transposed || read_per_axis(fields[OUTPUT_PADDING], axes, conv->output_padding)) &&
        (upsample == Py_None || read_per_axis(upsample, axes, conv->upsample)) &&
        read_integer(fields[GROUPS], &conv->groups))
        return true;
    return fal_torch_refuse("the geometry is not an int, or one for each of 1 to 3 axes");
}

bool fal_torch_read_kind(PyObject *name, fal_norm_kind *kind)
{
    const int found = name == Py_None ? FAL_NORM_NONE : find_name(name, kinds);
    if (found < 0)
        return fal_torch_refuse("the kind of norm has an unknown name");
    *kind = (fal_norm_kind)found;
    return true;
}

bool fal_torch_read_activation(PyObject *name, PyObject *slope, fal_activation *activation,
                               double *negative_slope)
{
    const int found = name == Py_None ? FAL_ACTIVATION_NONE : find_name(name, activations);
    if (found < 0)
        return fal_torch_refuse("the activation has an unknown name");
    *activation = (fal_activation)found;
    *negative_slope = PyFloat_AsDouble(slope);
    return !PyErr_Occurred();
}

bool fal_torch_read_shape(PyObject *sizes, int rank, fal_tensor *tensor)
{
    tensor->rank = rank;
    return (length_of(sizes) == rank && read_per_axis(sizes, rank, tensor->shape)) ||
           fal_torch_refuse("the gradient's shape does not have the operands' rank");
}
