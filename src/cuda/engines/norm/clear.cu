// Empties the mailboxes of a global exchange, by setting all their bits. Each thread takes 16
// bytes.
#include "cuda/device/types.cuh"
#include "cuda/engines/norm/params.h"

extern "C" __global__ void __launch_bounds__(NORM_THREADS)
    fal_norm_clear(uint4 *mailboxes, i64 bytes)
{
    launch_dependents();
    grid_dependency_wait();
    const i64 index = i64(blockIdx.x) * NORM_THREADS + threadIdx.x;
    if (index < bytes / sizeof(uint4))
        mailboxes[index] = {~0U, ~0U, ~0U, ~0U};
}
