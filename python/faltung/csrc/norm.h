/* Reads the calls norm, norm_grad and moments. */
#ifndef FAL_PYTHON_NORM_H
#define FAL_PYTHON_NORM_H

#include "call.h"

/* Completes a call that has been started: its views, the descriptions of its results, its request.
 */
bool fal_py_open_norm(Call *call, Operation operation, PyObject *arguments);

#endif
