// PTX for sm_80 and later: shared memory, which is addressed by 32-bit offsets throughout,
// ldmatrix, cp.async and mma.sync.
#pragma once
#include "cuda/device/types.cuh"

// The block's dynamic shared memory. With no static part before it, it is aligned for any swizzle.
INLINE u32 shared_base()
{
    extern __shared__ __align__(1024) char shared_memory[];
    return __cvta_generic_to_shared(shared_memory);
}

// The shuffle tells the compiler that the value is uniform, which keeps descriptors out of the
// ordinary registers.
INLINE int warp_index()
{
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
}

INLINE int lane_index()
{
    return threadIdx.x % WARP;
}

// A thread's fragment of four 8x8 matrices of 16-bit elements: of matrix i, the pair at row lane /
// 4 and column lane % 4 * 2. In memory, lane l gives the address of row l % 8 of matrix l / 8.
struct alignas(16) Quad {
    u32 pairs[4];
};

// Two matrices, whose rows the first 16 lanes address.
struct alignas(8) Duo {
    u32 pairs[2];
};

#define LOAD_QUAD(name, instruction)                                                               \
    INLINE Quad name(u32 address)                                                                  \
    {                                                                                              \
        Quad q;                                                                                    \
        asm volatile(instruction " {%0, %1, %2, %3}, [%4];"                                        \
                     : "=r"(q.pairs[0]), "=r"(q.pairs[1]), "=r"(q.pairs[2]), "=r"(q.pairs[3])      \
                     : "r"(address)                                                                \
                     : "memory");                                                                  \
        return q;                                                                                  \
    }
#define LOAD_DUO(name, instruction)                                                                \
    INLINE Duo name(u32 address)                                                                   \
    {                                                                                              \
        Duo d;                                                                                     \
        asm volatile(instruction " {%0, %1}, [%2];"                                                \
                     : "=r"(d.pairs[0]), "=r"(d.pairs[1])                                          \
                     : "r"(address)                                                                \
                     : "memory");                                                                  \
        return d;                                                                                  \
    }
#define STORE_QUAD(name, instruction)                                                              \
    INLINE void name(u32 address, const Quad &q)                                                   \
    {                                                                                              \
        asm volatile(instruction " [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(q.pairs[0]),       \
                     "r"(q.pairs[1]), "r"(q.pairs[2]), "r"(q.pairs[3])                             \
                     : "memory");                                                                  \
    }

LOAD_QUAD(load_shared_quad, "ld.shared.v4.b32")
LOAD_QUAD(load_cluster_quad, "ld.shared::cluster.v4.b32") // from sm_90 on
LOAD_QUAD(ldmatrix_x4, "ldmatrix.sync.aligned.m8n8.x4.shared.b16")
LOAD_QUAD(ldmatrix_x4_trans, "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16")
LOAD_DUO(load_shared_duo, "ld.shared.v2.b32")
LOAD_DUO(ldmatrix_x2, "ldmatrix.sync.aligned.m8n8.x2.shared.b16")
LOAD_DUO(ldmatrix_x2_trans, "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16")
STORE_QUAD(store_shared_quad, "st.shared.v4.b32")
STORE_QUAD(stmatrix_x4, "stmatrix.sync.aligned.m8n8.x4.shared.b16") // from sm_90 on
STORE_QUAD(stmatrix_x4_trans, "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16")

// A predicated store. Unlike a branch, it lets several stores share their address arithmetic.
INLINE void store_shared_quad_if(bool wanted, u32 address, const Quad &q)
{
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.shared.v4.b32 [%0], {%1, %2, %3, %4};}" ::"r"(
            address),
        "r"(q.pairs[0]), "r"(q.pairs[1]), "r"(q.pairs[2]), "r"(q.pairs[3]), "r"(int(wanted))
        : "memory");
}

// Transposes one matrix that the warp holds.
INLINE u32 transposed(u32 pair)
{
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

INLINE u32 load_shared_word(u32 address)
{
    u32 word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
    return word;
}

INLINE void store_shared_word(u32 address, u32 word)
{
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
}

INLINE u16 load_shared_half(u32 address)
{
    u16 bits;
    asm volatile("ld.shared.b16 %0, [%1];" : "=h"(bits) : "r"(address) : "memory");
    return bits;
}

INLINE void store_shared_half(u32 address, u16 bits)
{
    asm volatile("st.shared.b16 [%0], %1;" ::"r"(address), "h"(bits) : "memory");
}

// Starts a copy of BYTES, which is 4, 8 or 16 and divides both addresses. Only the first `present`
// bytes are read, and zeros take the place of the others.
template <int BYTES>
INLINE void cp_async(u32 to, const void *from, u32 present = BYTES)
{
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(present)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from),
                     "n"(BYTES), "r"(present)
                     : "memory");
}

// Makes a group of the copies that this thread has started since the last one.
INLINE void cp_async_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's newest PENDING groups. Other threads see them after a barrier.
template <int PENDING = 0>
INLINE void cp_async_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#define MMA_16(depth, type)                                                                        \
    asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type ".f32"                        \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                                   \
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[0]),     \
          "r"(b.pairs[1]))

// acc[m][n] += a[m][k] * b[n][k], for 16 values of m, 8 of n and 16 of k. Matrix i of `a` starts at
// m = i % 2 * 8 and k = i / 2 * 8, and matrix i of `b` at k = i * 8. A thread's accumulator i is
// that of m = lane / 4 + i / 2 * 8 and n = lane % 4 * 2 + i % 2.
template <int OPERANDS = TYPE>
INLINE void mma_sync(float (&acc)[4], const Quad &a, const Duo &b)
{
    if constexpr (OPERANDS == TYPE_FLOAT16)
        MMA_16("k16", "f16");
    else
        MMA_16("k16", "bf16");
}

// The same for 8 values of k in TF32. A word takes the place of a pair.
INLINE void mma_sync_tf32(float (&acc)[4], const Quad &a, const Duo &b)
{
    MMA_16("k8", "tf32");
}

#undef MMA_16

// And in float64, where Hopper's full rate takes the larger instruction.
INLINE void mma_sync(double (&acc)[4], const double (&a)[4], const double (&b)[2])
{
#if ARCH >= 90
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
    UNROLL
    for (int i = 0; i < 4; i++)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(acc[i % 2 * 2]), "+d"(acc[i % 2 * 2 + 1])
            : "d"(a[i]), "d"(b[i / 2]));
#endif
}

#define MMA_8(type)                                                                                \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32"                               \
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                     \
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                                   \
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(b))

// The same for 8 values of k.
INLINE void mma_sync(float (&acc)[4], const Duo &a, u32 b)
{
    if constexpr (TYPE == TYPE_FLOAT16)
        MMA_8("f16");
    else
        MMA_8("bf16");
}

#undef MMA_8
