/* AMX's tile instructions, and with SIMD_MODEL their model in plain C. All eight tiles have 16 rows
 * of 64 bytes, and are named by literal numbers. Pitches count bytes.
 *
 *     tiles_configure(), tiles_release()      bracket the others, on one thread
 *     TILE_ZERO(t)
 *     TILE_LOAD(t, p, pitch), TILE_STORE(t, p, pitch)
 *     TILE_DOT(c, a, b)                       tdpbf16ps: c[m][n] += a[m][k] . b[k][n] over 16
 * pairs. Like pairs_dot, it flushes subnormals */
#ifndef FAL_CPU_SIMD_AMX_H
#define FAL_CPU_SIMD_AMX_H

#include "cpu/simd/pairs.h"

enum { TILES = 8 };

#ifdef SIMD_MODEL
/* The registers: a function that uses tiles starts with this. */
#define USES_TILES Pairs tiles[TILES][LANES]

INLINE void tiles_configure(void)
{
}

INLINE void tiles_release(void)
{
}

INLINE void copy_tile(void *to, int64_t to_pitch, const void *from, int64_t from_pitch)
{
    for (int row = 0; row < LANES; row++)
        memcpy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, VECTOR_BYTES);
}

/* The first and the second products of the pairs have sums of their own. */
INLINE void multiply_tiles(Pairs *c, const Pairs *a, const Pairs *b)
{
    Vector firsts[LANES];
    Vector seconds[LANES];
    for (int k = 0; k < LANES; k++) {
        firsts[k] = pairs_first(pairs_flush(b[k]));
        seconds[k] = pairs_second(pairs_flush(b[k]));
    }
    for (int m = 0; m < LANES; m++) {
        const Vector row[2] = {pairs_first(pairs_flush(a[m])), pairs_second(pairs_flush(a[m]))};
        Vector first = vec_zero();
        Vector second = vec_zero();
        for (int k = 0; k < LANES; k++) {
            first = vec_flush(row[0][k] * firsts[k] + first);
            second = vec_flush(row[1][k] * seconds[k] + second);
        }
        c[m] = (Pairs)vec_flush(vec_flush((Vector)c[m]) + vec_flush(first + second));
    }
}

#define TILE_ZERO(t) memset(tiles[t], 0, sizeof tiles[t])
#define TILE_LOAD(t, from, pitch) copy_tile(tiles[t], VECTOR_BYTES, from, pitch)
#define TILE_STORE(t, to, pitch) copy_tile(to, pitch, tiles[t], VECTOR_BYTES)
#define TILE_DOT(c, a, b) multiply_tiles(tiles[c], tiles[a], tiles[b])
#else
/* These are assembly, because GCC's intrinsics don't tell it which memory they touch. */
#define USES_TILES (void)0

INLINE void tiles_configure(void)
{
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t bytes[16];
        uint8_t rows[16];
    } config = {
        .palette = 1,
        .bytes = {64, 64, 64, 64, 64, 64, 64, 64},
        .rows = {16, 16, 16, 16, 16, 16, 16, 16},
    };
    __asm__ volatile("ldtilecfg %0" : : "m"(config));
}

INLINE void tiles_release(void)
{
    __asm__ volatile("tilerelease");
}

#define TILE_ACCESS(text, at, pitch)                                                               \
    __asm__ volatile(text : : "r"(at), "r"((int64_t)(pitch)) : "memory")

#define TILE_ZERO(t) __asm__ volatile("tilezero %%tmm" #t : :)
#define TILE_LOAD(t, from, pitch) TILE_ACCESS("tileloadd (%0,%1,1), %%tmm" #t, from, pitch)
#define TILE_STORE(t, to, pitch) TILE_ACCESS("tilestored %%tmm" #t ", (%0,%1,1)", to, pitch)
#define TILE_DOT(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)
#endif

#endif
