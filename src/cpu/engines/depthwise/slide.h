/* The inner step of the depthwise microkernels: the source slides past a microtile under one tap
 * group. Each of its pixels is loaded once, and multiplied under all the group's taps. */
#ifndef FAL_CPU_ENGINES_DEPTHWISE_SLIDE_H
#define FAL_CPU_ENGINES_DEPTHWISE_SLIDE_H

#include "cpu/engines/depthwise/kernels.h"
#include "cpu/simd/vector.h"

/* With 32 registers a microtile may be longer. The usual image sizes are multiples of one of these.
 */
enum { HAS_LONG_MICROTILES = VECTOR_REGISTERS >= 32, LONG_MICROTILE = 14, MAX_MICROTILE = 16 };

/* Only with vectors of 16 floats are the conversions few enough to pay for more kernels. */
enum { TAKES_NARROW = LANES == 16 };

/* With AVX-512 a mask costs less than a branch. */
enum { MASKS_LOADS = VECTOR_BYTES == 64 };

typedef enum { FORWARD, FORWARD_COLUMNS, FORWARD_PAIRS, WEIGHT_GRAD, WEIGHT_GRAD_COLUMNS } Kernel;

INLINE bool has_columns(Kernel kernel)
{
    return kernel == FORWARD_COLUMNS || kernel == WEIGHT_GRAD_COLUMNS;
}

INLINE int vectors_per_pixel(Kernel kernel)
{
    return kernel == FORWARD_PAIRS ? 2 : 1;
}

INLINE char *element_at(fal_type type, const void *data, int64_t offset)
{
    return (char *)data + offset * (int64_t)(type == REAL_TYPE ? sizeof(Real) : sizeof(uint16_t));
}

/* Hides where a pointer came from. Otherwise compilers keep every multiple of the step, and run out
 * of registers. */
INLINE char *advance(fal_type type, const void *pointer, int64_t step)
{
    char *next = element_at(type, pointer, step);
    __asm__("" : "+r"(next));
    return next;
}

INLINE Vector load_lanes(fal_type type, const void *from, int lanes)
{
    return MASKS_LOADS && type == REAL_TYPE ? vec_load_part(from, lanes)
                                            : vec_load_as(type, from, 0, lanes);
}

/* One tap group in one block, or in a pair of them. */
typedef struct {
    Kernel kernel;
    const void *source;
    fal_type type;
    int lanes;
    Real *weights;
    int64_t source_step, weight_step, weight_block;
    bool clipped;           /* it may meet padding, which it then passes over */
    uint32_t pixel, pixels; /* counted from the first that is no padding, and how many are not */
} Slide;

INLINE bool is_padding(const Slide *slide)
{
    return slide->clipped && __builtin_expect(slide->pixel >= slide->pixels, 0);
}

INLINE void step_on(Slide *slide)
{
    slide->source = advance(slide->type, slide->source, slide->source_step);
    slide->pixel++;
}

INLINE Vector load_source(const Slide *slide, int half)
{
#if VECTOR_BYTES == 64 && !defined(SIMD_DOUBLE)
    if (slide->kernel == FORWARD_PAIRS)
        return vec_load_alternate_bfloat16(slide->source, slide->lanes, half);
#endif
    (void)half;
    if (MASKS_LOADS && !has_columns(slide->kernel))
        return load_lanes(slide->type, slide->source, slide->lanes);
    return vec_load(slide->source);
}

INLINE Vector load_weight(const Slide *slide, int tap, int half)
{
    const Real *from = slide->weights + tap * slide->weight_step + half * slide->weight_block;
    return slide->kernel == FORWARD_COLUMNS ? vec_broadcast(*from) : vec_load(from);
}

INLINE void forward_group(Vector *acc, int pixels, int taps, Slide slide)
{
    const int halves = vectors_per_pixel(slide.kernel);
    Vector weights[2][LONG_GROUP_TAPS];
    UNROLL
    for (int half = 0; half < halves; half++) {
        UNROLL
        for (int tap = 0; tap < taps; tap++)
            weights[half][tap] = load_weight(&slide, tap, half);
    }
    UNROLL
    for (int i = 0; i < pixels + taps - 1; i++, step_on(&slide)) {
        if (is_padding(&slide))
            continue;
        UNROLL
        for (int half = 0; half < halves; half++) {
            const Vector loaded = load_source(&slide, half);
            const Vector value = taps > 1 ? vec_in_register(loaded) : loaded;
            UNROLL
            for (int tap = 0; tap < taps; tap++) {
                const int at = (i - tap) * halves + half;
                if (i >= tap && i - tap < pixels)
                    acc[at] = vec_fma(value, weights[half][tap], acc[at]);
            }
        }
    }
}

INLINE void weight_grad_group(const Vector *targets, int pixels, int taps, Slide slide)
{
    /* Few taps are too few chains of FMAs to hide the latency, so even and odd pixels get their
     * own. */
    const int chains = pixels > 1 && (taps <= 3 || (HAS_LONG_MICROTILES && taps <= 5)) ? 2 : 1;
    Vector acc[2][LONG_GROUP_TAPS];
    UNROLL
    for (int tap = 0; tap < taps; tap++)
        acc[0][tap] = acc[1][tap] = vec_zero();
    UNROLL
    for (int i = 0; i < pixels + taps - 1; i++, step_on(&slide)) {
        if (is_padding(&slide))
            continue;
        const Vector loaded = load_source(&slide, 0);
        const Vector value = taps > 1 ? vec_in_register(loaded) : loaded;
        UNROLL
        for (int tap = 0; tap < taps; tap++) {
            const int pixel = i - tap;
            if (pixel < 0 || pixel >= pixels)
                continue;
            Vector *sum = &acc[pixel % chains][tap];
            if (pixel < chains && !slide.clipped)
                *sum = value * targets[pixel];
            else
                *sum = vec_fma(value, targets[pixel], *sum);
        }
    }
    UNROLL
    for (int tap = 0; tap < taps; tap++) {
        Real *total = slide.weights + tap * slide.weight_step;
        if (chains > 1)
            acc[0][tap] += acc[1][tap];
        vec_store(total, vec_load(total) + acc[0][tap]);
    }
}

INLINE void run_group_as(Vector *microtile, int pixels, int taps, Slide slide, bool clipped)
{
    slide.clipped = clipped;
    if (slide.kernel == WEIGHT_GRAD || slide.kernel == WEIGHT_GRAD_COLUMNS)
        weight_grad_group(microtile, pixels, taps, slide);
    else
        forward_group(microtile, pixels, taps, slide);
}

/* Only beside few taps does the test for padding cost enough to want a loop without it. */
INLINE void run_group(Vector *microtile, int pixels, int taps, Slide slide)
{
    if (!slide.clipped || (taps <= 3 && (uint64_t)slide.pixel + pixels + taps - 1 <= slide.pixels))
        run_group_as(microtile, pixels, taps, slide, false);
    else
        run_group_as(microtile, pixels, taps, slide, true);
}

#endif
