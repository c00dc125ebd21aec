#include "arguments.h"

#include "base/kernel_types.h"

#include <stdio.h>
#include <string.h>

/* Names in the order of their enum; a value without a name is "". */
static const char *const paddings[] = {"", "valid", "full", "half", "same", "causal", NULL};
static const char *const padding_modes[] = {"zeros",    "reflect",   "replicate",
                                            "circular", "symmetric", NULL};
static const char *const activations[] = {"", ACTIVATION_NAMES, NULL};
static const char *const kinds[] = {"none",  "batch", "group", "instance",
                                    "layer", "rms",   "l2",    NULL};
static const char *const precisions[] = {"default", "tf32", "strict", NULL};
static const char *const types[] = {"", "float64", "float32", "float16", "bfloat16", NULL};

const char *fal_py_type_name(fal_type type)
{
    return types[type];
}

/* ---- Single values --------------------------------------------------------------------------- */

static PyObject *lookup(PyObject *arguments, Name name)
{
    return PyDict_GetItem(arguments, fal_py_names[name]);
}

PyObject *fal_py_optional(PyObject *arguments, Name name)
{
    PyObject *value = lookup(arguments, name);
    return value == Py_None ? NULL : value;
}

/* The length of a sequence, or -1 for anything else, such as text or an array with no axes. */
static Py_ssize_t length_of(PyObject *value)
{
    if (PyLong_CheckExact(value) || !PySequence_Check(value) || PyUnicode_Check(value) ||
        PyBytes_Check(value))
        return -1;
    const Py_ssize_t length = PySequence_Size(value);
    if (length < 0)
        PyErr_Clear();
    return length;
}

static bool wrong_type(Name name, PyObject *value, const char *right)
{
    return REFUSE(PyExc_TypeError, "%U has the value %R where %s is needed", fal_py_names[name],
                  value, right);
}

static bool to_integer(Name name, PyObject *value, int64_t *integer)
{
    if (!value)
        return true;
    int overflow = 0;
    *integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow)
        return REFUSE(PyExc_ValueError, "%U is %R, which overflows 64 bits", fal_py_names[name],
                      value);
    if (*integer != -1 || !PyErr_Occurred())
        return true;
    return PyErr_ExceptionMatches(PyExc_TypeError) && wrong_type(name, value, "an int");
}

static bool read_real(PyObject *arguments, Name name, double *real)
{
    PyObject *value = lookup(arguments, name);
    if (!value)
        return true;
    *real = PyFloat_AsDouble(value);
    if (*real != -1 || !PyErr_Occurred())
        return true;
    if (PyErr_ExceptionMatches(PyExc_OverflowError))
        return REFUSE(PyExc_ValueError, "%U overflows a float", fal_py_names[name]);
    return PyErr_ExceptionMatches(PyExc_TypeError) && wrong_type(name, value, "a real number");
}

/* Python would take "no" and (False, False) for true. */
bool fal_py_read_flag(PyObject *arguments, Name name, int *flag)
{
    PyObject *value = lookup(arguments, name);
    if (!value)
        return true;
    if (!PyBool_Check(value) && (PyUnicode_Check(value) || length_of(value) >= 0))
        return wrong_type(name, value, "one True or False");
    *flag = PyObject_IsTrue(value);
    return *flag >= 0;
}

/* The text lives as long as the value. */
static bool to_text(Name name, PyObject *value, const char **text)
{
    if (!value)
        return true;
    if (!PyUnicode_Check(value))
        return wrong_type(name, value, "a str");
    Py_ssize_t length = 0;
    *text = PyUnicode_AsUTF8AndSize(value, &length);
    if (*text && strlen(*text) != (size_t)length)
        return REFUSE(PyExc_ValueError, "%U is %R, which holds a null character",
                      fal_py_names[name], value);
    return *text != NULL;
}

static bool to_choice(Name name, PyObject *value, const char *const *choices, unsigned *choice)
{
    const char *text = NULL;
    if (!value)
        return true;
    if (!to_text(name, value, &text))
        return false;
    for (unsigned i = 0; choices[i]; i++) {
        if (*text && strcmp(text, choices[i]) == 0) {
            *choice = i;
            return true;
        }
    }
    char list[128] = "";
    for (int i = 0, used = 0; choices[i]; i++) {
        if (*choices[i])
            used += snprintf(list + used, sizeof list - used, used ? ", %s" : "%s", choices[i]);
    }
    return REFUSE(name == NAME_dtype ? PyExc_TypeError : PyExc_ValueError,
                  "%U is %R; the choices are %s", fal_py_names[name], value, list);
}

/* ---- Sequences ------------------------------------------------------------------------------- */

static bool to_integers(Name name, PyObject *sequence, int count, int64_t *integers)
{
    for (int i = 0; i < count; i++) {
        PyObject *item = PySequence_GetItem(sequence, i);
        const bool read = item && to_integer(name, item, &integers[i]);
        Py_XDECREF(item);
        if (!read)
            return false;
    }
    return true;
}

static bool is_nested(PyObject *sequence)
{
    PyObject *first = PySequence_GetItem(sequence, 0);
    const bool nested = first && length_of(first) >= 0;
    Py_XDECREF(first);
    PyErr_Clear();
    return nested;
}

/* One int for all axes, or one for each. */
static bool read_per_axis(PyObject *arguments, Name name, int axes, int64_t *integers)
{
    PyObject *value = lookup(arguments, name);
    if (!value)
        return true;
    const Py_ssize_t length = length_of(value);
    if (length == axes)
        return to_integers(name, value, axes, integers);
    if (length >= 0)
        return REFUSE(PyExc_ValueError, "%U is %R; a %dD layer takes an int, or %d: one per axis",
                      fal_py_names[name], value, axes, axes);
    if (!to_integer(name, value, &integers[0]))
        return false;
    for (int axis = 1; axis < axes; axis++)
        integers[axis] = integers[0];
    return true;
}

/* One int for both sides, or a pair. */
static bool to_sides(PyObject *value, int64_t *before, int64_t *after)
{
    int64_t sides[2] = {0, 0};
    const Py_ssize_t length = length_of(value);
    if (length >= 0 && length != 2)
        return REFUSE(PyExc_ValueError,
                      "padding has %R for one axis, which takes an int or a (before, after) pair",
                      value);
    if (length == 2 ? !to_integers(NAME_padding, value, 2, sides)
                    : !to_integer(NAME_padding, value, sides))
        return false;
    *before = sides[0];
    *after = sides[length == 2];
    return true;
}

/* The outermost sequence always lists axes. So (1, 2) pads two axes, and 1D refuses it. */
static bool read_padding(PyObject *arguments, int axes, fal_conv *conv)
{
    PyObject *value = lookup(arguments, NAME_padding);
    if (!value)
        return true;
    const Py_ssize_t length = length_of(value);
    if (length < 0 && PyUnicode_Check(value))
        return to_choice(NAME_padding, value, paddings, &conv->padding);
    if (length >= 0 && length != axes)
        return REFUSE(PyExc_ValueError,
                      "padding is %R; a %dD layer takes a name, an int, or %d: an int or a pair "
                      "per axis, as in [(before, after)%s]",
                      value, axes, axes, axes > 1 ? ", ..." : "");
    for (int axis = 0; axis < axes; axis++) {
        PyObject *item = length < 0 ? Py_NewRef(value) : PySequence_GetItem(value, axis);
        const bool read = item && to_sides(item, &conv->before[axis], &conv->after[axis]);
        Py_XDECREF(item);
        if (!read)
            return false;
    }
    return true;
}

/* The library would take a 0 for 1. */
static bool read_upsample(PyObject *arguments, int axes, fal_conv *conv)
{
    for (int axis = 0; axis < axes; axis++)
        conv->upsample[axis] = 1;
    if (!read_per_axis(arguments, NAME_upsample, axes, conv->upsample))
        return false;
    for (int axis = 0; axis < axes; axis++)
        if (conv->upsample[axis] == 0)
            return REFUSE(PyExc_ValueError, "upsample is %R; it must be 1 or 2 on each axis",
                          lookup(arguments, NAME_upsample));
    return true;
}

Py_ssize_t fal_py_listed_axes(PyObject *arguments)
{
    static const Name names[] = {NAME_stride, NAME_dilation, NAME_padding, NAME_output_padding,
                                 NAME_upsample};
    Py_ssize_t length = -1;
    for (size_t i = 0; length < 0 && i < sizeof names / sizeof *names; i++) {
        PyObject *value = lookup(arguments, names[i]);
        length = value ? length_of(value) : -1;
    }
    return length;
}

/* ---- Structs --------------------------------------------------------------------------------- */

bool fal_py_read_layer(PyObject *arguments, int axes, fal_conv *conv)
{
    return read_per_axis(arguments, NAME_stride, axes, conv->stride) &&
           read_per_axis(arguments, NAME_dilation, axes, conv->dilation) &&
           read_per_axis(arguments, NAME_output_padding, axes, conv->output_padding) &&
           read_padding(arguments, axes, conv) && read_upsample(arguments, axes, conv) &&
           read_real(arguments, NAME_padding_value, &conv->padding_value) &&
           fal_py_read_flag(arguments, NAME_skip_zero_taps, &conv->skip_zero_taps) &&
           to_integer(NAME_groups, lookup(arguments, NAME_groups), &conv->groups) &&
           to_choice(NAME_padding_mode, lookup(arguments, NAME_padding_mode), padding_modes,
                     &conv->padding_mode) &&
           fal_py_read_flag(arguments, NAME_transposed, &conv->transposed) &&
           fal_py_read_flag(arguments, NAME_flip, &conv->flip);
}

bool fal_py_read_norm(PyObject *arguments, fal_norm *norm)
{
    return to_choice(NAME_kind, fal_py_optional(arguments, NAME_kind), kinds, &norm->kind) &&
           to_integer(NAME_groups, lookup(arguments, NAME_groups), &norm->groups) &&
           read_real(arguments, NAME_epsilon, &norm->epsilon) &&
           read_real(arguments, NAME_momentum, &norm->momentum) &&
           fal_py_read_flag(arguments, NAME_frozen, &norm->frozen);
}

bool fal_py_read_input_norm(PyObject *arguments, fal_input_norm *norm)
{
    return to_integer(NAME_input_groups, fal_py_optional(arguments, NAME_input_groups),
                      &norm->groups) &&
           read_real(arguments, NAME_input_epsilon, &norm->epsilon) &&
           read_real(arguments, NAME_input_negative_slope, &norm->negative_slope) &&
           to_choice(NAME_input_activation, fal_py_optional(arguments, NAME_input_activation),
                     activations, &norm->activation);
}

static bool read_workspace_limit(PyObject *arguments, size_t *limit)
{
    PyObject *value = fal_py_optional(arguments, NAME_workspace_limit);
    int64_t bytes = 0;
    if (!value)
        return true;
    if (!to_integer(NAME_workspace_limit, value, &bytes))
        return false;
    if (bytes < 0)
        return REFUSE(PyExc_ValueError, "workspace_limit is %R; it must be 0 or more bytes", value);
    *limit = (size_t)bytes;
    return true;
}

/* An addend is there to be added, and `out` to be overwritten, unless beta says otherwise. */
static bool read_beta(PyObject *arguments, double *beta)
{
    if (fal_py_optional(arguments, NAME_beta))
        return read_real(arguments, NAME_beta, beta);
    *beta = fal_py_optional(arguments, NAME_addend) ? 1 : 0;
    return true;
}

bool fal_py_read_options(PyObject *arguments, fal_options *options)
{
    return read_real(arguments, NAME_alpha, &options->alpha) &&
           read_beta(arguments, &options->beta) &&
           read_real(arguments, NAME_negative_slope, &options->negative_slope) &&
           to_choice(NAME_activation, fal_py_optional(arguments, NAME_activation), activations,
                     &options->activation) &&
           to_choice(NAME_precision, lookup(arguments, NAME_precision), precisions,
                     &options->precision) &&
           to_text(NAME_algorithm, fal_py_optional(arguments, NAME_algorithm),
                   &options->algorithm) &&
           fal_py_read_flag(arguments, NAME_tune, &options->tune) &&
           fal_py_read_flag(arguments, NAME_fast_transforms, &options->fast_transforms) &&
           fal_py_read_flag(arguments, NAME_deterministic, &options->deterministic) &&
           read_workspace_limit(arguments, &options->workspace_limit);
}

bool fal_py_read_shape(PyObject *arguments, Name name, fal_tensor *tensor)
{
    PyObject *value = fal_py_optional(arguments, name);
    if (!value)
        return true;
    const Py_ssize_t length = length_of(value);
    if (length < 0)
        return wrong_type(name, value, "a sequence of ints");
    const int least = name == NAME_weight_shape ? 3 : 2; /* an input may lack its batch axis */
    if (!PyTuple_Check(value) && is_nested(value))
        return REFUSE(PyExc_TypeError, "%U is an array; it must be that array's shape",
                      fal_py_names[name]);
    if (length < least || length > FAL_MAX_AXES + 2)
        return REFUSE(PyExc_ValueError, "%U is %R; it must be the whole shape, channels included",
                      fal_py_names[name], value);
    tensor->rank = (int)length;
    return to_integers(name, value, tensor->rank, tensor->shape);
}

bool fal_py_read_type(PyObject *arguments, fal_type *type)
{
    return to_choice(NAME_dtype, fal_py_optional(arguments, NAME_dtype), types, type);
}
