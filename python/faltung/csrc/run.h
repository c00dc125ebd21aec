/* Runs a call, on the framework's stream and in its memory. */
#ifndef FAL_PYTHON_RUN_H
#define FAL_PYTHON_RUN_H

#include "call.h"

/* Gives the call's options the framework's stream and allocator, which the caller takes back with
 * fal_py_workspace_close. */
bool fal_py_call_lend(Call *call, fal_context *context, PyObject *stream);

/* Makes the library's call for the request's pass. The GIL must have been released. */
fal_status fal_py_compute(fal_context *context, const fal_request *request);

/* Returns the result, or a tuple of a norm's gradients. `stream` is a handle, or None for the
 * framework's current one. */
PyObject *fal_py_call_run(Call *call, fal_context *context, PyObject *stream);

#endif
