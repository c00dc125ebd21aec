/* The instruction sets, and how kernels are built for each and chosen at run time.
 *
 * The build compiles every file named *.simd.c once for each instruction set of its architecture
 * and each real type, float and double. Such a file includes cpu/simd/vector.h, keeps its
 * functions static, and defines one table of them:
 *
 *     const Kernels SIMD_NAME(fal_kernels) = {...};
 *
 * A header has SIMD_DECLARE(Kernels, fal_kernels), and SIMD_PICK finds the right build.
 *
 * A file named *.bf16.c has two builds, both with vectors of 16 floats: one for the bfloat16 units
 * of x86, and one for their model. It has BF16_NAME, BF16_DECLARE and BF16_PICK. */
#ifndef FAL_CPU_RUNTIME_ISA_H
#define FAL_CPU_RUNTIME_ISA_H

#include "faltung.h"

typedef enum { ISA_PLAIN, ISA_AVX2, ISA_AVX512, ISA_NEON, ISAS } Isa;

typedef struct {
    const char *name;
    int vector_bytes, registers;
    double fma_seconds; /* of one vector's multiply-add on a typical core at its peak */
    double l2_cost;     /* of a vector from L2, in such multiply-adds, over that on Zen 4 */
    double l3_cost;     /* of a tile's line that L2 has lost, over that on Zen 4 */
    double narrow_cost; /* what a broadcast costs more if it serves few multiply-adds, in those */
    double split_cost;  /* of a vector that straddles two cache lines, over that on Zen 4 */
} IsaFacts;

const IsaFacts *fal_isa_facts(Isa isa);

/* Whether this build has it and this processor can run it. */
bool fal_isa_usable(Isa isa);

/* What multiplies bfloat16 without widening it: AVX512-BF16's vdpbf16ps, or AMX's tiles. */
typedef enum { BF16_NONE, BF16_VECTORS, BF16_TILES } Bf16Unit;

typedef struct {
    Isa isa;
    Bf16Unit unit;
    bool modelled;    /* a model in plain C stands in for the unit, for tests */
    const char *name; /* as FALTUNG_CPU_ISA has it */
} Instructions;

/* The best usable ones that FALTUNG_CPU_ISA allows. Fails if that names no instruction set. */
fal_status fal_isa_choose(Instructions *chosen);

/* The unit that may be used. Linux lets a process use AMX once it has asked, and then wants larger
 * signal stacks of it. So only work in bfloat16 calls this, which asks. */
Bf16Unit fal_isa_claim_unit(const Instructions *instructions);

/* The time that vdpbf16ps takes here, over that of a multiply-add of the same width. */
double fal_isa_dot_cost(void);

/* The size of the real type in which tensors of this type are multiplied. */
static inline int real_bytes(fal_type type)
{
    return type == FAL_FLOAT64 ? (int)sizeof(double) : (int)sizeof(float);
}

static inline int isa_lanes(Isa isa, fal_type type)
{
    return fal_isa_facts(isa)->vector_bytes / real_bytes(type);
}

#define SIMD_PICK_REAL(name, type) ((type) == FAL_FLOAT64 ? &name##_double : &name##_float)

/* SIMD_PICK points to the table for a usable instruction set and tensors of that type. */
#if defined(__x86_64__)
#define SIMD_DECLARE(Table, name)                                                                  \
    extern const Table name##_plain_float, name##_plain_double, name##_avx2_float,                 \
        name##_avx2_double, name##_avx512_float, name##_avx512_double
#define SIMD_PICK(name, isa, type)                                                                 \
    ((isa) == ISA_AVX512 ? SIMD_PICK_REAL(name##_avx512, type)                                     \
     : (isa) == ISA_AVX2 ? SIMD_PICK_REAL(name##_avx2, type)                                       \
                         : SIMD_PICK_REAL(name##_plain, type))
#elif defined(__aarch64__)
#define SIMD_DECLARE(Table, name)                                                                  \
    extern const Table name##_plain_float, name##_plain_double, name##_neon_float,                 \
        name##_neon_double
#define SIMD_PICK(name, isa, type)                                                                 \
    ((isa) == ISA_NEON ? SIMD_PICK_REAL(name##_neon, type) : SIMD_PICK_REAL(name##_plain, type))
#else
#define SIMD_DECLARE(Table, name) extern const Table name##_plain_float, name##_plain_double
#define SIMD_PICK(name, isa, type) ((void)(isa), SIMD_PICK_REAL(name##_plain, type))
#endif

#if defined(__x86_64__)
#define BF16_DECLARE(Table, name) extern const Table name##_model, name##_native
#define BF16_PICK(name, modelled) ((modelled) ? &name##_model : &name##_native)
#else
#define BF16_DECLARE(Table, name) extern const Table name##_model
#define BF16_PICK(name, modelled) ((void)(modelled), &name##_model)
#endif

#endif
