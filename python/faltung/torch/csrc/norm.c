/* Both passes of a norm. The caller allocates the results. */
#include "binding.h"

/* The first fields of a Norm (_norm/description.py), in order. */
enum { KIND, GROUPS, EPSILON, ACTIVATION, NEGATIVE_SLOPE, FROZEN, MOMENTUM, FIELD_COUNT };

/* The arguments, and then the tensors among them. */
enum { SETTINGS, NORM, BATCH_COUNT, TENSORS };
enum {
    INPUT,
    WEIGHT,
    BIAS,
    ADDEND,
    ACTIVATION_WEIGHT,
    RUNNING_MEAN,
    RUNNING_VARIANCE,
    MOMENTS,
    STATISTICS,
    OUTPUT,
    FORWARD_TENSORS,
    INPUT_GRAD = FORWARD_TENSORS,
    WEIGHT_GRAD,
    BIAS_GRAD,
    ADDEND_GRAD,
    ACTIVATION_WEIGHT_GRAD,
    BACKWARD_TENSORS,
};

static bool read_norm(PyObject *tuple, fal_norm *norm, fal_options *options)
{
    if (!fal_torch_read_kind(PyTuple_GetItem(tuple, KIND), &norm->kind) ||
        !fal_torch_read_activation(PyTuple_GetItem(tuple, ACTIVATION),
                                   PyTuple_GetItem(tuple, NEGATIVE_SLOPE), &options->activation,
                                   &options->negative_slope))
        return false;
    norm->frozen = PyTuple_GetItem(tuple, FROZEN) == Py_True;
    norm->groups = PyLong_AsLongLong(PyTuple_GetItem(tuple, GROUPS));
    if (!PyErr_Occurred())
        norm->epsilon = PyFloat_AsDouble(PyTuple_GetItem(tuple, EPSILON));
    if (!PyErr_Occurred())
        norm->momentum = PyFloat_AsDouble(PyTuple_GetItem(tuple, MOMENTUM));
    return !PyErr_Occurred();
}

static fal_status compute(fal_context *context, bool backward, const fal_tensor *const *given,
                          fal_norm norm, fal_options options)
{
    norm.statistics = given[STATISTICS];
    norm.running_mean = given[RUNNING_MEAN];
    norm.running_variance = given[RUNNING_VARIANCE];
    options.addend = given[ADDEND];
    options.activation_weight = given[ACTIVATION_WEIGHT];
    options.moments = given[MOMENTS];
    if (!backward)
        return fal_norm_forward(context, &norm, given[INPUT], given[WEIGHT], given[BIAS],
                                given[OUTPUT], &options);
    const fal_norm_grads grads = {
        .size = sizeof grads,
        .input = given[INPUT_GRAD],
        .addend = given[ADDEND_GRAD],
        .weight = given[WEIGHT_GRAD],
        .bias = given[BIAS_GRAD],
        .activation_weight = given[ACTIVATION_WEIGHT_GRAD],
    };
    return fal_norm_backward(context, &norm, given[INPUT], given[WEIGHT], given[BIAS],
                             given[OUTPUT], &grads, &options);
}

PyObject *fal_torch_norm(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    (void)module;
    const bool backward = count == TENSORS + BACKWARD_TENSORS;
    if ((!backward && count != TENSORS + FORWARD_TENSORS) || PyTuple_Size(args[NORM]) < FIELD_COUNT)
        return PyErr_Format(PyExc_TypeError, "norm takes the arguments that _binding.pyi declares");

    fal_tensor tensors[BACKWARD_TENSORS];
    const fal_tensor *given[BACKWARD_TENSORS] = {[INPUT] = &tensors[INPUT]};
    DLDevice device;
    if (!fal_torch_view(args[TENSORS + INPUT], &tensors[INPUT], &device))
        return NULL;
    for (int i = INPUT + 1; i < count - TENSORS; i++) {
        if (args[TENSORS + i] == Py_None)
            continue;
        if (!fal_torch_view_on(device, args[TENSORS + i], &tensors[i]))
            return NULL;
        given[i] = &tensors[i];
    }

    fal_norm norm = FAL_NORM_INIT;
    fal_options options = FAL_OPTIONS_INIT;
    Workspace workspace;
    fal_context *context = fal_torch_prepare(args[SETTINGS], device, &workspace, &options);
    if (!context || !read_norm(args[NORM], &norm, &options) ||
        !fal_torch_view_count(device, args[BATCH_COUNT], &norm.batch_count))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const fal_status status = compute(context, backward, given, norm, options);
    PyEval_RestoreThread(thread);
    return fal_torch_check(status) ? Py_NewRef(Py_None) : NULL;
}
