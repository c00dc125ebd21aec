/* The GEMM, in microtiles of two by two tiles. With AMX those are four accumulators, beside two
 * tiles each of A and B. vdpbf16ps works through a microtile in strips of eight rows.
 *
 * Both flush subnormals. Where the operands' magnitudes allow that to happen, the results that it
 * may have changed are worked out again in float32. */
#include "cpu/engines/bf16/kernels.h"

#include "cpu/simd/amx.h"
#include "cpu/simd/float16.h"

#include <float.h>
#include <math.h>

enum { STRIP = 8 };

typedef struct {
    const uint16_t *a[2];
    float *c[2];
    int64_t c_pitch;
    int m_tiles;
} Microtile;

INLINE void multiply_on_tiles(const Gemm gemm, const Microtile at, bool tall, bool wide)
{
    USES_TILES;
    const int64_t a_pitch = gemm.a_pitch * (int64_t)sizeof *gemm.a;
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_ZERO(2);
    TILE_ZERO(3);
    for (const Step *step = gemm.steps; step < gemm.steps + gemm.step_count; step++) {
        const uint16_t *b = gemm.b + step->b;
        const int64_t a = step->a;
        TILE_LOAD(4, at.a[0] + a, a_pitch);
        TILE_LOAD(6, b, VECTOR_BYTES);
        TILE_DOT(0, 4, 6);
        if (wide) {
            TILE_LOAD(7, b + gemm.b_half, VECTOR_BYTES);
            TILE_DOT(1, 4, 7);
        }
        if (tall) {
            TILE_LOAD(5, at.a[1] + a, a_pitch);
            TILE_DOT(2, 5, 6);
        }
        if (tall && wide)
            TILE_DOT(3, 5, 7);
    }
    const int64_t c_pitch = at.c_pitch * (int64_t)sizeof(float);
    TILE_STORE(0, at.c[0], c_pitch);
    if (wide)
        TILE_STORE(1, at.c[0] + TILE, c_pitch);
    if (tall)
        TILE_STORE(2, at.c[1], c_pitch);
    if (tall && wide)
        TILE_STORE(3, at.c[1] + TILE, c_pitch);
}

INLINE void multiply_strip(const Gemm *gemm, const uint16_t *a, float *c, int64_t c_pitch,
                           int halves)
{
    Vector acc[STRIP][2];
    UNROLL
    for (int i = 0; i < STRIP; i++)
        acc[i][0] = acc[i][1] = vec_zero();
    for (const Step *step = gemm->steps; step < gemm->steps + gemm->step_count; step++) {
        for (int64_t k = 0; k < SLAB; k += 2) {
            UNROLL
            for (int half = 0; half < halves; half++) {
                const Pairs b =
                    pairs_load(gemm->b + step->b + half * gemm->b_half + k * TILE, PAIRED);
                UNROLL
                for (int i = 0; i < STRIP; i++)
                    acc[i][half] = pairs_dot(
                        acc[i][half], pairs_broadcast(a + step->a + i * gemm->a_pitch + k), b);
            }
        }
    }
    UNROLL
    for (int i = 0; i < STRIP; i++) {
        UNROLL
        for (int64_t half = 0; half < halves; half++)
            vec_store(c + i * c_pitch + half * TILE, acc[i][half]);
    }
}

INLINE void multiply_on_vectors(const Gemm *gemm, const Microtile *at, int halves)
{
    for (int m = 0; m < at->m_tiles; m++)
        for (int row = 0; row < TILE; row += STRIP)
            multiply_strip(gemm, at->a[m] + row * gemm->a_pitch, at->c[m] + row * at->c_pitch,
                           at->c_pitch, halves);
}

INLINE void multiply_microtile(Bf16Unit unit, const Gemm *gemm, const Microtile *at)
{
    const bool wide = gemm->columns > TILE;
    if (unit == BF16_VECTORS && wide)
        multiply_on_vectors(gemm, at, 2);
    else if (unit == BF16_VECTORS)
        multiply_on_vectors(gemm, at, 1);
    else if (at->m_tiles == 2 && wide)
        multiply_on_tiles(*gemm, *at, true, true);
    else
        multiply_on_tiles(*gemm, *at, at->m_tiles == 2, wide);
}

/* ---- Subnormals ------------------------------------------------------------------------------ */

/* A product has 16 digits. From this size on it is a multiple of the least normal float, and so are
 * all sums of such products. A term is at risk if it is smaller, or has a subnormal factor. */
static const float SAFE_PRODUCT = FLT_MIN * 0x1p16F;

/* A sum this many times its terms at risk has lost less than by its own rounding. */
static const float NEGLIGIBLE = 0x1p24F;

/* No result of at least this size needs a second look; 0 if no term is at risk. */
static float doubtful_size(const Gemm *gemm)
{
    const double least_a = widen_bfloat16(gemm->of_a.least);
    const double least_b = widen_bfloat16(gemm->of_b.least);
    if (least_a >= FLT_MIN && least_b >= FLT_MIN && least_a * least_b >= SAFE_PRODUCT)
        return 0;
    const float most = widen_bfloat16((uint16_t)max64(gemm->of_a.most, gemm->of_b.most));
    const float term = most < INFINITY ? fmaxf(SAFE_PRODUCT, FLT_MIN * most) : INFINITY;
    return 2 * NEGLIGIBLE * term * SLAB * (float)gemm->step_count;
}

INLINE Vector size_of(Vector values)
{
    return (Vector)((PairWords)values & 0x7fffffff);
}

typedef struct {
    Vector sum, at_risk;
} PlainSum;

INLINE void add_term(PlainSum *plain, Vector a, Vector b)
{
    const Vector size = size_of(a * b);
    const Vector normal = vec_broadcast(FLT_MIN);
    Vector risk = vec_if_less(size, vec_broadcast(SAFE_PRODUCT), size, vec_zero());
    risk = vec_if_less(size_of(a), normal, size, vec_if_less(size_of(b), normal, size, risk));
    plain->sum = vec_fma(a, b, plain->sum);
    plain->at_risk += risk;
}

/* Whether a result is replaced depends on its own terms alone, which keeps it local to the bit. */
static void repair_row(const Gemm *gemm, const uint16_t *a, const uint16_t *b, float *c)
{
    PlainSum plain = {vec_zero(), vec_zero()};
    for (const Step *step = gemm->steps; step < gemm->steps + gemm->step_count; step++) {
        for (int64_t k = 0; k < SLAB; k += 2) {
            const Pairs left = pairs_broadcast(a + step->a + k);
            const Pairs right = pairs_load(b + step->b + k * TILE, PAIRED);
            add_term(&plain, pairs_first(left), pairs_first(right));
            add_term(&plain, pairs_second(left), pairs_second(right));
        }
    }
    for (int n = 0; n < TILE; n++)
        if (plain.at_risk[n] > 0 && !(fabsf(c[n]) >= NEGLIGIBLE * plain.at_risk[n]))
            c[n] = plain.sum[n];
}

static bool is_doubtful(const float *c, int64_t count, float size)
{
    int doubts = 0;
    for (int n = 0; n < TILE; n++)
        doubts += (n < count) & !(fabsf(c[n]) >= size);
    return doubts > 0;
}

static bool is_zero_row(const Gemm *gemm, const uint16_t *a)
{
    Pairs bits = {0};
    for (int i = 0; i < gemm->step_count; i++)
        bits |= pairs_load(a + gemm->steps[i].a, PAIRED) & 0x7fff;
    return memcmp(&bits, &(Pairs){0}, sizeof bits) == 0;
}

__attribute__((noinline)) static void repair(const Gemm *gemm, const Microtile *at, float size)
{
    for (int row = 0; row < at->m_tiles * TILE; row++) {
        const uint16_t *a = at->a[row / TILE] + row % TILE * gemm->a_pitch;
        for (int64_t n = 0; n < gemm->columns; n += TILE) {
            float *c = at->c[row / TILE] + row % TILE * at->c_pitch + n;
            if (is_doubtful(c, gemm->columns - n, size) && !is_zero_row(gemm, a))
                repair_row(gemm, a, gemm->b + n / TILE * gemm->b_half, c);
        }
    }
}

/* ---- The GEMM -------------------------------------------------------------------------------- */

INLINE void add(float *to, const float *from, int64_t vectors)
{
    for (int64_t i = 0; i < vectors * LANES; i += LANES)
        vec_store(to + i, vec_load(to + i) + vec_load(from + i));
}

INLINE void add_tiles(float *to, int64_t pitch, const float *from, int halves)
{
    for (int64_t row = 0; row < TILE; row++)
        add(to + row * pitch, from + row * PANEL, halves);
}

/* Each GEMM's sums start at zero, so no serial sum is long, and the unit never sees an earlier
 * subnormal. */
static void multiply(Bf16Unit unit, const Gemm *gemm)
{
    const float doubt = doubtful_size(gemm);
    _Alignas(Vector) float sums[2][TILE * PANEL];
    for (int first = 0; first < gemm->tile_count; first += 2) {
        const int32_t *rows = gemm->first_rows + first;
        Microtile at = {.m_tiles = (int)min64(2, gemm->tile_count - first),
                        .c_pitch = gemm->accumulates ? PANEL : gemm->c_pitch};
        for (int m = 0; m < at.m_tiles; m++) {
            at.a[m] = gemm->a + rows[m] * gemm->a_pitch;
            at.c[m] = gemm->accumulates ? sums[m] : gemm->c + rows[m] * gemm->c_pitch;
        }
        multiply_microtile(unit, gemm, &at);
        if (doubt > 0)
            repair(gemm, &at, doubt);
        for (int m = 0; m < at.m_tiles && gemm->accumulates; m++) {
            float *c = gemm->c + rows[m] * gemm->c_pitch;
            if (gemm->columns > TILE)
                add_tiles(c, gemm->c_pitch, sums[m], 2);
            else
                add_tiles(c, gemm->c_pitch, sums[m], 1);
        }
    }
}

static void begin(Bf16Unit unit)
{
    if (unit == BF16_TILES)
        tiles_configure();
}

/* The thread may be the caller's. Released tiles cost it nothing when it is switched out. */
static void end(Bf16Unit unit)
{
    if (unit == BF16_TILES)
        tiles_release();
}

const GemmKernels BF16_NAME(fal_bf16_gemm) = {begin, end, multiply, add};
