/* Window sums by the van Herk and Gil-Werman scheme. The axis is cut into blocks as long as a
 * window, so each window is a suffix of one block and a prefix of the next. Nothing is subtracted,
 * and no sum holds an element from outside the windows that use it. */
#include "cpu/engines/box/kernels.h"

#include "cpu/simd/vector.h"

enum { RUN = 256 }; /* terms that are added serially, before they join the total */

/* The running sums of `count` rows of `vectors` vectors, which replace or join those at `to`. */
INLINE void scan(const Real *from, Real *to, int64_t step, int64_t count, Vector weight,
                 int vectors, bool adds)
{
    Vector totals[BOX_VECTORS] = {0};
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

INLINE void sum_block(Real *block, int64_t pitch, Windows windows, int vectors)
{
    const Vector weight = vec_broadcast((Real)windows.weight);
    Real *last = block + (windows.taps - 1) * pitch;
    scan(last, last, -pitch, windows.taps, weight, vectors, false);
    scan(last + pitch, block + pitch, pitch, min64(windows.count, windows.taps) - 1, weight,
         vectors, true);
}

static void across_rows(void *rows, int64_t pitch, int64_t width, Windows windows)
{
    for (Real *block = rows; windows.count > 0; windows.count -= windows.taps) {
        for (int64_t column = 0; column < width; column += (int64_t)BOX_VECTORS * LANES)
            sum_block(block + column, pitch, windows, BOX_VECTORS);
        block += windows.taps * pitch;
    }
}

/* For `vectors` vectors or a few more: adds up `taps` neighbours, to replace or join the sums. */
INLINE void add_taps(const Real *from, Real *to, int64_t vectors, int64_t taps, Vector weight,
                     bool adds)
{
    for (int64_t at = 0; at < vectors * LANES; at += (int64_t)BOX_VECTORS * LANES) {
        Vector sums[BOX_VECTORS];
        UNROLL
        for (int64_t v = 0; v < BOX_VECTORS; v++)
            sums[v] = adds ? vec_load(to + at + v * LANES) : vec_zero();
        for (int64_t tap = 0; tap < taps; tap++) {
            UNROLL
            for (int64_t v = 0; v < BOX_VECTORS; v++)
                sums[v] = vec_fma(weight, vec_load(from + at + v * LANES + tap), sums[v]);
        }
        UNROLL
        for (int64_t v = 0; v < BOX_VECTORS; v++)
            vec_store(to + at + v * LANES, sums[v]);
    }
}

/* The row counts as rows of one vector. A window is then some whole such rows, whose lanes are
 * added first, and fewer than LANES further taps. */
static void along_row(const void *row, void *sums, Windows windows)
{
    const Real *from = row;
    Real *to = sums;
    const Vector weight = vec_broadcast((Real)windows.weight);
    const int64_t vectors = ceil_div(windows.count, LANES);
    const int64_t whole = windows.taps / LANES;
    if (whole < 2) {
        add_taps(from, to, vectors, windows.taps, weight, false);
        return;
    }
    add_taps(from, to, vectors + whole - 1, LANES, weight, false);
    for (int64_t done = 0; done < vectors; done += whole)
        sum_block(to + done * LANES, LANES, (Windows){vectors - done, whole, 1}, 1);
    if (windows.taps > whole * LANES)
        add_taps(from + whole * LANES, to, vectors, windows.taps - whole * LANES, weight, true);
}

const BoxKernels SIMD_NAME(fal_box_kernels) = {across_rows, along_row};
