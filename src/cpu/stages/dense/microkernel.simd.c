/* The GEMM microkernel. A microtile of up to 8 rows of M by 4 vectors of N stays in registers
 * for all of K. Each step of K loads one panel's vectors, and multiplies them with a broadcast
 * scalar for each row. */
#include "cpu/stages/dense/microkernel.h"

#include "cpu/simd/vector.h"

#include <math.h>

/* The loop for an evenly spaced K is for AVX2, where it was measured, and for its full microtiles.
 */
enum { HAS_EVEN_LOOP = VECTOR_BYTES == 32, FULL_MICROTILE = 10 };

typedef struct {
    const Gemm *gemm;
    const Pair *m_offsets;
    const Real *vectors;
    Real *acc;
    const Real *bias;
    int64_t lookahead; /* bytes from a step's vectors to a line of the next panel */
    Pair k_step;       /* from each of K's offsets to the next, or zeros if that varies */
    int tile, end;     /* a run of microtiles with the same size */
} Place;

INLINE void store_microtile(const Place *place, Vector acc[][MAX_PANEL_VECTORS], int rows,
                            int width, bool adds)
{
    Real *const first = place->acc;
    const Pair *const offsets = place->m_offsets;
    UNROLL
    for (int r = 0; r < rows; r++) {
        Real *to = first + offsets[r].second;
        UNROLL
        for (int64_t v = 0; v < width; v++)
            vec_store(to + v * LANES, adds ? acc[r][v] + vec_load(to + v * LANES) : acc[r][v]);
    }
}

/* A zero changes a sum only by making a NaN of it. So the sums of a microtile that has one are
 * formed again, in the same order but without the terms to skip. */
__attribute__((noinline)) static void multiply_skipping(const Place *place, int rows, int width)
{
    const Gemm *gemm = place->gemm;
    Vector acc[MAX_MICROTILE_M][MAX_PANEL_VECTORS] = {0};
    for (const Pair *term = gemm->k_offsets; term < gemm->k_offsets + gemm->k; term++) {
        for (int r = 0; r < rows; r++) {
            const Vector scalar = vec_broadcast(
                ((const Real *)gemm->scalars)[place->m_offsets[r].first + term->first]);
            for (int64_t v = 0; v < width; v++) {
                const Vector vector = vec_load(place->vectors + term->second + v * LANES);
                acc[r][v] = gemm->skips == SKIP_ZERO_SCALARS
                                ? vec_fma(scalar, vec_unless_zero(scalar, vector), acc[r][v])
                                : vec_fma(vec_unless_zero(vector, scalar), vector, acc[r][v]);
            }
        }
    }
    for (int r = 0; r < rows; r++)
        store_microtile(&(Place){.m_offsets = place->m_offsets + r, .acc = place->acc}, acc + r, 1,
                        width, gemm->adds);
}

INLINE void add_bias(const Real *bias, Vector acc[][MAX_PANEL_VECTORS], int rows, int width)
{
    UNROLL
    for (int64_t v = 0; v < width; v++) {
        const Vector terms = vec_load(bias + v * LANES);
        UNROLL
        for (int r = 0; r < rows; r++)
            acc[r][v] += terms;
    }
}

INLINE bool has_nan(Vector acc[][MAX_PANEL_VECTORS], int rows, int width)
{
    Vector total = vec_zero();
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < width; v++)
            total += acc[r][v];
    }
    return vec_has_nan(total);
}

INLINE void multiply_step(const Place *place, const Real *const *scalars, int64_t at,
                          const Real *from, Vector acc[][MAX_PANEL_VECTORS], int rows, int width,
                          bool prefetches)
{
    Vector vectors[MAX_PANEL_VECTORS];
    UNROLL
    for (int64_t v = 0; v < width; v++)
        vectors[v] = vec_load(from + v * LANES);
    if (prefetches)
        prefetch_line(from, place->lookahead);
    UNROLL
    for (int r = 0; r < rows; r++) {
        const Vector scalar = vec_broadcast(scalars[r][at]);
        UNROLL
        for (int v = 0; v < width; v++)
            acc[r][v] = vec_fma(scalar, vectors[v], acc[r][v]);
    }
}

/* Evenly spaced offsets need no table. The leaner loop gains most on a core whose other hardware
 * thread is busy. The terms keep their order, and so the sums their bits. */
INLINE void multiply_evenly(const Place *place, const Real *const *scalars,
                            Vector acc[][MAX_PANEL_VECTORS], int rows, int width)
{
    const Pair step = place->k_step;
    int64_t at = place->gemm->k_offsets->first;
    const Real *from = place->vectors + place->gemm->k_offsets->second;
    for (int rounds = place->gemm->k / K_UNROLL; rounds > 0; rounds--) {
        UNROLL
        for (int i = 0; i < K_UNROLL; i++, at += step.first, from += step.second)
            multiply_step(place, scalars, at, from, acc, rows, width, false);
        __asm__("" : "+r"(at), "+r"(from)); /* or each row gets a pointer of its own to advance */
    }
    for (int i = place->gemm->k % K_UNROLL; i > 0; i--, at += step.first, from += step.second)
        multiply_step(place, scalars, at, from, acc, rows, width, false);
}

/* A strip needs the table only at its start, which spares two loads in each step. With one vector,
 * each row has a pointer of its own to advance: beside an index register, Intel's cores would issue
 * the broadcast apart from its only FMA. */
INLINE void multiply_strips(const Place *place, const Real **scalars,
                            Vector acc[][MAX_PANEL_VECTORS], int rows, int width, bool prefetches)
{
    const int strip = place->gemm->strip;
    const Pair *end = place->gemm->k_offsets + place->gemm->k;
    int64_t advanced = 0;
    for (const Pair *k_offset = place->gemm->k_offsets; k_offset < end; k_offset += strip) {
        int64_t at = k_offset->first;
        const Real *from = place->vectors + k_offset->second;
        const int64_t last = at + strip;
        do {
            if (width == 1) {
                UNROLL
                for (int r = 0; r < rows; r++) {
                    scalars[r] += at - advanced;
                    __asm__("" : "+r"(scalars[r]));
                }
                advanced = at;
            }
            UNROLL
            for (int i = 0; i < K_UNROLL; i++, from += (int64_t)width * LANES)
                multiply_step(place, scalars, at - advanced + i, from, acc, rows, width,
                              prefetches);
            at += K_UNROLL;
            __asm__("" : "+r"(at), "+r"(from));
        } while (at < last);
    }
}

INLINE void multiply_microtile(const Place *place, int rows, int width)
{
    const Gemm *gemm = place->gemm;
    const Real *scalars[MAX_MICROTILE_M];
    Vector acc[MAX_MICROTILE_M][MAX_PANEL_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        scalars[r] = (const Real *)gemm->scalars + place->m_offsets[r].first;
        /* Hides how the address came about, or the compiler works it out anew at each step of K. */
        __asm__("" : "+r"(scalars[r]));
        UNROLL
        for (int v = 0; v < width; v++)
            acc[r][v] = vec_zero();
    }
    const Pair *end = gemm->k_offsets + gemm->k;
    if (rows >= 4 && gemm->strip > 0 && width == gemm->panel) {
        if (width > 1 && place->lookahead != 0)
            multiply_strips(place, scalars, acc, rows, width, true);
        else
            multiply_strips(place, scalars, acc, rows, width, false);
    } else if (VECTOR_BYTES == 64 && rows >= 4 && place->lookahead == 0) {
        /* With nothing to prefetch, a leaner loop is 3% faster on a Xeon. */
#pragma GCC unroll 2
        for (const Pair *k_offset = gemm->k_offsets; k_offset < end; k_offset++)
            multiply_step(place, scalars, k_offset->first, place->vectors + k_offset->second, acc,
                          rows, width, false);
    } else if (HAS_EVEN_LOOP && rows * width >= FULL_MICROTILE && place->lookahead == 0 &&
               place->k_step.second != 0) {
        multiply_evenly(place, scalars, acc, rows, width);
    } else {
        for (const Pair *k_offset = gemm->k_offsets; k_offset < end; k_offset++)
            multiply_step(place, scalars, k_offset->first, place->vectors + k_offset->second, acc,
                          rows, width, width > 1);
    }
    if (place->bias)
        add_bias(place->bias, acc, rows, width);
    if (gemm->skips && has_nan(acc, rows, width))
        multiply_skipping(place, rows, width);
    else if (gemm->adds)
        store_microtile(place, acc, rows, width, true);
    else
        store_microtile(place, acc, rows, width, false);
}

__attribute__((noinline)) static void step_prefetches(Prefetch *prefetch)
{
    for (int stream = 0; stream < PREFETCH_STREAMS; stream++)
        prefetch_step(&prefetch[stream]);
}

/* A pointwise layer with one vector of targets does so little with a line of scalars that it would
 * wait for L2. So its rows are brought to L1 this many microtiles ahead. */
enum { ROWS_AHEAD = 2, SHORT_STRIP = 128 };

INLINE void prefetch_rows(const Gemm *gemm, const Pair *m_offsets, int rows)
{
    for (int at = 0; at < gemm->k; at += LINE_BYTES / (int)sizeof(Real)) {
        const Real *scalars = (const Real *)gemm->scalars + gemm->k_offsets->first + at;
        UNROLL
        for (int r = 0; r < rows; r++)
            __builtin_prefetch(scalars + m_offsets[r].first);
    }
}

/* Each microtile of a panel prefetches a part of the next panel. */
INLINE void multiply_run(Place *place, int rows, int width)
{
    if (rows > microtile_m(VECTOR_REGISTERS, width))
        return;
    const Gemm *gemm = place->gemm;
    const bool streams = width == 1 && gemm->strip == gemm->k && gemm->k <= SHORT_STRIP;
    for (; place->tile < place->end; place->tile++, place->m_offsets += rows) {
        const int64_t next = gemm->panel_stride + (int64_t)place->tile * LANES;
        place->lookahead = place->tile < width ? next * (int64_t)sizeof(Real) : 0;
        if (gemm->prefetch[0].left > 0 || gemm->prefetch[1].left > 0)
            step_prefetches(gemm->prefetch);
        if (streams && place->tile + ROWS_AHEAD < place->end)
            prefetch_rows(gemm, place->m_offsets + (int64_t)ROWS_AHEAD * rows, rows);
        multiply_microtile(place, rows, width);
    }
}

INLINE void multiply_rows(Place *place, int rows, int width)
{
    switch (rows) {
    case 1:
        multiply_run(place, 1, width);
        break;
    case 2:
        multiply_run(place, 2, width);
        break;
    case 3:
        multiply_run(place, 3, width);
        break;
    case 4:
        multiply_run(place, 4, width);
        break;
    case 5:
        multiply_run(place, 5, width);
        break;
    case 6:
        multiply_run(place, 6, width);
        break;
    case 7:
        multiply_run(place, 7, width);
        break;
    default:
        multiply_run(place, MAX_MICROTILE_M, width);
    }
}

/* A function of its own, so that the loops around it take none of its registers. */
__attribute__((noinline)) static void multiply_any(Place *place, int rows, int width)
{
    if (width == 1)
        multiply_rows(place, rows, 1);
    else if (width == 2)
        multiply_rows(place, rows, 2);
    else if (width == 3)
        multiply_rows(place, rows, 3);
    else
        multiply_rows(place, rows, MAX_PANEL_VECTORS);
}

static Pair even_step(const Pair *offsets, int count)
{
    if (!HAS_EVEN_LOOP || count < 2 * K_UNROLL)
        return (Pair){0, 0};
    const Pair step = {offsets[1].first - offsets[0].first, offsets[1].second - offsets[0].second};
    int32_t differs = 0;
    for (int i = 1; i < count; i++) {
        differs |= (offsets[i].first - offsets[i - 1].first) ^ step.first;
        differs |= (offsets[i].second - offsets[i - 1].second) ^ step.second;
    }
    return differs ? (Pair){0, 0} : step;
}

/* M is cut evenly, because a microtile of one or two rows is bound by the FMA's latency. */
static void multiply(const Gemm *gemm)
{
    Place place = {.gemm = gemm, .vectors = gemm->vectors, .acc = gemm->acc, .bias = gemm->bias};
    if (gemm->strip == 0)
        place.k_step = even_step(gemm->k_offsets, gemm->k);
    for (int left = gemm->n_vectors; left > 0; left -= gemm->panel) {
        const int width = left < gemm->panel ? left : gemm->panel;
        const int most = microtile_m(VECTOR_REGISTERS, width);
        const int tiles = (gemm->m + most - 1) / most;
        const int rows = gemm->m / tiles;
        const int longer = gemm->m % tiles;
        place.m_offsets = gemm->m_offsets;
        place.tile = 0;
        place.end = longer;
        if (longer > 0)
            multiply_any(&place, rows + 1, width);
        place.end = tiles;
        multiply_any(&place, rows, width);
        if (left > width) {
            place.vectors += gemm->panel_stride;
            place.acc += (int64_t)width * LANES;
            place.bias = place.bias ? place.bias + (int64_t)width * LANES : NULL;
        }
    }
}

static void add(void *to, int64_t stride, const void *from, int64_t count)
{
    Real *acc = to;
    const Real *terms = from;
    int64_t i = 0;
    for (; stride == 1 && i + LANES <= count; i += LANES)
        vec_store(acc + i, vec_load(acc + i) + vec_load(terms + i));
    for (; i < count; i++)
        acc[i * stride] += terms[i];
}

static void carry(void *totals, void *acc, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES) {
        const Vector old = vec_load((Real *)totals + i);
        const Vector sum = vec_load((Real *)acc + i);
        const Vector total = old + sum;
        const Vector rest = sum - (total - old);
        vec_store((Real *)totals + i, total);
        /* An infinite total leaves no rest, and must not become a NaN. */
        vec_store((Real *)acc + i,
                  vec_if_less(total * 0, vec_broadcast(INFINITY), rest, vec_zero()));
    }
}

static bool are_finite(const void *vectors, int64_t stride, int64_t count)
{
    Vector zeros = vec_zero();
    for (int64_t i = 0; i < count; i++)
        zeros += vec_load((const Real *)vectors + i * stride) * 0;
    return !vec_has_nan(zeros);
}

static uint32_t lanes_with_zero(const void *vectors, int64_t stride, int64_t count)
{
    LaneNumbers found = {0};
    for (int64_t i = 0; i < count; i++)
        found |= (LaneNumbers)(vec_load((const Real *)vectors + i * stride) == vec_zero());
    uint32_t lanes = 0;
    for (int lane = 0; lane < LANES; lane++)
        lanes |= (uint32_t)(found[lane] != 0) << lane;
    return lanes;
}

const Microkernels SIMD_NAME(fal_microkernels) = {multiply, add, carry, are_finite,
                                                  lanes_with_zero};
