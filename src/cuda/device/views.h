/* A problem's tensors and scalars, in the form that kernels take. */
#ifndef FAL_CUDA_DEVICE_VIEWS_H
#define FAL_CUDA_DEVICE_VIEWS_H

#include "cuda/device/params.h"
#include "cuda/runtime/source.h"
#include "problem/problem.h"

View fal_view(const Problem *problem, const Operands *operands, Role role);

/* A kernel that reads the chain at run time leaves the addend out if its pointer is NULL. */
EpilogueParams fal_epilogue_params(const Problem *problem, const Operands *operands);

/* Compiles a kernel for the problem's epilogue alone. It then has the constants SCALED, BIAS_TYPE,
 * HAS_ADDEND, ACTIVATION, RESULT_TYPE, SCALE_TYPE, ACTIVATION_WEIGHT_TYPE and HAS_MOMENTS. */
void fal_source_define_epilogue(Source *source, const Problem *problem);

/* `value` is from 1 to 2^31. */
Divisor fal_divisor(int64_t value);

#endif
