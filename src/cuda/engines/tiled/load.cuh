// Brings a tile and its halo into shared memory, with one loader for each kind of layout.
//
// Every cell of the tile is written, with zeros for the padding and for channels that don't exist.
#pragma once
#include "cuda/device/mma.cuh"
#include "cuda/engines/tiled/region.cuh"

// What a thread may hold of a tile on its way to shared memory.
constexpr int LOAD_REGISTERS = 32;

template <class Vector>
INLINE Vector read_if(bool present, const char *address)
{
    return present ? __ldg(reinterpret_cast<const Vector *>(address)) : Vector{};
}

// Divides ITEMS among the threads. Each thread loads BATCH of them into registers before it stores
// any, so that their latencies overlap.
template <int ITEMS, int THREADS, int BATCH, class Fetch, class Put>
INLINE void fetch_and_put(u32 thread, Fetch fetch, Put put)
{
    constexpr int ROUNDS = (ITEMS + THREADS - 1) / THREADS;
    constexpr int BATCHES = BATCH > 0 ? (ROUNDS + BATCH - 1) / BATCH : ROUNDS;
    constexpr int COUNT = (ROUNDS + BATCHES - 1) / BATCHES;
    NO_UNROLL
    for (u32 first = thread; first < ITEMS; first += COUNT * THREADS) {
        decltype(fetch(0U, true)) held[COUNT];
        UNROLL
        for (int i = 0; i < COUNT; i++)
            held[i] = fetch(first + i * THREADS, first + i * THREADS < ITEMS);
        UNROLL
        for (int i = 0; i < COUNT; i++)
            if (first + i * THREADS < ITEMS)
                put(first + i * THREADS, held[i]);
    }
}

template <class T>
constexpr int TILE_ROWS = T::D::SLOTS *T::H::SLOTS;
template <class T>
constexpr int TILE_SLOTS = TILE_ROWS<T> *T::W::SLOTS;

// A thread copies one vector of a pixel from each plane, or from each row if there are few planes.
// That shares the index arithmetic, and it does not matter if it leaves threads idle.
template <class T, int THREADS>
INLINE void load_cells(u32 tile, const Region<T> &region, u32 thread)
{
    using W = typename T::W;
    constexpr bool DEEP = T::D::SLOTS >= 4 || T::D::SLOTS >= T::H::SLOTS;
    using Run = typename Choose<DEEP, typename T::D, typename T::H>::Type;
    using Other = typename Choose<DEEP, typename T::H, typename T::D>::Type;
    constexpr int PARTS = CELL / T::VECTOR, BYTES = 2 * T::VECTOR;
    NO_UNROLL
    for (u32 item = thread; item < Other::SLOTS * W::SLOTS * T::CELLS * PARTS; item += THREADS) {
        u32 rest = item;
        const u32 part = take_small(rest, PARTS), cell = take_small(rest, T::CELLS);
        const u32 x = Other::SLOTS > 1 ? take_small(rest, W::SLOTS) : rest;
        const u32 other = Other::SLOTS > 1 ? rest : 0;
        auto first = region.template along<Other>({region.base + part * BYTES, true}, DEEP,
                                                  slot_position<Other>(other));
        first = region.pixel(first, slot_position<W>(x));
        first.present = int(part * T::VECTOR) < region.enter_cell(first, cell);
        const u32 to = tile + cell_offset<T>(cell, DEEP ? 0 : other, DEEP ? other : 0, x);
#pragma unroll(Run::SLOTS <= 20 ? Run::SLOTS : 4)
        for (int i = 0; i < Run::SLOTS; i++) {
            const int position = i / Run::LENGTH * Run::SPACING + i % Run::LENGTH * Run::STEP;
            const auto place = region.template along<Run>(first, !DEEP, position);
            cp_async<BYTES>(to + part * BYTES + i * cell_offset<T>(0, DEEP, !DEEP, 0),
                            place.address, place.present ? BYTES : 0);
        }
    }
}

template <int COUNT>
struct Elements {
    u16 values[COUNT];

    INLINE Quad cell(int index) const
    {
        Quad quad;
        UNROLL
        for (int i = 0; i < 4; i++) {
            const int low = index * CELL + 2 * i;
            quad.pairs[i] = low + 1 < COUNT ? pick_pair(values[low], values[low + 1], 0)
                            : low < COUNT   ? values[low]
                                            : 0;
        }
        return quad;
    }
};

template <class T, int THREADS>
INLINE void load_elements(u32 tile, const Region<T> &region, u32 thread)
{
    // Neighbouring threads take neighbours in memory.
    struct Item {
        u32 slot, cell;
    };
    const auto split = [](u32 item) {
        const u32 inner = take_small(item, T::CHANNEL_STRIDE ? T::CELLS : TILE_SLOTS<T>);
        return T::CHANNEL_STRIDE ? Item{item, inner} : Item{inner, item};
    };
    fetch_and_put<TILE_SLOTS<T> * T::CELLS, THREADS, LOAD_REGISTERS / CELL>(
        thread,
        [&](u32 item, bool wanted) {
            auto place = region.slot(split(item).slot);
            place.present &= wanted;
            const int channels = region.enter_cell(place, split(item).cell);
            Elements<CELL> held;
            UNROLL
            for (int c = 0; c < CELL; c++)
                held.values[c] = read_if<u16>(c < channels, region.beyond(place.address, 1, c));
            return held;
        },
        [&](u32 item, const Elements<CELL> &held) {
            store_shared_quad(tile + split(item).slot * T::SLOT_PITCH +
                                  split(item).cell * T::CELL_PITCH,
                              held.cell(0));
        });
}

template <class T, int THREADS>
INLINE void load_unfolded(u32 tile, const Region<T> &region, u32 thread)
{
    using W = typename T::W;
    constexpr int CHANNELS = T::BUNDLE_CHANNELS, COUNT = T::UNFOLDED_TAPS * CHANNELS;
    fetch_and_put<TILE_SLOTS<T>, THREADS, LOAD_REGISTERS / COUNT>(
        thread,
        [&](u32 slot, bool wanted) {
            const int x = take_small(slot, W::SLOTS) * W::STEP;
            auto row = region.row(slot);
            row.present &= wanted;
            const char *first = region.pixel(row, x).address;
            Elements<COUNT> held;
            UNROLL
            for (int tap = 0; tap < T::UNFOLDED_TAPS; tap++) {
                auto place = region.pixel(row, x + tap * T::UNFOLDED_SPACING);
                if constexpr (W::PADDING == PAD_ZEROS) // the offset becomes an immediate
                    place.address = region.beyond(first, 4, tap * T::UNFOLDED_SPACING);
                UNROLL
                for (int c = 0; c < CHANNELS; c++)
                    held.values[tap * CHANNELS + c] =
                        read_if<u16>(place.present, region.beyond(place.address, 1, c));
            }
            return held;
        },
        [&](u32 slot, const Elements<COUNT> &held) {
            UNROLL
            for (int cell = 0; cell < T::CELLS; cell++)
                store_shared_quad(tile + slot * T::SLOT_PITCH + cell * T::CELL_PITCH,
                                  held.cell(cell));
        });
}

// The same where all windows are aligned alike in dense rows, and so can be read in vectors. A line
// is the row of one channel or, if they are interleaved, of all.
template <class T, int THREADS>
INLINE void load_unfolded_vectors(u32 tile, const Region<T> &region, u32 thread)
{
    using W = typename T::W;
    using Vector = typename Choose<T::VECTOR == 4, uint2, u32>::Type;
    constexpr int CHANNELS = T::BUNDLE_CHANNELS, COUNT = T::UNFOLDED_TAPS * CHANNELS;
    constexpr int PIXEL = T::WIDTH_STRIDE, LINES = CHANNELS / PIXEL;
    constexpr int VECTORS = (T::LEAD + T::UNFOLDED_TAPS * PIXEL + T::VECTOR - 1) / T::VECTOR;
    constexpr int WORDS = VECTORS * T::VECTOR / 2; // of a line
    struct alignas(Vector) Window {
        u32 words[LINES * WORDS];
    };
    // The place of an element of the slot in those words, counted in elements.
    const auto place_of = [](int k) {
        return T::LEAD + (PIXEL > 1 ? k : k % CHANNELS * 2 * WORDS + k / CHANNELS);
    };
    const Index<T> length = Index<T>(region.tensor.sizes[4]) * PIXEL;
    fetch_and_put<TILE_SLOTS<T>, THREADS, 3 * LOAD_REGISTERS / 2 / (LINES * WORDS)>(
        thread,
        [&](u32 slot, bool wanted) {
            const int x = take_small(slot, W::SLOTS) * W::STEP;
            const auto row = region.row(slot);
            const Index<T> first = (region.corner.at[2] + x) * PIXEL - T::LEAD;
            const char *start = advanced(row.address, first, Index<T>(2));
            Window held;
            UNROLL
            for (int i = 0; i < LINES * VECTORS; i++) {
                const int along = i % VECTORS * T::VECTOR;
                reinterpret_cast<Vector *>(held.words)[i] =
                    read_if<Vector>(wanted && row.present && is_within(first + along, length),
                                    region.beyond(start, 1, i / VECTORS) + 2 * along);
            }
            return held;
        },
        [&](u32 slot, const Window &held) {
            UNROLL
            for (int cell = 0; cell < T::CELLS; cell++) {
                Quad quad;
                UNROLL
                for (int i = 0; i < 4; i++) {
                    const int k = cell * CELL + 2 * i, low = place_of(k), high = place_of(k + 1);
                    quad.pairs[i] =
                        pick_pair(k < COUNT ? held.words[low / 2] : 0,
                                  k + 1 < COUNT ? held.words[high / 2] : 0, low % 2, high % 2);
                }
                store_shared_quad(tile + slot * T::SLOT_PITCH + cell * T::CELL_PITCH, quad);
            }
        });
}

// 2 or 4 neighbouring pixels of 8 channels.
template <int PIXELS>
struct Patch {
    using Vector = typename Choose<PIXELS == 4, uint2, u32>::Type;
    Vector channels[CELL];

    INLINE Quad cell(u32 pixel) const
    {
        Quad quad;
        UNROLL
        for (int i = 0; i < 4; i++)
            quad.pairs[i] = pick_pair(pair(2 * i, pixel), pair(2 * i + 1, pixel), pixel % 2);
        return quad;
    }

    INLINE u32 pair(int channel, u32 pixel) const
    {
        if constexpr (PIXELS == 4)
            return pixel & 2 ? channels[channel].y : channels[channel].x;
        else
            return channels[channel];
    }
};

template <class T, int THREADS>
INLINE void load_rows(u32 tile, const Region<T> &region, u32 thread)
{
    using W = typename T::W;
    constexpr int PIXELS = T::VECTOR, SEGMENTS = W::SLOTS / W::LENGTH;
    constexpr int SPAN = (W::LENGTH - 1) * W::STEP + SEGMENTS;
    constexpr int ACROSS = (T::LEAD + SPAN + PIXELS - 1) / PIXELS;
    using Held = Patch<PIXELS>;

    // Neighbouring threads are a patch apart. Each starts at another pixel, and so another bank.
    const u32 rotation = W::STEP == 1  ? thread * PIXELS / 8 % PIXELS
                         : PIXELS == 4 ? thread / 2 & 2
                                       : 0;
    fetch_and_put<T::CELLS * TILE_ROWS<T> * ACROSS, THREADS, LOAD_REGISTERS / (4 * PIXELS)>(
        thread,
        [&](u32 item, bool wanted) {
            const u32 patch = take_small(item, ACROSS), row = take_small(item, TILE_ROWS<T>);
            auto place = region.pixel(region.row(row), patch * PIXELS - T::LEAD);
            place.present &= wanted;
            const int channels = region.enter_cell(place, item);
            Held held;
            UNROLL
            for (int c = 0; c < CELL; c++)
                held.channels[c] = read_if<typename Held::Vector>(
                    c < channels, region.beyond(place.address, 1, c));
            return held;
        },
        [&](u32 item, const Held &held) {
            const u32 patch = take_small(item, ACROSS), row = take_small(item, TILE_ROWS<T>);
            const u32 start = tile + cell_offset<T>(item, 0, row, 0);
            UNROLL
            for (u32 i = 0; i < PIXELS; i++) {
                const u32 x = patch * PIXELS + (i ^ rotation) - T::LEAD;
                u32 along = x;
                const u32 segment = take_small(along, W::STEP);
                store_shared_quad_if(x < SPAN && segment < SEGMENTS,
                                     start + (segment * W::LENGTH + along) * T::SLOT_PITCH,
                                     held.cell(i ^ rotation));
            }
        });
}

// THREADS threads, numbered by `thread`, load a tile to the shared address `tile`. LOAD_CELLS only
// starts copies, which the caller commits and awaits.
template <class T, int THREADS>
INLINE void load_tile(u32 tile, const TileTensor &tensor, const Corner<T> &corner, u32 thread)
{
    __builtin_assume(thread < THREADS);
    const Region<T> region(tensor, corner);
    if constexpr (T::LOAD == LOAD_CELLS)
        load_cells<T, THREADS>(tile, region, thread);
    else if constexpr (T::LOAD == LOAD_ROWS)
        load_rows<T, THREADS>(tile, region, thread);
    else if constexpr (T::LOAD == LOAD_ELEMENTS)
        load_elements<T, THREADS>(tile, region, thread);
    else if constexpr (T::VECTOR > 1)
        load_unfolded_vectors<T, THREADS>(tile, region, thread);
    else
        load_unfolded<T, THREADS>(tile, region, thread);
}
