/* Views a framework's array as a fal_tensor, without a copy. */
#ifndef FAL_PYTHON_ARRAYS_H
#define FAL_PYTHON_ARRAYS_H

#include "names.h"

#include <dlpack/dlpack.h>

typedef struct {
    PyObject *object;
    const DLPackExchangeAPI *exchange; /* NULL if it offers none */
} Framework;

/* An array's memory. All zeros is a view of nothing. */
typedef struct {
    PyObject *array; /* NULL if the tensor is absent or only described */
    fal_tensor tensor;
    bool is_result; /* the call returns it, and first allocates it if it has no array */
    bool read_only;
    DLDevice device;    /* known where the framework has an exchange table */
    PyObject *exported; /* these two keep the memory where it is */
    Py_buffer buffer;
} View;

/* As in fal_request, a layer's gradient has the role of the tensor that it belongs to. */
typedef enum {
    INPUT,
    WEIGHT,
    BIAS,
    OUTPUT,
    ADDEND,
    SCALE,
    ACTIVATION_WEIGHT,
    MOMENTS,
    STATISTICS,
    INPUT_MOMENTS, /* these three are a layer's input norm's */
    INPUT_WEIGHT,
    INPUT_BIAS,
    RUNNING_MEAN,
    RUNNING_VARIANCE,
    GRAD_OF_INPUT, /* these five are in the order of fal_norm_grads */
    GRAD_OF_ADDEND,
    GRAD_OF_WEIGHT,
    GRAD_OF_BIAS,
    GRAD_OF_ACTIVATION_WEIGHT,
    ROLE_COUNT,
} Role;

bool fal_py_framework(PyObject *object, Framework *framework);

/* A view must be closed even if opening it failed. */
bool fal_py_view_open(const Framework *framework, Name name, PyObject *array, View *view);
void fal_py_view_close(View *view);

/* Opens a new array on the device of `like`. `wanted` may be the view's own tensor. */
bool fal_py_view_new(const Framework *framework, const View *like, const fal_tensor *wanted,
                     View *view);

/* NULL if the view is absent. */
static inline const fal_tensor *tensor_of(const View *view)
{
    return view->array || view->is_result ? &view->tensor : NULL;
}

/* Whether there are several channels, and they lie closer together than any two positions. This is
 * the rule of the shape queries, for the shapes that they can't find. */
bool fal_py_clearly_channels_last(const fal_tensor *tensor, int axes);

/* A new tuple. */
PyObject *fal_py_integers(const int64_t *values, int count);

/* Takes over the reference to `item`, which may be NULL after a failure. */
bool fal_py_append(PyObject *list, PyObject *item);

#endif
