/* Window sums by the van Herk and Gil-Werman scheme. The axis is cut into blocks as long as a
 * window, so each window is a suffix of one block and a prefix of the next. Nothing is subtracted,
 * and no sum holds an element from outside the windows that use it. */
#include "cpu/engines/box/kernels.h"

#include "cpu/simd/vector.h"

enum { RUN = 256 }; /* terms that are added serially, before they join the total */

enum { FEW_VECTORS = 4 }; /* of a window, which are added faster than they are scanned */

/* The running sums of `count` rows of `vectors` vectors, which replace or join those at `to`. They
 * start from the row `start`, if there is one. */
INLINE void scan(const Real *start, const Real *from, Real *to, int64_t step, int64_t count,
                 Vector weight, int vectors, bool adds)
{
    Vector totals[BOX_VECTORS] = {0};
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        totals[v] = start ? vec_load(start + v * LANES) : vec_zero();
    for (int64_t done = 0; done < count; done += RUN) {
        Vector recent[BOX_VECTORS] = {0};
        for (int64_t i = done; i < min64(done + RUN, count); i++) {
            UNROLL
            for (int64_t v = 0; v < vectors; v++) {
                const int64_t at = i * step + v * LANES;
                recent[v] += weight * vec_load(from + at);
                const Vector sum = totals[v] + recent[v];
                vec_store(to + at, adds ? vec_load(to + at) + sum : sum);
            }
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            totals[v] += recent[v];
    }
}

INLINE void sum_block(Real *block, int64_t pitch, Windows windows, const Real *core, int vectors)
{
    const Vector weight = vec_broadcast((Real)windows.weight);
    Real *last = block + (windows.taps - 1) * pitch;
    scan(core, last, last, -pitch, windows.taps, weight, vectors, false);
    scan(NULL, last + pitch, block + pitch, pitch, min64(windows.count, windows.taps) - 1, weight,
         vectors, true);
}

static void across_rows(void *rows, int64_t pitch, int64_t width, Windows windows, const void *core)
{
    for (Real *block = rows; windows.count > 0; windows.count -= windows.taps) {
        for (int64_t column = 0; column < width; column += (int64_t)BOX_VECTORS * LANES)
            sum_block(block + column, pitch, windows, core ? (const Real *)core + column : NULL,
                      BOX_VECTORS);
        block += windows.taps * pitch;
    }
}

/* The vector that starts `shift` lanes into `first`, and goes on in `next`. */
INLINE Vector shifted(Vector first, Vector next, int shift)
{
    LaneNumbers order;
    UNROLL
    for (int i = 0; i < LANES; i++)
        order[i] = i + shift;
    return vec_shuffle(first, next, order);
}

/* Each element of `vectors` vectors gets two sums from there on: that of LANES elements in
 * `wholes`, and that of `rest` elements, which are fewer, in its own place. Sums of 1, 2, 4 and so
 * on are made by doubling, in registers, and those that are bits of `rest` make up the second. */
static void sum_lanes(Real *row, Real *wholes, int64_t vectors, int rest, Vector weight)
{
    enum { LEVELS = __builtin_ctz(LANES) };
    Vector next_powers[LEVELS] = {0};
    Vector next_rests[LEVELS] = {0};
    for (int64_t at = (vectors - 1) * LANES; at >= 0; at -= LANES) {
        Vector power = weight * vec_load(row + at);
        Vector rests = vec_zero();
        UNROLL
        for (int level = 0; level < LEVELS; level++) {
            const int size = 1 << level;
            if (rest & size) {
                const Vector later = shifted(rests, next_rests[level], size);
                next_rests[level] = rests;
                rests = power + later;
            }
            const Vector later = shifted(power, next_powers[level], size);
            next_powers[level] = power;
            power += later;
        }
        vec_store(wholes + at, power);
        vec_store(row + at, rests);
    }
}

/* The row counts as rows of one vector. A window is then some whole such rows, whose lanes are
 * added first, and fewer than LANES further taps. */
static void along_row(void *row, void *sums, Windows windows, double core)
{
    Real *to = sums;
    const int64_t vectors = ceil_div(windows.count, LANES);
    const int64_t whole = windows.taps / LANES;
    const int64_t spanned = ceil_div(windows.count + windows.taps - 1, LANES);
    sum_lanes(row, to, max64(spanned, vectors + whole), (int)(windows.taps % LANES),
              vec_broadcast((Real)windows.weight));
    const Real *rests = (Real *)row + whole * LANES;
    int64_t added = whole;
    if (whole > FEW_VECTORS) {
        for (int64_t done = 0; done < vectors; done += whole)
            sum_block(to + done * LANES, LANES, (Windows){vectors - done, whole, 1}, NULL, 1);
        added = 1;
    }
    for (int64_t at = 0; at < vectors * LANES; at += LANES) {
        Vector sum = vec_load(rests + at) + (Real)core;
        for (int64_t i = 0; i < added; i++)
            sum += vec_load(to + at + i * LANES);
        vec_store(to + at, sum);
    }
}

static void add_scaled(void *to, const void *from, int64_t count, double factor)
{
    Real *sums = to;
    for (int64_t at = 0; at < count; at += LANES)
        vec_store(sums + at,
                  vec_load(sums + at) + (Real)factor * vec_load((const Real *)from + at));
}

static double total(const void *reals, int count, double weight)
{
    const Real *from = reals;
    Vector sums = vec_zero();
    int at = 0;
    for (; at + LANES <= count; at += LANES)
        sums += (Real)weight * vec_load(from + at);
    Real sum = 0;
    for (; at < count; at++)
        sum += (Real)weight * from[at];
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

const BoxKernels SIMD_NAME(fal_box_kernels) = {across_rows, along_row, add_scaled, total};
