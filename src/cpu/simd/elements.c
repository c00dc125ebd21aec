#include "cpu/simd/elements.h"

#include "cpu/simd/float16.h"

static inline void load_reals(const Strip *strip, int64_t stride, void *restrict reals)
{
    const int count = strip->count;
    if (strip->type == FAL_FLOAT64) {
        const double *from = (const double *)strip->data + strip->offset;
#pragma GCC unroll 4
        for (int i = 0; i < count; i++)
            ((double *)reals)[i] = from[i * stride];
        return;
    }
    float *values = reals;
    if (strip->type == FAL_FLOAT32) {
        const float *from = (const float *)strip->data + strip->offset;
#pragma GCC unroll 4
        for (int i = 0; i < count; i++)
            values[i] = from[i * stride];
        return;
    }
    const uint16_t *from = (const uint16_t *)strip->data + strip->offset;
    if (strip->type == FAL_FLOAT16) {
        for (int i = 0; i < count; i++)
            values[i] = widen_float16(from[i * stride]);
    } else {
        for (int i = 0; i < count; i++)
            values[i] = widen_bfloat16(from[i * stride]);
    }
}

void fal_load_reals(const Strip *strip, void *values)
{
    if (strip->stride == 1) /* a constant stride gets loops of its own, with vector loads */
        load_reals(strip, 1, values);
    else if (strip->stride == -1)
        load_reals(strip, -1, values);
    else
        load_reals(strip, strip->stride, values);
}

void fal_store_reals(const Strip *strip, const void *values)
{
    const Strip s = *strip;
    if (s.type == FAL_FLOAT64) {
#pragma GCC unroll 4
        for (int i = 0; i < s.count; i++)
            ((double *)s.data)[s.offset + i * s.stride] = ((const double *)values)[i];
        return;
    }
#pragma GCC unroll 4
    for (int i = 0; i < s.count; i++)
        ((float *)s.data)[s.offset + i * s.stride] = ((const float *)values)[i];
}

void fal_load_doubles(const Strip *strip, double *values)
{
    const Strip s = *strip;
    switch (s.type) {
    case FAL_FLOAT64:
        for (int i = 0; i < s.count; i++)
            values[i] = ((const double *)s.data)[s.offset + i * s.stride];
        break;
    case FAL_FLOAT32:
        for (int i = 0; i < s.count; i++)
            values[i] = ((const float *)s.data)[s.offset + i * s.stride];
        break;
    case FAL_FLOAT16:
        for (int i = 0; i < s.count; i++)
            values[i] = widen_float16(((const uint16_t *)s.data)[s.offset + i * s.stride]);
        break;
    case FAL_BFLOAT16:
        for (int i = 0; i < s.count; i++)
            values[i] = widen_bfloat16(((const uint16_t *)s.data)[s.offset + i * s.stride]);
        break;
    }
}

void fal_store_doubles(const Strip *strip, const double *values)
{
    const Strip s = *strip;
    switch (s.type) {
    case FAL_FLOAT64:
        for (int i = 0; i < s.count; i++)
            ((double *)s.data)[s.offset + i * s.stride] = values[i];
        break;
    case FAL_FLOAT32:
        for (int i = 0; i < s.count; i++)
            ((float *)s.data)[s.offset + i * s.stride] = (float)values[i];
        break;
    case FAL_FLOAT16:
        for (int i = 0; i < s.count; i++)
            ((uint16_t *)s.data)[s.offset + i * s.stride] = narrow(values[i], FLOAT16_FRACTION);
        break;
    case FAL_BFLOAT16:
        for (int i = 0; i < s.count; i++)
            ((uint16_t *)s.data)[s.offset + i * s.stride] = narrow(values[i], BFLOAT16_FRACTION);
        break;
    }
}
