/* A bound call: a pass of a layer on the CPU whose arguments and layouts are read once. It then
 * runs on any three dense buffers of the right sizes, at a fraction of a full call's fixed cost. */
#ifndef FAL_PYTHON_BOUND_H
#define FAL_PYTHON_BOUND_H

#include "errors.h"

extern PyMethodDef fal_py_bound_functions[];

#endif
