/* Reads a Fusion: what a pass does besides its sums. */
#include "binding.h"

/* The fields of a Fusion (_layer.py), in order. The first FUSED_TENSORS are tensors. */
enum {
    SHIFT,
    ADDEND,
    SCALE,
    ACTIVATION_WEIGHT,
    INPUT_MOMENTS,
    INPUT_WEIGHT,
    INPUT_BIAS,
    MOMENTS,
    OUT,
    ACTIVATION,
    SLOPE,
    UPSAMPLE,
    INPUT_GROUPS,
    INPUT_EPSILON,
    INPUT_ACTIVATION,
    INPUT_SLOPE,
    FIELD_COUNT,
};
_Static_assert((int)OUT == FUSED_TENSORS, "a Fusion has room for each operand");

static bool read_input_norm(PyObject *tuple, const fal_tensor *const *given, fal_input_norm *norm)
{
    *norm = (fal_input_norm)FAL_INPUT_NORM_INIT;
    norm->moments = given[INPUT_MOMENTS];
    norm->weight = given[INPUT_WEIGHT];
    norm->bias = given[INPUT_BIAS];
    norm->groups = PyLong_AsLongLong(PyTuple_GetItem(tuple, INPUT_GROUPS));
    if (!PyErr_Occurred())
        norm->epsilon = PyFloat_AsDouble(PyTuple_GetItem(tuple, INPUT_EPSILON));
    return !PyErr_Occurred() && fal_torch_read_activation(PyTuple_GetItem(tuple, INPUT_ACTIVATION),
                                                          PyTuple_GetItem(tuple, INPUT_SLOPE),
                                                          &norm->activation, &norm->negative_slope);
}

bool fal_torch_read_fusion(PyObject *tuple, DLDevice device, Fusion *fusion, fal_options *options)
{
    fusion->shift = NULL;
    fusion->out = fusion->upsample = Py_None;
    if (tuple == Py_None)
        return true;
    if (PyTuple_Size(tuple) != FIELD_COUNT) {
        PyErr_SetString(PyExc_TypeError, "the fusion is not as _layer.py declares it");
        return false;
    }
    const fal_tensor *given[FUSED_TENSORS] = {NULL};
    for (int i = 0; i < FUSED_TENSORS; i++) {
        PyObject *object = PyTuple_GetItem(tuple, i);
        if (object == Py_None)
            continue;
        if (!fal_torch_view_on(device, object, &fusion->tensors[i]))
            return false;
        given[i] = &fusion->tensors[i];
    }
    fusion->shift = given[SHIFT];
    fusion->out = PyTuple_GetItem(tuple, OUT);
    fusion->upsample = PyTuple_GetItem(tuple, UPSAMPLE);
    options->addend = given[ADDEND];
    options->beta = given[ADDEND] ? 1 : 0;
    options->scale = given[SCALE];
    options->activation_weight = given[ACTIVATION_WEIGHT];
    options->moments = given[MOMENTS];
    options->input_norm = given[INPUT_MOMENTS] ? &fusion->input_norm : NULL;
    return fal_torch_read_activation(PyTuple_GetItem(tuple, ACTIVATION),
                                     PyTuple_GetItem(tuple, SLOPE), &options->activation,
                                     &options->negative_slope) &&
           (!options->input_norm || read_input_norm(tuple, given, &fusion->input_norm));
}
