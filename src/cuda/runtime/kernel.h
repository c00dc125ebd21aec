/* Loaded kernels, shared between the plans of one GPU. */
#ifndef FAL_CUDA_RUNTIME_KERNEL_H
#define FAL_CUDA_RUNTIME_KERNEL_H

#include "cuda/runtime/gpu.h"
#include "cuda/runtime/source.h"

typedef struct Kernel Kernel;

fal_status fal_kernel_cache_create(KernelCache **cache);
void fal_kernel_cache_destroy(Gpu *gpu);

/* As their namesakes in DeviceOps. */
void fal_kernels_begin_batch(void);
fal_status fal_kernels_end_batch(Device *device, Need need);
unsigned fal_kernels_count_new(void);

/* Gives a reference to the kernel of each source. Those that are new are compiled in parallel, at
 * once or else at the end of the thread's batch. Threads that ask for the same source compile it
 * once. `kernels` must hold NULLs, and after a failure too the caller releases what it holds. */
fal_status fal_kernels_acquire(Device *device, int count, const Source *sources, Kernel **kernels);
void fal_kernels_release(Device *device, int count, Kernel *const *kernels);

/* An implementation's `release`, if its state begins with `Kernel *kernels[PLAN_KERNELS]` and holds
 * nothing else that must be released. */
enum { PLAN_KERNELS = 4 };
void fal_release_plan_kernels(const Prepared *plan);

typedef struct {
    int64_t blocks;
    int threads;
} Grid;

/* The most blocks that a grid may have. Kernels loop where there may be more work than that. */
enum { MAX_BLOCKS = INT32_MAX };

/* Notes that this thread's next launch follows work that may write any tensor, like the caller's.
 */
void fal_kernel_follow_caller(void);

fal_status fal_kernel_launch(const Kernel *kernel, Grid grid, void **arguments, fal_stream stream);

/* The same in clusters of neighbouring blocks, from sm_90 on, for a kernel that does not fix their
 * size itself. */
fal_status fal_kernel_launch_clusters(const Kernel *kernel, Grid grid, int cluster_blocks,
                                      void **arguments, fal_stream stream);

#endif
