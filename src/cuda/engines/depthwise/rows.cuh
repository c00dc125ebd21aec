// Loads and stores a segment of one row, a few channels deep, between global memory and a thread's
// registers: in vectors along the row or along the channels, or one element at a time.
#pragma once
#include "cuda/device/padding.cuh"
#include "cuda/device/vector.cuh"
#include "cuda/engines/depthwise/params.h"

using Index = Choose<WIDE, i64, int>::Type; // a position or offset within one channel of a sample

constexpr RowForm FORMS[ROW_FORMS] = ROW_FORM_VALUES;

// One sample of a tensor, from some channel on.
struct Image {
    Element *data;
    const i64 (&strides)[5];
    const i64 (&size)[3];
    Word blank = 0; // what a load outside it gives

    INLINE Image(const View &view, const i64 (&size)[3], u32 sample, u32 channel)
        : data(static_cast<Element *>(view.data) + sample * view.strides[0] +
               channel * view.strides[1]),
          strides(view.strides), size(size)
    {
    }

    INLINE bool holds(int axis, Index position) const
    {
        return position >= 0 && position < Index(size[axis]);
    }
};

// Where the slots of a row lie, and which of them exist. Positions count from the origin `x`.
template <int FORM>
struct Segment {
    static constexpr RowForm F = FORMS[FORM];
    static constexpr int ORDER = F.order, STEP = F.step, MODE = F.padding_mode;
    static constexpr bool UNDERHANGS = F.underhangs;

    const Image &image;
    const Index x;
    Element *row;
    bool inside = true;

    INLINE Segment(const Image &image, Index z, Index y, Index x) : image(image), x(x)
    {
        Index offset = 0;
        UNROLL
        for (int axis = 3 - RANK; axis < 2; axis++) {
            const Index position = unpadded(axis ? y : z, Index(image.size[axis]), MODE);
            inside &= image.holds(axis, position);
            offset += position * Index(image.strides[2 + axis]);
        }
        row = image.data + (offset + (MODE == PAD_ZEROS ? x * step() : 0));
        asm("" : "+l"(row)); // so that the slots become constant offsets from it
    }

    INLINE Index step() const
    {
        return STEP ? STEP : Index(image.strides[4]);
    }

    INLINE Index mapped(int at) const
    {
        return unpadded(x + at, Index(image.size[2]), MODE);
    }

    INLINE bool holds(int at) const
    {
        if constexpr (MODE != PAD_ZEROS)
            return inside & image.holds(2, mapped(at));
        const Index room = inside ? Index(image.size[2]) - x : -(1 << 30);
        return (at < room) & ((at >= 0 && !UNDERHANGS) || at >= -x);
    }

    INLINE Element *address(int at, int channel) const
    {
        const i64 across = ORDER == ORDER_LAST ? channel : channel * image.strides[1];
        return row + across + (MODE == PAD_ZEROS ? at : mapped(at)) * step();
    }
};

// The least power of two from a word's elements on that is at least `count`, but at most `limit`.
__device__ constexpr int covering(int count, int limit)
{
    int length = PER_WORD;
    while (length < count)
        length *= 2;
    return length < limit ? length : limit;
}

template <int FORM>
struct Row {
    static constexpr RowForm F = FORMS[FORM];
    static constexpr int CHANNELS = F.channels, WIDTH = F.width;
    static constexpr int LOW = F.low, UNIT = F.unit, SLOTS = F.slots;
    static constexpr bool ALONG = F.order == ORDER_FIRST; // the vectors lie along the row

    Word words[SLOTS][CHANNELS]; // two 16-bit elements of one word share its register
    bool present[SLOTS];         // and not padded with a value

    INLINE Real at(int slot, int channel) const
    {
        const int place = ALONG ? LOW + slot : channel;
        return element_of(words[slot][channel], WIDTH > 1 && (place & 1));
    }

    // At both ends of the segment, vectors are no wider than they need be.
    template <int AT>
    INLINE void load_along(const Segment<FORM> &segment)
    {
        constexpr int COUNT = covering(LOW + SLOTS - AT, (AT | WIDTH) & -(AT | WIDTH));
        UNROLL
        for (int channel = 0; channel < CHANNELS; channel++) {
            const Vector<COUNT> vector(segment.address(AT, channel), segment.holds(AT),
                                       segment.image.blank);
            UNROLL
            for (int i = 0; i < COUNT; i++)
                if (AT + i >= LOW && AT + i < LOW + SLOTS) {
                    words[AT + i - LOW][channel] = vector.word(i);
                    present[AT + i - LOW] = segment.holds(AT);
                }
        }
        if constexpr (AT + COUNT < LOW + SLOTS)
            load_along<AT + COUNT>(segment);
    }

    INLINE void load(const Image &image, Index z, Index y, Index x)
    {
        const Segment<FORM> segment(image, z, y, x);
        if constexpr (ALONG) {
            load_along<LOW & -covering(WIDTH - (LOW & (WIDTH - 1)), WIDTH)>(segment);
        } else {
            UNROLL
            for (int slot = 0; slot < SLOTS; slot++) {
                const int at = LOW + slot * UNIT;
                present[slot] = segment.holds(at);
                UNROLL
                for (int first = 0; first < CHANNELS; first += WIDTH) {
                    const Vector<WIDTH> vector(segment.address(at, first), segment.holds(at),
                                               image.blank);
                    UNROLL
                    for (int i = 0; i < WIDTH; i++)
                        words[slot][first + i] = vector.word(i);
                }
            }
        }
    }

    // Vectors lie wholly inside or outside a row, unless the tiles were shifted to align them.
    static INLINE void store(const Segment<FORM> &segment, const Real (&values)[SLOTS][CHANNELS])
    {
        UNROLL
        for (int channel = 0; channel < CHANNELS; channel += ALONG ? 1 : WIDTH) {
            UNROLL
            for (int slot = 0; slot < SLOTS; slot += ALONG ? WIDTH : 1) {
                Real vector[WIDTH];
                UNROLL
                for (int i = 0; i < WIDTH; i++)
                    vector[i] = ALONG ? values[slot + i][channel] : values[slot][channel + i];
                Element *to = segment.address(slot * UNIT, channel);
                const bool whole =
                    segment.holds(slot * UNIT) && (!SHIFTED || segment.holds(slot + WIDTH - 1));
                Vector<WIDTH>(vector).store(to, whole);
                if (SHIFTED && !whole) {
                    UNROLL
                    for (int i = 0; i < WIDTH; i++)
                        Vector<1>(vector + i).store(to + i, segment.holds(slot + i));
                }
            }
        }
    }
};
