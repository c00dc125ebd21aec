/* The GEMM, in microtiles of two by two tiles. With AMX those are four accumulators, beside two
 * tiles each of A and B. vdpbf16ps works through a microtile in strips of eight rows.
 *
 * Both flush subnormals. Where the operands' magnitudes allow that to happen, the results that it
 * may have changed are worked out again in float64. */
#include "cpu/engines/bf16/kernels.h"

#include "cpu/simd/amx.h"
#include "cpu/simd/float16.h"

#include <float.h>
#include <math.h>

enum { PREFETCH_STEPS = 2 };

typedef struct {
    const uint16_t *a[2];
    float *c[2];
    int64_t c_pitch;
    int m_tiles;
} Microtile;

INLINE void prefetch_tile(const uint16_t *tile, int64_t pitch)
{
    UNROLL
    for (int row = 0; row < TILE; row++)
        __builtin_prefetch(tile + row * pitch);
}

INLINE void multiply_on_tiles(const Gemm gemm, const Microtile at, bool tall, bool wide,
                              bool prefetches)
{
    USES_TILES;
    const int64_t a_pitch = gemm.a_pitch * (int64_t)sizeof *gemm.a;
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_ZERO(2);
    TILE_ZERO(3);
    const Step *end = gemm.steps + gemm.step_count;
    for (const Step *step = gemm.steps; step < end; step++) {
        const Step *ahead = end - step > PREFETCH_STEPS ? step + PREFETCH_STEPS : gemm.steps;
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
        if (prefetches)
            prefetch_tile(at.a[0] + ahead->a, gemm.a_pitch);
        if (tall && wide)
            TILE_DOT(3, 5, 7);
        if (prefetches)
            prefetch_tile(at.a[1] + ahead->a, gemm.a_pitch);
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

INLINE bool is_blank(const Gemm *gemm, const uint16_t *strip, int rows)
{
    static const bool all[STRIP] = {true, true, true, true, true, true, true, true};
    if (!gemm->blanks)
        return false;
    const bool *blanks = gemm->blanks + (size_t)(strip - gemm->a) / SLAB;
    return memcmp(blanks, all, STRIP) == 0 && memcmp(blanks + rows - STRIP, all, STRIP) == 0;
}

INLINE void multiply_strip(const Gemm *gemm, const uint16_t *a, int64_t a_pitch, float *c,
                           int64_t c_pitch, int rows, int halves)
{
    Vector acc[TILE][2];
    UNROLL
    for (int i = 0; i < rows; i++)
        acc[i][0] = acc[i][1] = vec_zero();
    for (const Step *step = gemm->steps; step < gemm->steps + gemm->step_count; step++) {
        for (int row = 0; row < rows; row += STRIP) {
            prefetch_step(&gemm->prefetch[0]);
            prefetch_step(&gemm->prefetch[1]);
        }
        if (is_blank(gemm, a + step->a, rows))
            continue;
        const int depth = gemm->short_steps && step >= gemm->short_steps ? gemm->short_k : SLAB;
        for (int64_t k = 0; k < depth; k += 2) {
            UNROLL
            for (int half = 0; half < halves; half++) {
                const Pairs b =
                    pairs_load(gemm->b + step->b + half * gemm->b_half + k * TILE, PAIRED);
                UNROLL
                for (int i = 0; i < rows; i++)
                    acc[i][half] =
                        pairs_dot(acc[i][half], pairs_broadcast(a + step->a + i * a_pitch + k), b);
            }
        }
    }
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int64_t half = 0; half < halves; half++)
            vec_store(c + i * c_pitch + half * TILE, acc[i][half]);
    }
}

/* Half a panel needs a whole tile's rows to hide the latency. Only with a constant pitch are there
 * registers enough for their addresses. */
INLINE void multiply_on_vectors(const Gemm *gemm, const Microtile *at, int halves)
{
    for (int m = 0; m < at->m_tiles; m++) {
        if (halves == 1 && gemm->a_pitch == SLAB) {
            multiply_strip(gemm, at->a[m], SLAB, at->c[m], at->c_pitch, TILE, 1);
            continue;
        }
        for (int row = 0; row < TILE; row += STRIP)
            multiply_strip(gemm, at->a[m] + row * gemm->a_pitch, gemm->a_pitch,
                           at->c[m] + row * at->c_pitch, at->c_pitch, STRIP, halves);
    }
}

INLINE void multiply_microtile(Bf16Unit unit, const Gemm *gemm, const Microtile *at)
{
    const bool wide = gemm->columns > TILE;
    const bool is_strided = gemm->a_pitch != SLAB; /* only such an A gains from prefetching */
    if (unit == BF16_VECTORS && wide)
        multiply_on_vectors(gemm, at, 2);
    else if (unit == BF16_VECTORS)
        multiply_on_vectors(gemm, at, 1);
    else if (at->m_tiles == 2 && wide && is_strided)
        multiply_on_tiles(*gemm, *at, true, true, true);
    else if (at->m_tiles == 2 && wide)
        multiply_on_tiles(*gemm, *at, true, true, false);
    else
        multiply_on_tiles(*gemm, *at, at->m_tiles == 2, wide, false);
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

/* No term is subnormal in float64, so no processor is slow on it. */
typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t DoubleBits __attribute__((vector_size(VECTOR_BYTES)));

enum { DOUBLE_LANES = LANES / 2, SLAB_QUARTERS = SLAB / DOUBLE_LANES };

/* In an order of its own. */
INLINE void widen_slab(Pairs slab, Doubles quarters[SLAB_QUARTERS])
{
    typedef double Widened __attribute__((vector_size(2 * VECTOR_BYTES)));
    const Widened halves[2] = {__builtin_convertvector(pairs_first(slab), Widened),
                               __builtin_convertvector(pairs_second(slab), Widened)};
    memcpy(quarters, halves, sizeof halves);
}

INLINE Doubles size_of(Doubles values)
{
    return (Doubles)((DoubleBits)values & INT64_MAX);
}

/* Whether a result is replaced depends on its own terms alone, which keeps it local to the bit. */
static void repair_result(const Gemm *gemm, const uint16_t *a, const Pairs *column, float *c)
{
    Doubles sums[SLAB_QUARTERS] = {0};
    Doubles risks[SLAB_QUARTERS] = {0};
    for (int step = 0; step < gemm->step_count; step++) {
        Doubles left[SLAB_QUARTERS];
        Doubles right[SLAB_QUARTERS];
        widen_slab(pairs_load(a + gemm->steps[step].a, SLAB), left);
        widen_slab(column[step], right);
        UNROLL
        for (int i = 0; i < SLAB_QUARTERS; i++) {
            const Doubles term = left[i] * right[i];
            const DoubleBits is_at_risk = (size_of(term) < (double)SAFE_PRODUCT) |
                                          (size_of(left[i]) < (double)FLT_MIN) |
                                          (size_of(right[i]) < (double)FLT_MIN);
            sums[i] += term;
            risks[i] += (Doubles)((DoubleBits)size_of(term) & is_at_risk);
        }
    }
    double sum = 0;
    double at_risk = 0;
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        sum += (sums[0] + sums[1] + sums[2] + sums[3])[lane];
        at_risk += (risks[0] + risks[1] + risks[2] + risks[3])[lane];
    }
    if (at_risk > 0 && !(fabsf(*c) >= NEGLIGIBLE * at_risk))
        *c = (float)sum;
}

INLINE bool are_zeros(Pairs bits)
{
    bits &= 0x7fff;
    return memcmp(&bits, &(Pairs){0}, sizeof bits) == 0;
}

static bool is_zero_row(const Gemm *gemm, const uint16_t *a)
{
    Pairs bits = {0};
    for (int step = 0; step < gemm->step_count; step++)
        bits |= pairs_load(a + gemm->steps[step].a, SLAB);
    return are_zeros(bits);
}

/* Copies a column of B as a row of A would lie. False if it is all zeros. */
static bool load_column(const Gemm *gemm, int64_t n, Pairs *column)
{
    Pairs bits = {0};
    for (int step = 0; step < gemm->step_count; step++) {
        const uint16_t *b = gemm->b + gemm->steps[step].b + n / TILE * gemm->b_half + n % TILE * 2;
        for (int64_t k = 0; k < SLAB; k += 2)
            memcpy((uint16_t *)&column[step] + k, b + k * TILE, 2 * sizeof *b);
    }
    for (int step = 0; step < gemm->step_count; step++)
        bits |= column[step];
    return !are_zeros(bits);
}

/* It goes by columns, since the usual case is a dead channel, whose weights have decayed. */
__attribute__((noinline)) static void repair(const Gemm *gemm, const Microtile *at, float size)
{
    const uint16_t *a[2 * TILE];
    float *c[2 * TILE];
    uint32_t doubts[PANEL] = {0}; /* a bit for each row */
    uint32_t doubted = 0;
    for (int row = 0; row < at->m_tiles * TILE; row++) {
        a[row] = at->a[row / TILE] + row % TILE * gemm->a_pitch;
        c[row] = at->c[row / TILE] + row % TILE * at->c_pitch;
        for (int n = 0; n < gemm->columns; n++)
            doubts[n] |= (uint32_t) !(fabsf(c[row][n]) >= size) << row;
    }
    for (int n = 0; n < gemm->columns; n++)
        doubted |= doubts[n];
    for (int row = 0; row < at->m_tiles * TILE; row++)
        if (doubted >> row & 1 && is_zero_row(gemm, a[row]))
            doubted ^= 1U << row;

    Pairs column[MAX_GEMM_STEPS];
    for (int n = 0; n < gemm->columns; n++) {
        if (!(doubts[n] & doubted) || !load_column(gemm, n, column))
            continue;
        for (int row = 0; row < at->m_tiles * TILE; row++)
            if ((doubts[n] & doubted) >> row & 1)
                repair_result(gemm, a[row], column, c[row] + n);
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
