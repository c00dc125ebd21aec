// cp.async with a hint to L2.
#pragma once
#include "cuda/device/mma.cuh"
#include "cuda/engines/norm/params.h"

// What is not read again leaves L2 first.
struct CachePolicy {
    u64 bits = 0;
    u32 zero;

    INLINE CachePolicy(const NormParams &p, bool is_read_again) : zero(p.zero)
    {
        if constexpr (ARCH >= 80) {
            u64 normal, first;
            asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
            asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
            bits = is_read_again ? normal : first;
        }
    }
};

// If ptxas 13.0 can split a uniform offset off the address in shared memory, it loses the hint's
// descriptor: `LDGSTS [R4+UR0], desc[UR1]`. The exclusive or keeps that address in one register.
template <int BYTES>
INLINE void cp_async(u32 to, const void *from, u32 present, const CachePolicy &policy)
{
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(
                         to ^ policy.zero),
                     "l"(from), "r"(present), "l"(policy.bits)
                     : "memory");
    else
        cp_async<BYTES>(to, from, present);
}
