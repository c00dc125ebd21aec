// A ring buffer in shared memory, which cp.async fills. Each of its STAGES holds STAGE_ITEMS items
// of each staged tensor for each thread. A thread reads only what it has loaded itself, so it needs
// no barrier.
#pragma once
#include "cuda/engines/norm/item.cuh"

// The addend's gradient takes the place of the output's.
INLINE constexpr bool is_staged(int tensor)
{
    return has_tensor(tensor) &&
           STAGED_TENSORS >> (tensor == TENSOR_DADDEND ? TENSOR_Y : tensor) & 1;
}

template <int TENSOR>
constexpr int PLANE_BYTES = is_staged(TENSOR) * STAGE_ITEMS *NORM_THREADS * sizeof(Packed<TENSOR>);

template <int TENSOR>
INLINE Packed<TENSOR> &slot(int stage, int item)
{
    constexpr int BEFORE_Y = PLANE_BYTES<TENSOR_X>;
    constexpr int BEFORE_ADDEND = BEFORE_Y + PLANE_BYTES<TENSOR_Y>;
    constexpr int STAGE_BYTES = BEFORE_ADDEND + PLANE_BYTES<TENSOR_ADDEND>;
    constexpr int BEFORE = TENSOR == TENSOR_X        ? 0
                           : TENSOR == TENSOR_ADDEND ? BEFORE_ADDEND
                                                     : BEFORE_Y;
    extern __shared__ __align__(16) char ring[];
    char *const plane = ring + RING_START + stage * STAGE_BYTES + BEFORE;
    return reinterpret_cast<Packed<TENSOR> *>(plane)[item * NORM_THREADS + threadIdx.x];
}

// Follows the loads of each stage, even where there were none.
INLINE void commit_stage()
{
    if constexpr (ARCH >= 80)
        cp_async_commit();
}

// Waits for all but the newest PENDING stages.
template <int PENDING = STAGES - 1>
INLINE void await_stages()
{
    if constexpr (STAGES && ARCH >= 80)
        cp_async_wait<PENDING>();
}
