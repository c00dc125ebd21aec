/* Python's forms of a layer and its options. The library checks the values themselves. */
#ifndef FAL_PYTHON_ARGUMENTS_H
#define FAL_PYTHON_ARGUMENTS_H

#include "names.h"

/* Each reader leaves its result as it is where the argument is missing. */
bool fal_py_read_layer(PyObject *arguments, int axes, fal_conv *conv);
bool fal_py_read_norm(PyObject *arguments, fal_norm *norm);
bool fal_py_read_input_norm(PyObject *arguments, fal_input_norm *norm);
bool fal_py_read_options(PyObject *arguments, fal_options *options);
bool fal_py_read_shape(PyObject *arguments, Name name, fal_tensor *tensor);
bool fal_py_read_type(PyObject *arguments, fal_type *type);
bool fal_py_read_flag(PyObject *arguments, Name name, int *flag);

/* The length of the first per-axis argument that is a sequence, or -1 if none is. */
Py_ssize_t fal_py_listed_axes(PyObject *arguments);

/* A borrowed reference, or NULL if the argument is missing or None. */
PyObject *fal_py_optional(PyObject *arguments, Name name);

const char *fal_py_type_name(fal_type type);

#endif
