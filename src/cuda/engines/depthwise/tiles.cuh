// The tiling that the depthwise kernels share: a thread's tile of the target, the window of the
// source that it reads, and their FMAs, which are unrolled in full. params.h defines these words.
//
// A tile has TILE_C channels, its channel tile: TARGETS channels in each of GROUPS groups. Its
// window has SOURCES channels in each of these groups.
#pragma once
#include "cuda/device/input_norm.cuh"
#include "cuda/engines/depthwise/rows.cuh"

constexpr AxisMap AXIS_MAPS[3] = AXIS_MAP_VALUES;

template <int AXIS>
struct Along {
    static constexpr AxisMap W = AXIS_MAPS[AXIS];
    static constexpr int TAPS = W.taps, SCALE = W.scale, DILATION = W.dilation, START = W.start;
    static constexpr int DIVISOR = W.divisor, TILE = W.tile, SPACING = W.spacing;
    static constexpr int WINDOW_TAPS = W.window_taps, LOW = W.low, UNIT = W.unit, SLOTS = W.slots;
    static constexpr int WINDOWS = TAPS / WINDOW_TAPS;
    static constexpr bool ACCUMULATES_BORDERS = W.accumulates_borders, DYNAMIC = W.dynamic;
    static constexpr int PHASES = DYNAMIC ? 1 : DIVISOR; // of the stride, each with its own taps

    // Spaced tiles interleave.
    static INLINE Index first_position(u32 tile)
    {
        return Index(tile / SPACING) * (SPACING * TILE) + Index(tile % SPACING);
    }

    // The origin of the window whose first tap is `tap`, unless DYNAMIC.
    static INLINE Index origin(Index position, int tap)
    {
        return (DIVISOR > 1 ? position / DIVISOR : position * SCALE) + tap * DILATION;
    }

    // The slot that a tap of the window reads for a position of the tile, or -1.
    static INLINE constexpr int slot_of(int position, int tap)
    {
        const int sum = position * SPACING * SCALE + tap * DILATION + (DYNAMIC ? 0 : START);
        return sum % DIVISOR != 0 ? -1 : (sum / DIVISOR - LOW) / UNIT;
    }

    // The tap by which a position reads a slot, or -1.
    static INLINE constexpr int tap_of(int position, int slot)
    {
        const int span =
            (LOW + slot * UNIT) * DIVISOR - position * SPACING * SCALE - (DYNAMIC ? 0 : START);
        return span < 0 || span % DILATION || span / DILATION >= WINDOW_TAPS ? -1 : span / DILATION;
    }
};

using Z = Along<0>;
using Y = Along<1>;
using X = Along<2>;

constexpr int TILE_C = GROUPS * TARGETS;
constexpr int C_TILES_PER_GROUP = GROUP_TARGETS / TARGETS;
constexpr int SOURCE_BLOCKS = GROUP_SOURCES / SOURCES;
constexpr int WINDOWS = SOURCE_BLOCKS * Z::WINDOWS * Y::WINDOWS * X::WINDOWS;
constexpr int WINDOW_WEIGHTS = Z::WINDOW_TAPS * Y::WINDOW_TAPS * X::WINDOW_TAPS * TILE_C * SOURCES;

INLINE u32 first_source_channel(u32 c_tile)
{
    return c_tile / C_TILES_PER_GROUP * (GROUPS * GROUP_SOURCES);
}

struct Tile {
    u32 sample, c_tile;
    Index first[3];

    // Splits a tile's number into its digits. WITH_CHANNELS, the channel tile is one of them.
    template <bool WITH_CHANNELS>
    static INLINE Tile numbered(const DepthwiseParams &p, u32 number)
    {
        Tile tile = {};
        if (WITH_CHANNELS && CHANNELS_INNER)
            tile.c_tile = take(number, u32(C_TILES));
        u32 x = take(number, p.digits[DIGIT_NEAR_X]);
        u32 z = RANK > 2 ? take(number, p.digits[DIGIT_BOX_Z]) : 0;
        u32 y = RANK > 1 ? take(number, p.digits[DIGIT_BOX_Y]) : 0;
        if (RANK > 1) {
            x += take(number, p.digits[DIGIT_X]) * p.digits[DIGIT_NEAR_X].value;
            y += take(number, p.digits[DIGIT_Y]) * p.digits[DIGIT_BOX_Y].value;
        }
        if (RANK > 2)
            z += take(number, p.digits[DIGIT_Z]) * p.digits[DIGIT_BOX_Z].value;
        if (WITH_CHANNELS && !CHANNELS_INNER)
            tile.c_tile = take(number, u32(C_TILES));
        tile.sample = number;
        tile.first[0] = Z::first_position(z);
        tile.first[1] = Y::first_position(y);
        tile.first[2] = X::first_position(x);
        return tile;
    }
};

// The number of a weight within its window, as (taps..., source, group, target).
constexpr int TAP_WEIGHTS = SOURCES * TILE_C;
constexpr int ROW_WEIGHTS = X::WINDOW_TAPS * TAP_WEIGHTS;

// The source, from a window's first channel on.
struct SourceImage : Image {
    const InputNormParams &norm;
    InputTerms terms[GROUPS * SOURCES];

    INLINE SourceImage(const DepthwiseParams &p, u32 sample, u32 channel)
        : Image(p.source, p.source_size, sample, channel), norm(p.input_norm)
    {
        const Real padding[2] = {Real(p.padding_value), Real(p.padding_value)};
        if constexpr (PADDING_FILLED)
            blank = Vector<PER_WORD>(padding).word(0);
        UNROLL
        for (int i = 0; i < HAS_INPUT_NORM * GROUPS * SOURCES; i++)
            terms[i] = InputTerms::of(norm, sample, channel + i);
    }

    // What the FMAs take. The compiler normalises an element once for all of them.
    INLINE Real value(const Row<ROW_SOURCE> &row, int slot, int channel) const
    {
        const Real loaded = row.at(slot, channel);
        if constexpr (!HAS_INPUT_NORM)
            return loaded;
        const Real normalised = rounded(terms[channel].apply(norm, loaded));
        return row.present[slot] ? normalised : element_of(blank, false);
    }
};

// Goes through a window row by row, with its loads AHEAD rows before their use. The multiplier has
//   load_weight(weight), which precedes the weight's first FMA, and
//   multiply(z, y, x, weight, source value), for the tile's position (z, y, x).
template <class Multiplier>
struct Window {
    static constexpr int ROWS = Z::SLOTS * Y::SLOTS;

    Multiplier &multiplier;
    const SourceImage &image;
    const Index (&origin)[3];
    Row<ROW_SOURCE> rows[ROWS];

    // The FMAs of one row of the window with one row of the tile, LINE, and then with the next
    // ones.
    template <int ROW, int LINE = 0>
    INLINE void multiply_row()
    {
        constexpr int z = LINE / Y::TILE, y = LINE % Y::TILE;
        constexpr int tap_z = Z::tap_of(z, ROW / Y::SLOTS), tap_y = Y::tap_of(y, ROW % Y::SLOTS);
        if constexpr (tap_z >= 0 && tap_y >= 0) {
            UNROLL
            for (int i = 0; i < ROW_WEIGHTS; i++) {
                const int weight = (tap_z * Y::WINDOW_TAPS + tap_y) * ROW_WEIGHTS + i;
                const int channel = i % TILE_C / TARGETS * SOURCES + i / TILE_C % SOURCES;
                if constexpr (z < Z::PHASES && y < Y::PHASES)
                    multiplier.load_weight(weight);
                UNROLL
                for (int x = 0; x < X::TILE; x++)
                    if (const int slot = X::slot_of(x, i / TAP_WEIGHTS);
                        X::PHASES == 1 || slot >= 0)
                        multiplier.multiply(z, y, x, weight, image.value(rows[ROW], slot, channel));
            }
        }
        if constexpr (LINE + 1 < Z::TILE * Y::TILE)
            multiply_row<ROW, LINE + 1>();
    }

    template <int ROW = -AHEAD>
    INLINE void multiply()
    {
        constexpr int NEXT = ROW + AHEAD;
        if constexpr (NEXT < ROWS)
            rows[NEXT].load(image, origin[0] + Z::LOW + NEXT / Y::SLOTS * Z::UNIT,
                            origin[1] + Y::LOW + NEXT % Y::SLOTS * Y::UNIT, origin[2]);
        if constexpr (ROW >= 0)
            multiply_row<ROW>();
        if constexpr (ROW + 1 < ROWS)
            multiply<ROW + 1>();
    }
};

// The weight that a number stands for, counted from the first of its window.
struct WeightIndex {
    int target, group, source;
    int taps[3];

    INLINE explicit WeightIndex(int number)
        : target(take(number, int(TARGETS))), group(take(number, int(GROUPS))),
          source(take(number, int(SOURCES)))
    {
        taps[2] = take(number, int(X::WINDOW_TAPS));
        taps[1] = take(number, int(Y::WINDOW_TAPS));
        taps[0] = number;
    }
};
