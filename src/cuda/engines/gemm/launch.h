/* What the files of the GPU's gemm engine share: its cost model, and the launches of the kernels
 * that move elements between tensors and matrices. */
#ifndef FAL_CUDA_ENGINES_GEMM_LAUNCH_H
#define FAL_CUDA_ENGINES_GEMM_LAUNCH_H

#include "cuda/runtime/kernel.h"
#include "shared/gemm/slices.h"

enum { GATHER, EPILOGUE, KERNELS };

typedef struct {
    Kernel *kernels[PLAN_KERNELS]; /* NULL where a step is not needed */
    Schedule schedule;
} GemmState;

double fal_gpu_gemm_seconds(const Problem *problem, const Device *device, const Schedule *schedule);

/* For a plan whose state has its schedule. */
fal_status fal_gemm_acquire_kernels(const Prepared *plan);

/* Two of the Steps. */
fal_status fal_gemm_launch_gather(const Runner *runner, const Move *move, const void *tensor,
                                  void *matrix);
fal_status fal_gemm_launch_epilogue(const Runner *runner, const Move *move, const void *matrix);

#endif
