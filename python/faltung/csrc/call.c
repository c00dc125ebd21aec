#include "call.h"

#include "arguments.h"

#include <string.h>

bool fal_py_call_start(Call *call, PyObject *arguments, PyObject *framework)
{
    *call = (Call){.conv = FAL_CONV_INIT, .norm = FAL_NORM_INIT, .options = FAL_OPTIONS_INIT};
    if (!PyDict_Check(arguments))
        return REFUSE(PyExc_TypeError, "a call's arguments must be a dict");
    return fal_py_framework(framework, &call->framework) &&
           fal_py_read_options(arguments, &call->options);
}

void fal_py_call_close(Call *call)
{
    for (Role role = 0; role < ROLE_COUNT; role++)
        fal_py_view_close(&call->views[role]);
}

bool fal_py_open_operand(Call *call, PyObject *arguments, Role role, Name name, Use use)
{
    PyObject *array = fal_py_optional(arguments, name);
    View *view = &call->views[role];
    if (!array)
        return use != REQUIRED ||
               REFUSE(PyExc_TypeError, "%U is None; it must be an array", fal_py_names[name]);
    if (!fal_py_view_open(&call->framework, name, array, view))
        return false;
    return use != WRITTEN || !view->read_only ||
           REFUSE(PyExc_ValueError, "%U is read-only; it must be writable", fal_py_names[name]);
}

bool fal_py_check_out(const fal_tensor *out, const fal_tensor *asked, Name shape_name)
{
    if (asked->type && asked->type != out->type)
        return REFUSE(PyExc_TypeError, "dtype is %s, but out is %s; they must agree",
                      fal_py_type_name(asked->type), fal_py_type_name(out->type));
    if (!asked->rank || (asked->rank == out->rank &&
                         memcmp(asked->shape, out->shape, out->rank * sizeof *out->shape) == 0))
        return true;
    PyObject *shape = fal_py_integers(asked->shape, asked->rank);
    PyObject *out_shape = shape ? fal_py_integers(out->shape, out->rank) : NULL;
    if (out_shape)
        PyErr_Format(PyExc_ValueError, "%U is %R, but out has the shape %R; they must agree",
                     fal_py_names[shape_name], shape, out_shape);
    Py_XDECREF(out_shape);
    Py_XDECREF(shape);
    return false;
}

void fal_py_make_request(Call *call, fal_pass pass)
{
    const View *views = call->views;
    call->options.addend = tensor_of(&views[ADDEND]);
    call->options.scale = tensor_of(&views[SCALE]);
    call->options.activation_weight = tensor_of(&views[ACTIVATION_WEIGHT]);
    call->options.moments = tensor_of(&views[MOMENTS]);
    call->request = (fal_request){
        .size = sizeof(fal_request),
        .pass = pass,
        .conv = &call->conv,
        .input = tensor_of(&views[INPUT]),
        .weight = tensor_of(&views[WEIGHT]),
        .bias = tensor_of(&views[BIAS]),
        .output = tensor_of(&views[OUTPUT]),
        .options = &call->options,
        .alignment = FAL_ALIGNMENT_AS_GIVEN,
        .norm = &call->norm,
        .grads = &call->grads,
    };
}
