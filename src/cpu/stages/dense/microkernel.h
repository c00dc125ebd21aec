/* An indirect GEMM: M and K are tables of offsets, so that one microkernel serves every pass,
 * geometry and layout. Vectors run along N. All offsets count reals. */
#ifndef FAL_CPU_STAGES_DENSE_MICROKERNEL_H
#define FAL_CPU_STAGES_DENSE_MICROKERNEL_H

#include "cpu/runtime/isa.h"
#include "cpu/runtime/prefetch.h"

enum { PREFETCH_STREAMS = 2 };

/* A strip is steps of K whose scalars are neighbours, and whose panels are too. Its length is a
 * multiple of this. */
enum { K_UNROLL = 4 };

/* Two offsets that belong together. */
typedef struct {
    int32_t first, second;
} Pair;

/* Repeats the table's `count` pairs until they stand there `times` times, each time further on by
 * the two steps. Returns the new count. */
static inline int repeat_pairs(Pair *pairs, int count, int64_t times, int64_t first_step,
                               int64_t second_step)
{
    /* Doubling makes the copies long enough to be vectorised. */
    for (int64_t done = 1; done < times; done *= 2) {
        const Pair shift = {(int32_t)(done * first_step), (int32_t)(done * second_step)};
        Pair *restrict copy = pairs + done * count;
        const int64_t length = min64(done, times - done) * count;
        for (int64_t i = 0; i < length; i++)
            copy[i] = (Pair){pairs[i].first + shift.first, pairs[i].second + shift.second};
    }
    return (int)(count * times);
}

/* The operand whose zeros leave their terms out, whatever the other holds. */
typedef enum { SKIP_NOTHING, SKIP_ZERO_SCALARS, SKIP_ZERO_VECTORS } Skip;

/* For each `row` in `m_offsets`, and each j in `n_vectors` whole vectors,
 *
 *     acc[row.second + j] = sum over each `term` in `k_offsets` of
 *                           scalars[row.first + term.first] * vectors[term.second + j]
 *
 * except that `vectors` jumps on by `panel_stride` after every `panel` vectors. */
typedef struct {
    const void *scalars, *vectors;
    void *acc;
    const void *bias; /* if not NULL, `n_vectors` that are added to each row; not with `skips` */
    const Pair *m_offsets, *k_offsets;
    int m, k, n_vectors, panel;
    int strip; /* the length of those that K consists of, or 0 */
    int64_t panel_stride;
    Skip skips;
    bool adds;          /* to what `acc` holds */
    Prefetch *prefetch; /* PREFETCH_STREAMS of them; each steps once for a microtile */
} Gemm;

/* Each row's address takes a general register, of which x86 has few. */
enum { MAX_MICROTILE_M = 8, MAX_PANEL_VECTORS = 4 };

/* BLIS's MR: the rows whose accumulators fit the registers, beside a panel's vectors and a
 * scalar. */
static inline int microtile_m(int registers, int panel)
{
    const int rows = (registers - panel - 1) / panel;
    return rows < MAX_MICROTILE_M ? rows : MAX_MICROTILE_M;
}

typedef struct {
    void (*multiply)(const Gemm *gemm);

    /* to[i * stride] += from[i] */
    void (*add)(void *to, int64_t stride, const void *from, int64_t count);

    /* Kahan summation: moves `acc`, which is whole vectors, into the totals, and leaves in it
     * what that would round away. */
    void (*carry)(void *totals, void *acc, int64_t count);

    /* False if a value in `count` vectors, which lie `stride` reals apart, is not finite. */
    bool (*are_finite)(const void *vectors, int64_t stride, int64_t count);

    /* A bit for each lane in which one of such vectors has a zero. */
    uint32_t (*lanes_with_zero)(const void *vectors, int64_t stride, int64_t count);
} Microkernels;

SIMD_DECLARE(Microkernels, fal_microkernels);

#endif
