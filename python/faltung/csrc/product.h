/* Reads the passes of a convolution, and the matrix products. */
#ifndef FAL_PYTHON_PRODUCT_H
#define FAL_PYTHON_PRODUCT_H

#include "call.h"

/* Completes a call that has been started: its views, the description of its result, its request. */
bool fal_py_open_product(Call *call, Operation operation, PyObject *arguments);

#endif
