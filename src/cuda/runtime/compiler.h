/* Turns a kernel's source into a cubin or PTX, through the cache on disk. */
#ifndef FAL_CUDA_RUNTIME_COMPILER_H
#define FAL_CUDA_RUNTIME_COMPILER_H

#include "cuda/runtime/nvrtc.h"
#include "cuda/runtime/source.h"

typedef struct {
    const char *name;
    const char *text;
} KernelFile;

enum { MAX_KERNEL_FILES = 160 };

/* All device code, ending with a NULL name. The build generates this. */
extern const KernelFile fal_kernel_files[];

/* Gives an image for the driver to load, in memory that the caller frees. `arch` is the compute
 * capability whose instructions the kernel may use, which it knows as ARCH. */
fal_status fal_compile(const Nvrtc *nvrtc, int arch, const Source *source, void **image);

#endif
