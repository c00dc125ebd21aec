// The depthwise forward pass on mma.sync; tiles.cuh has the tiling. A row of taps is a banded
// (Toeplitz) matrix, whose diagonals are the taps. M is a warp's 16 strips, N is a strip's 8 output
// columns, and K is input columns, 16 in each step but 8 in a last half step. The input comes from
// shared memory by ldmatrix, and the bands lie there too.
//
// A plane of input adds to TAPS_D planes of accumulators. The oldest of those is then complete, and
// leaves through the epilogue and shared memory.
//
// The zeros beside a band are structural (device/confined.cuh). After a plane with a NaN or an
// infinity, the work tile resumes at its first unwritten plane, with confined MMAs.
#include "cuda/device/confined.cuh"
#include "cuda/device/epilogue.cuh"
#include "cuda/engines/banded/tiles.cuh"

// A banded matrix is stored as its diagonals: word i holds those at the distances i - 7 and i - 6.
constexpr int BAND_WORDS = SPAN + 6;
constexpr int FILTER_WORDS = TAPS_D * TAPS_H * BAND_WORDS;
constexpr int STEPS = SPAN / 16;
constexpr int UNROLLED_STEPS = STEPS > 0 && SPAN *TAPS_D *TAPS_H *STRIP_H <= 4096 ? STEPS : 1;

using Accumulators = float[TAPS_D][STRIP_H][4];

INLINE void write_bands(const BandedParams &p, int first_channel)
{
    constexpr int THREADS_PER_CHANNEL = THREADS / CHANNELS;
    const int own = threadIdx.x / THREADS_PER_CHANNEL;
    const u16 *filter = static_cast<const u16 *>(p.weight.data) +
                        min(first_channel + own, p.channels - 1) * p.weight.strides[0];
    const u32 first = opaque(threadIdx.x % THREADS_PER_CHANNEL);
    const u32 bands = BANDS_AT + 4 * own * FILTER_WORDS;
    for (u32 word = first; word < FILTER_WORDS; word += THREADS_PER_CHANNEL)
        shared_at<u32>(bands + 4 * word) = narrow_pair(STRUCTURAL_ZERO, STRUCTURAL_ZERO);
    sync_channels();

    // A tap is the high half of one word and the low half of the next.
    constexpr int TAPS = TAPS_D * TAPS_H * TAPS_W;
#pragma unroll 12
    for (int i = 0; i < TAPS; i += THREADS_PER_CHANNEL) {
        const u32 tap = min(first + i, TAPS - 1);
        const u32 band = tap / TAPS_W, column = tap % TAPS_W;
        const u16 weight = packed_weight(
            __ldg(filter + offset(p.weight.strides, {0, 0, band / TAPS_H, band % TAPS_H, column})));
        const u32 at = bands + 4 * (band * BAND_WORDS + 7 + LEAD + column * DILATION_W);
        shared_at<u16>(at - 2) = shared_at<u16>(at) = weight;
    }
}

// Moves each plane of accumulators one depth tap on, and starts a new one at zero.
INLINE void shift_planes(Accumulators &acc)
{
    UNROLL
    for (int d = TAPS_D - 1; d >= 0; d--) {
        UNROLL
        for (int i = 0; i < STRIP_H * 4; i++)
            acc[d][i / 4][i % 4] = d > 0 ? acc[d - 1][i / 4][i % 4] : 0;
    }
}

// The operands of a whole step, and of a half one.
struct WholeStep {
    static INLINE Quad row(u32 at)
    {
        return ldmatrix_x4(at);
    }
    static INLINE Duo band(u32 at)
    {
        return {load_shared_word(at), load_shared_word(at + STEP_BYTES)};
    }
};

struct HalfStep {
    static INLINE Duo row(u32 at)
    {
        return ldmatrix_x2(at);
    }
    static INLINE u32 band(u32 at)
    {
        return load_shared_word(at);
    }
};

template <bool CONFINED, class Step>
INLINE void multiply_step(Accumulators &acc, u32 strips, u32 bands)
{
    decltype(Step::row(0)) rows[STRIP_H + (TAPS_H - 1) * DILATION_H];
    UNROLL_UNLESS_CONFINED(TAPS_H)
    for (int h = 0; h < TAPS_H; h++) {
        const int top = h * DILATION_H;
        const auto load_row = [&](int row) {
            return Step::row(strips + (top + row) * Input::ROW_BYTES);
        };
        UNROLL
        for (int row = 0; row < STRIP_H; row++)
            if (!CONFINED && (h == 0 || row + DILATION_H >= STRIP_H))
                rows[top + row] = load_row(row);
        UNROLL_UNLESS_CONFINED(TAPS_D)
        for (int d = TAPS_D - 1; d >= 0; d--) {
            const auto band = Step::band(bands + 4 * (d * TAPS_H + h) * BAND_WORDS);
            UNROLL_UNLESS_CONFINED(STRIP_H)
            for (int row = 0; row < STRIP_H; row++)
                accumulate<CONFINED>(acc[d][row], CONFINED ? load_row(row) : rows[top + row], band);
        }
    }
}

template <bool CONFINED>
INLINE void multiply(Accumulators &acc, int channel)
{
    const int lane = lane_index();
    u32 strips = shared_base() + Input::strip_at(channel, lane % 16) + lane / 16 * 16;
    u32 bands =
        shared_base() + BANDS_AT + 4 * (channel * FILTER_WORDS + 7 + lane % 4 * 2 - lane / 4);
    UNROLL_UNLESS_CONFINED(UNROLLED_STEPS)
    for (int step = 0; step < STEPS; step++, strips += STEP_BYTES, bands += 2 * STEP_BYTES)
        multiply_step<CONFINED, WholeStep>(acc, strips, bands);
    if constexpr (SPAN % 16)
        multiply_step<CONFINED, HalfStep>(acc, strips, bands);
}

// The newest plane of accumulators has seen the input's whole plane. Without dilation, each row of
// input adds to TAPS_H neighbouring rows of it, so it is enough to probe one of those.
INLINE void probe_newest(NonFiniteProbe &probe, const Accumulators &acc)
{
    UNROLL
    for (int row = 0; row < STRIP_H; row++)
        if (DILATION_H > 1 || row % TAPS_H == 0 || row == STRIP_H - 1)
            probe.add(acc[0][row]);
}

// Leaves the results in the output's plane, which holds the addend until then.
INLINE void apply_epilogue(const EpilogueParams &epilogue, const float (&acc)[STRIP_H][4],
                           int channel, const ChannelTerms &terms)
{
    UNROLL
    for (int half = 0; half < 2; half++) {
        const u32 strip = Output::strip_at(channel, lane_index() / 4 + 8 * half);
        UNROLL
        for (int row = 0; row < STRIP_H; row++) {
            u32 &pair = shared_at<u32>(strip + row * Output::ROW_BYTES + lane_index() % 4 * 4);
            const auto value = [&](int i) {
                return Epilogue(epilogue).apply(acc[row][2 * half + i], terms,
                                                widen(u16(pair >> 16 * i)));
            };
            pair = narrow_pair(value(0), value(1));
        }
    }
}

// Computes and stores the planes of a work tile, and returns how many it stored. Unless it is
// CONFINED, it stops early at a non-finite input.
template <bool CONFINED>
INLINE int compute_planes(const BandedParams &p, const WorkTile &tile,
                          const ChannelTerms (&terms)[CHANNELS_PER_WARP], bool has_bands)
{
    const EpilogueParams &epilogue = p.epilogue;
    Input input;
    Output output, addend;
    int from = tile.plane - p.before[0];
    input.seek(p, p.input, p.input_size, tile.sample, from, tile.row - p.before[1],
               tile.column - p.before[2] - LEAD);
    input.load_global(p.input, u32(from) < p.input_size[0]);
    if (!has_bands)
        write_bands(p, blockIdx.x % p.channel_blocks * CHANNELS);
    const int oldest = tile.plane + 1 - TAPS_D;
    output.seek(p, p.output, p.output_size, tile.sample, oldest, tile.row, tile.column);
    if constexpr (HAS_ADDEND)
        addend.seek(p, epilogue.addend, p.output_size, tile.sample, oldest, tile.row, tile.column);

    Accumulators acc[CHANNELS_PER_WARP] = {};
    int end = tile.planes;
    NO_UNROLL
    for (int done = 1 - TAPS_D; done < end; done++) {
        const bool complete = TAPS_D == 1 || done >= 0;
        if constexpr (HAS_ADDEND) {
            addend.load_global(epilogue.addend, complete);
            addend.store_shared();
        }
        input.store_shared();
        from++;
        input.load_global(p.input, u32(from) < p.input_size[0] && done + 1 < end);
        sync_channels();
        NonFiniteProbe probe;
        UNROLL_UNLESS_CONFINED(CHANNELS_PER_WARP)
        for (int nth = 0; nth < CHANNELS_PER_WARP; nth++) {
            shift_planes(acc[nth]);
            multiply<CONFINED>(acc[nth], warp_channel(nth));
            probe_newest(probe, acc[nth]);
            apply_epilogue(epilogue, acc[nth][TAPS_D - 1], warp_channel(nth), terms[nth]);
        }
        const bool stops = sync_channels_or(!CONFINED && probe.found());
        end = stops ? done : end;
        output.store_global(p.output, complete && !stops);
    }
    return max(end, 0);
}

INLINE void load_terms(const BandedParams &p, ChannelTerms (&terms)[CHANNELS_PER_WARP])
{
    const int first_channel = blockIdx.x % p.channel_blocks * CHANNELS;
    UNROLL
    for (int nth = 0; nth < CHANNELS_PER_WARP; nth++)
        terms[nth] =
            Epilogue(p.epilogue).terms(min(first_channel + warp_channel(nth), p.channels - 1));
}

COLD void resume_confined(const BandedParams &p, int index, int written)
{
    ChannelTerms terms[CHANNELS_PER_WARP];
    load_terms(p, terms);
    WorkTile tile = locate(p, index);
    tile.plane += written;
    tile.planes -= written;
    compute_planes<true>(p, tile, terms, true);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    fal_banded_forward(const __grid_constant__ BandedParams p)
{
    ChannelTerms terms[CHANNELS_PER_WARP];
    load_terms(p, terms);
    for (int index = blockIdx.x / p.channel_blocks; index < p.work_tiles; index += p.workers) {
        const WorkTile tile = locate(p, index);
        const int written = compute_planes<false>(p, tile, terms, index >= p.workers);
        if (written < tile.planes)
            resume_confined(p, index, written);
    }
}
