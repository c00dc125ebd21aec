/* How the fft engines cut tensors into tiles. Both the host's C and the GPU's C++ read this file.
 *
 * A tile is a dense box of real slots. Along each axis it shows a stretch of one channel, in which
 * the elements lie `spacing` slots apart, with zeros between them: that is how dilated weights and
 * the outputs of a strided layer line up with the input. */
#ifndef FAL_SHARED_FFT_INDEXING_H
#define FAL_SHARED_FFT_INDEXING_H

#include "base/kernel_types.h"

#ifdef __CUDACC_RTC__
#define FFT_INLINE __device__ __forceinline__
#else
#define FFT_INLINE static inline
#endif

/* Slot s of tile t has the position origin + t * step + s, and element i the position i * spacing.
 */
typedef struct {
    i64 tiles, step, origin;
    i64 extent, spacing;
    i64 end;   /* of the positions that are used, padding included */
    int size;  /* of a tile */
    int slots; /* that are used, from the first on */
    int padding_mode;
    int reversed; /* the elements are counted from the last */
} FftAxis;

/* A tensor's tiles are numbered (group, outer, inner). In an image, `outer` counts the tiles of all
 * samples and `inner` the channels. In a weight, they count the output and the input channels. */
typedef struct {
    FftAxis axes[3];
    i64 group_steps[2]; /* along the tensor's first two dimensions */
    i64 first[3], count[3];
} FftTiles;

typedef struct {
    i64 index[2]; /* along the tensor's first two dimensions */
    i64 start[3]; /* the position of slot 0 */
} FftTile;

FFT_INLINE i64 fft_tile_count(const FftTiles *tiles)
{
    return tiles->count[0] * tiles->count[1] * tiles->count[2];
}

FFT_INLINE FftTile fft_tile(const FftTiles *tiles, i64 number)
{
    const i64 inner = tiles->first[2] + number % tiles->count[2];
    number /= tiles->count[2];
    i64 outer = tiles->first[1] + number % tiles->count[1];
    const i64 group = tiles->first[0] + number / tiles->count[1];

    FftTile tile;
    for (int i = 2; i >= 0; i--) {
        const FftAxis *axis = &tiles->axes[i];
        tile.start[i] = axis->origin + outer % axis->tiles * axis->step;
        outer /= axis->tiles;
    }
    tile.index[0] = group * tiles->group_steps[0] + outer;
    tile.index[1] = group * tiles->group_steps[1] + inner;
    return tile;
}

/* The element that a slot shows, or -1 for none. */
FFT_INLINE i64 fft_element(const FftAxis *axis, i64 start, int slot)
{
    i64 at = start + slot;
    if (slot >= axis->slots || at >= axis->end)
        return -1;
    if (axis->spacing > 1) {
        if (at % axis->spacing != 0)
            return -1;
        at /= axis->spacing;
    }
    if (at >= 0 && at < axis->extent)
        return axis->reversed ? axis->extent - 1 - at : at;
    switch (axis->padding_mode) {
    case PAD_REFLECT:
        return at < 0 ? -at : 2 * (axis->extent - 1) - at;
    case PAD_SYMMETRIC:
        return at < 0 ? -1 - at : 2 * axis->extent - 1 - at;
    case PAD_REPLICATE:
        return at < 0 ? 0 : axis->extent - 1;
    case PAD_CIRCULAR:
        return at < 0 ? at + axis->extent : at - axis->extent;
    default:
        return -1;
    }
}

/* Border accumulation. Under other padding than zeros, the input gradient is first worked out
 * for the padded input, for some samples and channels at a time. Each element then adds up the
 * gradients of its copies. */
typedef struct {
    FftAxis axes[3];        /* as the forward pass reads the input */
    i64 first[2], count[2]; /* samples and channels */
} FftPadded;

/* The place of an element in that dense array. Its spatial indices count from the padding on. */
FFT_INLINE i64 fft_padded_offset(const FftPadded *padded, const i64 index[5])
{
    i64 offset = (index[0] - padded->first[0]) * padded->count[1] + index[1] - padded->first[1];
    for (int i = 0; i < 3; i++)
        offset = offset * (padded->axes[i].end - padded->axes[i].origin) + index[2 + i];
    return offset;
}

/* Where an element may have copies. It has at most one, or a run of them, in each. */
enum { FFT_BEFORE, FFT_INSIDE, FFT_AFTER, FFT_ZONES };

typedef struct {
    i64 first, end; /* counted from the padding on; empty unless first < end */
} FftCopies;

FFT_INLINE FftCopies fft_copies(const FftAxis *axis, i64 element, int zone)
{
    const i64 last = axis->extent - 1;
    const int before = zone == FFT_BEFORE;
    i64 low = before ? axis->origin : zone == FFT_INSIDE ? 0 : axis->extent;
    i64 high = before ? 0 : zone == FFT_INSIDE ? axis->extent : axis->end;
    if (zone != FFT_INSIDE && axis->padding_mode == PAD_REPLICATE) {
        if (element != (before ? 0 : last))
            high = low;
    } else {
        i64 at = element;
        if (zone != FFT_INSIDE && axis->padding_mode == PAD_REFLECT)
            at = before ? -element : 2 * last - element;
        else if (zone != FFT_INSIDE && axis->padding_mode == PAD_SYMMETRIC)
            at = before ? -1 - element : 2 * last + 1 - element;
        else if (zone != FFT_INSIDE)
            at = before ? element - axis->extent : element + axis->extent;
        low = at > low ? at : low;
        high = at < high ? at + 1 : high;
    }
    const FftCopies copies = {low - axis->origin,
                              (high < axis->end ? high : axis->end) - axis->origin};
    return copies;
}

/* A complex GEMM for each frequency: result[g, m, n] is the sum over k of signal[g, m, k] times
 * the conjugate of filter[g, n, k]. Strides count spectra, in that order. */
typedef struct {
    i64 groups, m, n, k;
    i64 signal[3], filter[3], result[3];
    int first_k, last_k; /* this is the first, or the last, slice of K */
} FftGemm;

/* Such GEMMs with their spectra. `totals` has the result's as doubles, between slices of K. */
typedef struct {
    FftGemm gemm;
    const void *signal, *filter;
    void *result, *totals;
    int bins;
} FftProduct;

#endif
