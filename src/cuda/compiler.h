/* Turns a kernel's source into a cubin, through the cache on disk. */
#ifndef FAL_CUDA_COMPILER_H
#define FAL_CUDA_COMPILER_H

#include "cuda/nvrtc.h"
#include "cuda/source.h"

typedef struct {
    const char *name;
    const char *text;
} KernelFile;

enum { MAX_KERNEL_FILES = 128 };

/* The files of kernels/, ending with a NULL name. The build generates this. */
extern const KernelFile fal_kernel_files[];

/* Compute capabilities: that of the GPU, and the one whose instructions the kernel may use. Kernels
 * know the second as ARCH. */
typedef struct {
    int real, planned;
} Target;

/* Gives the cubin in memory that the caller frees. */
fal_status fal_compile(const Nvrtc *nvrtc, Target target, const Source *source, void **cubin);

#endif
