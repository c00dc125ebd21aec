/* The arithmetic of faltung.scipy that is no convolution, on the host's dense buffers. */
#ifndef FAL_PYTHON_FILTERS_H
#define FAL_PYTHON_FILTERS_H

#include "errors.h"

extern PyMethodDef fal_py_filter_functions[];

#endif
