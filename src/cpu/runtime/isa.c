#include "cpu/runtime/isa.h"

#include "base/error.h"
#include "base/integers.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

/* The times of x86 are those of Zen 4, to which the cost models are fitted. */
static const IsaFacts facts[ISAS] = {
    [ISA_PLAIN] = {"plain", 16, 16, 0.2e-9, 1, 1, 0, 1},
    [ISA_AVX2] = {"avx2", 32, 16, 0.14e-9, 1, 1, 0, 1},
    [ISA_AVX512] = {"avx512", 64, 32, 0.28e-9, 1, 1, 0, 1},
    [ISA_NEON] = {"neon", 16, 32, 0.14e-9, 1, 1, 0, 1},
};

const IsaFacts *fal_isa_facts(Isa isa)
{
#if defined(__x86_64__)
    /* Zen 4 issues these vectors in halves. Intel's servers take them whole, and outrun their L2.
     * The figures are those of a Xeon with AMX, the last two with all its threads busy, and for L3
     * those of Ice Lake. */
    static const IsaFacts intel = {"avx512", 64, 32, 0.18e-9, 4, 2.2, 0.5, 2.5};
    if (isa == ISA_AVX512 && __builtin_cpu_is("intel"))
        return &intel;
#endif
    return &facts[isa];
}

#if defined(__x86_64__)
static bool has_avx2(void)
{
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    const bool has_f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

/* The request of arch_prctl for a part of the processor's state, and the part that is AMX's. */
enum { REQUEST_STATE_PERMISSION = 0x1023, TILE_DATA = 18 };

static Bf16Unit best_unit(void)
{
    enum { AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24 }; /* in EDX of CPUID's leaf 7 */
    if (!has_avx512() || !__builtin_cpu_supports("avx512bf16"))
        return BF16_NONE;
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    __cpuid_count(7, 0, a, b, c, d);
    return (d & AMX_BF16) && (d & AMX_TILE) ? BF16_TILES : BF16_VECTORS;
}

/* It holds for all threads, and in the child of a fork. It is refused where the kernel does not
 * save tiles, or a thread has a signal stack that is too small for them. */
static bool may_use_tiles(void)
{
    enum { UNASKED, GRANTED, REFUSED };
    static atomic_int answer;
    if (answer == UNASKED)
        answer = syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, TILE_DATA) ? REFUSED : GRANTED;
    return answer == GRANTED;
}

/* Intel's figure was measured on an Emerald Rapids. Zen is taken to issue both alike. */
double fal_isa_dot_cost(void)
{
    return __builtin_cpu_is("intel") ? 3 : 1;
}
#else
static Bf16Unit best_unit(void)
{
    return BF16_NONE;
}

static bool may_use_tiles(void)
{
    return false;
}

double fal_isa_dot_cost(void)
{
    return 1;
}
#endif

bool fal_isa_usable(Isa isa)
{
#if defined(__x86_64__)
    __builtin_cpu_init();
    return isa == ISA_PLAIN || (isa == ISA_AVX2 && has_avx2()) ||
           (isa == ISA_AVX512 && has_avx512());
#elif defined(__aarch64__)
    return isa == ISA_PLAIN || isa == ISA_NEON;
#else
    return isa == ISA_PLAIN;
#endif
}

/* One setting may serve machines of several kinds, so another architecture's cap limits nothing. */
static bool allows(Isa cap, Isa isa)
{
    return isa == ISA_PLAIN || (cap != ISA_PLAIN && !(cap == ISA_AVX2 && isa == ISA_AVX512));
}

/* What FALTUNG_CPU_ISA may name. The first is the default. */
static const Instructions caps[] = {
    {ISA_AVX512, BF16_TILES, false, "amx"},
    {ISA_AVX512, BF16_VECTORS, false, "avx512_bf16"},
    {ISA_AVX512, BF16_NONE, false, "avx512"},
    {ISA_AVX2, BF16_NONE, false, "avx2"},
    {ISA_NEON, BF16_NONE, false, "neon"},
    {ISA_PLAIN, BF16_NONE, false, "plain"},
    {ISA_AVX512, BF16_TILES, true, "amx_model"},
    {ISA_AVX512, BF16_VECTORS, true, "avx512_bf16_model"},
};

static Instructions best_under(const Instructions *cap)
{
    Instructions best = *cap;
    for (int level = ISA_PLAIN; level < ISAS; level++)
        if (allows(cap->isa, level) && fal_isa_usable(level))
            best.isa = level;
    if (cap->modelled)
        return best;
    best.unit = (Bf16Unit)min64(best_unit(), cap->isa == ISA_NEON ? BF16_TILES : cap->unit);
    for (const Instructions *row = caps; !row->modelled; row++)
        if (row->isa == best.isa && row->unit == best.unit)
            best.name = row->name;
    return best;
}

fal_status fal_isa_choose(Instructions *chosen)
{
    const char *name = getenv("FALTUNG_CPU_ISA");
    for (int i = 0; i < COUNT_OF(caps); i++) {
        if (!name || !*name || strcmp(name, caps[i].name) == 0) {
            *chosen = best_under(&caps[i]);
            return FAL_OK;
        }
    }
    return FAIL(FAL_INVALID_VALUE,
                "FALTUNG_CPU_ISA is \"%s\", but must be plain, avx2, avx512, avx512_bf16, amx or "
                "neon",
                name);
}

Bf16Unit fal_isa_claim_unit(const Instructions *instructions)
{
    const bool asks = instructions->unit == BF16_TILES && !instructions->modelled;
    return asks && !may_use_tiles() ? BF16_VECTORS : instructions->unit;
}
