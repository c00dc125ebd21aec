// A weight gradient as a matrix product, on any GPU and in any type. Its rows are one piece of the
// taps by one chunk of input channels, its columns output channels, and its terms a box of windows.
// A block keeps those sums while its split of the boxes passes through, and sum_partials.cu then
// adds the splits.
//
// The input's tiles run STAGES - 1 boxes ahead. The output's gradient must be rounded, split or
// transposed, so it comes through registers: one box is there, and two are panels.
#include "portable_tile.cuh"
#include "vector.cuh"

using Params = PortableWeightGradParams;

constexpr int SLICE_ROWS = PIECE_TAPS * CHUNK;
constexpr int LOADING_STEPS = STAGES > 2 ? STEPS : (STEPS + 3) / 4;

// A block's part of the weight, and of the boxes.
struct Slice {
    int block, pieces[PLACES] = {}, chunk, group;
    u32 split;

    INLINE Slice(const Params &p, u32 index)
    {
        block = take(index, p.blocks);
        UNROLL
        for (int dim = PLACES - 1; dim > 0; dim--)
            pieces[dim] = is_looped(dim) ? take(index, p.pieces[dim - 1]) : 0;
        chunk = take(index, p.chunks);
        group = GROUPED ? take(index, p.groups) : 0;
        split = index;
    }
};

struct Box {
    Index window[PLACES]; // the first
    bool exists;

    INLINE Box(const Params &p, u32 number) : exists(number < p.tile_count)
    {
        UNROLL
        for (int dim = PLACES - 1; dim >= 0; dim--)
            window[dim] = is_unit(dim) ? 0 : Index(take(number, p.tiles[dim])) * box(dim);
    }

    // The windows from this one on that its row of the output still has.
    INLINE Index left_in_row(const Params &p, const Place &place) const
    {
        bool inside = exists;
        UNROLL
        for (int dim = 0; dim < PLACES - 1; dim++)
            inside &= box(dim) == 1 || window[dim] + place.at[dim] < Index(p.output.sizes[dim]);
        return inside ? Index(p.output.sizes[3]) - window[3] - place.at[3] : 0;
    }
};

INLINE TileCopy copy_of(const Params &p, const Slice &slice, const Box &box, u32 tile)
{
    Index start[PLACES];
    UNROLL
    for (int dim = 0; dim < PLACES; dim++)
        start[dim] = box.window[dim] * stride(dim) - p.before[dim] +
                     slice.pieces[dim] * piece(dim) * spacing(dim);
    return {p.input, tile, start, slice.group, slice.chunk, box.exists};
}

// A thread's quads of the output's gradient, on their way to a panel. It loads OUTPUT_VECTOR
// neighbouring pixels at once.
class Gradient
{
  public:
    using QuadShare = Share<2 * STEPS, BLOCK, OUTPUT_CHANNELS_INNER ? WARP : 0>;

  private:
    const Params &p;
    const Element *const data;
    const int channels;
    Terms held[QuadShare::ITEMS];

  public:
    INLINE Gradient(const Params &p, const Slice &slice)
        : p(p),
          data(opaque(static_cast<const Element *>(p.output.data) +
               i64(slice.group * p.output.channels + slice.block * BLOCK) * p.output.channel_stride)),
          channels(p.output.channels - slice.block * BLOCK)
    {
    }

    template <int PARTS>
    INLINE void load(int part, const QuadShare &share, const Box &box)
    {
        do_part<QuadShare::ITEMS, PARTS>(part, [&](int item) { load_item(share, item, box); });
    }

    INLINE void load_item(const QuadShare &share, int item, const Box &box)
    {
        const Place place = Place::in_box(share.position(item) * QUAD);
        const Index channel_stride = OUTPUT_CHANNELS_DENSE ? 1 : p.output.channel_stride;
        Unsigned from = share.first_channel() * Unsigned(channel_stride);
        UNROLL
        for (int dim = 0; dim < PLACES; dim++)
            from += is_unit(dim) ? 0 : (box.window[dim] + place.at[dim]) * Unsigned(p.output.strides[dim]);
        const int further = share.further_channels(item);
        const bool wanted = share.has(item) && share.first_channel() + further < channels;
        const Index left = box.left_in_row(p, place);
        const Index pixel_stride = OUTPUT_VECTOR > 1 ? 1 : p.output.strides[3];
        UNROLL
        for (int first = 0; first < QUAD; first += OUTPUT_VECTOR) {
            const Unsigned pixel = from + first * Unsigned(pixel_stride);
            const Element *source = OUTPUT_CHANNELS_DENSE ? data + Index(pixel) + further : data + Index(pixel + further * Unsigned(channel_stride));
            const Vector<OUTPUT_VECTOR> vector(source, wanted && first < left);
            UNROLL
            for (int i = 0; i < OUTPUT_VECTOR; i++)
                held[item].values[first + i] = element_of(vector.word(i), i % 2);
        }
    }

    template <int PARTS>
    INLINE void store(int part, const QuadShare &share, u32 panel) const
    {
        do_part<QuadShare::ITEMS, PARTS>(part, [&](int item) {
        const u32 first = share.position(item) * QUAD_PITCH + share.first_channel();
        if (share.has(item))
            store_terms(shared_at<Terms>(panel + first * u32(sizeof(Terms))) + share.further_channels(item), held[item], BLOCK);
        });
    }
};

// Lets the tensor cores of a warpgroup see what this thread has stored in a panel.
INLINE void publish()
{
#ifdef WGMMA_SHAPE
    fence_async();
#endif
}

// A thread's rows of the left operand. Rows past the slice repeat its last.
class Taps
{
    int offsets[ROWS];

  public:
    INLINE Taps()
    {
        UNROLL
        for (int row = 0; row < ROWS; row++)
            offsets[row] = opaque(tap_offset(min(block_row(row), SLICE_ROWS - 1)) * REAL_BYTES);
    }

    // Windows past the output meet zeros in the panel, which turn an infinity into a NaN. STRICT
    // leaves them out.
    INLINE auto in(const Params &p, u32 tile, const Box &box) const
    {
        constexpr int WINDOW_PITCH = stride(3) / step(3) * pitch(3);
        return [this, &p, tile, box](int row, int quad, int term) {
            const Real value = shared_at<Real>(tile + term * WINDOW_PITCH * REAL_BYTES + offsets[row])[window_offset(quad * QUAD)];
            return !STRICT || term < box.left_in_row(p, Place::in_box(quad * QUAD)) ? value : 0;
        };
    }
};

INLINE void write_partials(const Params &p, const Slice &slice, BandSums &sums)
{
    const int first_column = slice.block * BLOCK;
    const u32 column_stride = taps(1) * taps(2) * taps(3) * p.input.channels;
    Real *const partials = static_cast<Real *>(p.partials) + slice.split * p.split_stride +
                           (slice.group * p.output.channels + first_column) * column_stride;
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        u32 rest = block_row(row);
        const int channel = slice.chunk * CHUNK + take<u32>(rest, CHUNK);
        const bool exists = rest < PIECE_TAPS && channel < p.input.channels;
        const Place place = Place::in_piece(rest);
        u32 tap = 0;
        UNROLL
        for (int dim = 1; dim < PLACES; dim++)
            tap = tap * taps(dim) + slice.pieces[dim] * piece(dim) + place.at[dim];
        UNROLL
        for (int i = 0; i < BLOCK / 4; i++) {
            const int column = block_column(i / 2) + i % 2;
            if (exists && first_column + column < p.output.channels)
                partials[column * column_stride + tap * p.input.channels + channel] =
                    sum_at(sums, row, i / 2, i % 2);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    fal_portable_weight_grad(const __grid_constant__ Params p)
{
    const Slice slice(p, blockIdx.x);
    const auto box_at = [&](u32 turn) { return Box(p, slice.split + turn * p.splits); };
    const auto panel = [](u32 turn) { return shared_base() + turn % 2 * PANEL_BYTES; };
    const auto tile = [](u32 turn) {
        return shared_base() + 2 * PANEL_BYTES + turn % STAGES * STAGE_BYTES;
    };
    const Taps rows;
    Gradient gradient(p, slice);

    await_predecessor();
    gradient.load<1>(0, {}, box_at(0));
    NO_UNROLL
    for (int turn = 0; turn < STAGES - 1; turn++) {
        const TileCopy copy = copy_of(p, slice, box_at(turn), tile(turn));
        do_part<TileCopy::ITEMS, 1>(0, [&](int item) { copy.start(item); });
        commit_stage();
    }
    gradient.store<1>(0, {}, panel(0));
    if (X & 1) publish();
    gradient.load<1>(0, {}, box_at(1));

    BandSums sums = {};
    NO_UNROLL
    for (u32 turn = 0; box_at(turn).exists; turn++) {
        const u32 ahead = turn + STAGES - 1;
        const TileCopy copy = copy_of(p, slice, box_at(ahead), tile(ahead));
        const Box next = box_at(turn + 2);
        const Gradient::QuadShare share;
        if (!(X & 1)) publish();
        await_stage();
        add_stage(sums, rows.in(p, tile(turn), box_at(turn)), shared_at<Terms>(panel(turn)), [&](int part) {
            if (X & 1) {
                constexpr int Q = (STEPS + 3) / 4;
                gradient.store<Q>(part, share, panel(turn + 1));
                if (part == Q - 1) publish();
                constexpr int F = STEPS > Q ? Q : 0;
                if (part >= F) {
                gradient.load<Q>(part - F, share, next);
                do_part<TileCopy::ITEMS, (STAGES > 2 ? STEPS - F : Q)>(part - F, [&](int item) { copy.start(item); });
                }
                return;
            }
            constexpr int P = X & 2 ? (STEPS + 1) / 2 : STEPS;
            do_part<TileCopy::ITEMS, (LOADING_STEPS < P ? LOADING_STEPS : P)>(part, [&](int item) { copy.start(item); });
            gradient.store<P>(part, share, panel(turn + 1));
            gradient.load<P>(part, share, next);
        });
        commit_stage();
    }
    admit_successor();
    write_partials(p, Slice(p, opaque(blockIdx.x)), sums);
    if constexpr (ARCH >= 80)
        wait_for_copies();
}
