// A filter with stride 1, one channel at a time; load.cuh has the tiling. For each stage of the
// taps, a block brings its tile with halo and padding into shared memory. Each thread then goes
// through the stage unit by unit: the weights sit in registers, and the rows slide past them.
#include "cuda/device/epilogue.cuh"
#include "cuda/engines/filter/load.cuh"

using Accumulators = Real[ROWS][CHUNK];

constexpr int ROW_STEP = FLAT ? threads(2) : PITCH; // chunks between those of a thread

template <int HEIGHT, int WIDTH>
INLINE void multiply_unit(Accumulators &acc, const Chunk *source, const Real *first_weight)
{
    Real weights[HEIGHT][WIDTH];
    UNROLL
    for (int i = 0; i < HEIGHT * WIDTH; i++)
        weights[i / WIDTH][i % WIDTH] = first_weight[i / WIDTH * stage(2) + i % WIDTH];
    UNROLL
    for (int row = 0; row < ROWS + HEIGHT - 1; row++) {
        constexpr int CHUNKS = (LEAD + (WIDTH - 1) * PIXEL + 2 * CHUNK - 1) / CHUNK;
        Chunk chunks[CHUNKS];
        UNROLL
        for (int i = 0; i < CHUNKS; i++)
            chunks[i] = source[row * ROW_STEP + i];
        UNROLL
        for (int y = 0; y < HEIGHT; y++) {
            if (row < y || row - y >= ROWS)
                continue;
            UNROLL
            for (int i = 0; i < WIDTH * CHUNK; i++) {
                const int x = i / CHUNK, at = LEAD + x * PIXEL + i % CHUNK;
                Real &sum = acc[row - y][i % CHUNK];
                sum = fma(weights[y][x], chunks[at / CHUNK].at[at % CHUNK], sum);
            }
        }
    }
}

// The same sums in the same order, but slowly, and without the zero taps.
INLINE void multiply_unit_skipping(Accumulators &acc, const Chunk *source, const Real *first_weight,
                                   int height, int width)
{
    NO_UNROLL
    for (int tap = 0; tap < height * width; tap++) {
        const Real weight = first_weight[tap / width * stage(2) + tap % width];
        const Real *values = reinterpret_cast<const Real *>(source + tap / width * ROW_STEP);
        if (weight == 0)
            continue;
        UNROLL
        for (int i = 0; i < ROWS * CHUNK; i++) {
            const int at = i / CHUNK * ROW_STEP * CHUNK + LEAD + tap % width * PIXEL + i % CHUNK;
            acc[i / CHUNK][i % CHUNK] = fma(weight, values[at], acc[i / CHUNK][i % CHUNK]);
        }
    }
}

// Goes through the units from AXIS on. HEIGHT and WIDTH are their taps along the two axes before
// it.
template <bool SKIPPING, int AXIS, int HEIGHT = 1, int WIDTH = 1>
INLINE void multiply_units(Accumulators &acc, const Chunk *source, const Real *weights,
                           const int (&counts)[3])
{
    if constexpr (AXIS < 3) {
        constexpr int WHOLE = unit(AXIS), REST = taps(AXIS) % WHOLE;
        constexpr int SOURCE_STEP = AXIS == 2   ? WHOLE * PIXEL / CHUNK
                                    : AXIS == 1 ? WHOLE * PITCH
                                                : extent(1) * PITCH;
        constexpr int WEIGHT_STEP = WHOLE * (AXIS < 2 ? stage(2) : 1) * (AXIS < 1 ? stage(1) : 1);
        int left = counts[AXIS];
        NO_UNROLL
        for (; left >= WHOLE; left -= WHOLE, source += SOURCE_STEP, weights += WEIGHT_STEP)
            multiply_units<SKIPPING, AXIS + 1, WIDTH, WHOLE>(acc, source, weights, counts);
        if constexpr (REST > 0)
            if (left > 0)
                multiply_units<SKIPPING, AXIS + 1, WIDTH, REST>(acc, source, weights, counts);
    } else if constexpr (SKIPPING) {
        multiply_unit_skipping(acc, source, weights, HEIGHT, WIDTH);
    } else {
        multiply_unit<HEIGHT, WIDTH>(acc, source, weights);
    }
}

// Sets the accumulators to the sums of one stage, which has `counts` taps. `source` is the thread's
// first chunk.
template <bool SKIPPING>
INLINE void multiply_stage(Accumulators &acc, const Chunk *source, const Real *weights,
                           const int (&counts)[3])
{
    UNROLL
    for (int i = 0; i < ROWS * CHUNK; i++)
        acc[i / CHUNK][i % CHUNK] = 0;
    multiply_units<SKIPPING, 0>(acc, source, weights, counts);
}

// A zero tap changes a sum only by making a NaN of it, so only then does it pay to skip them.
INLINE bool needs_skipping(const Accumulators &acc, const Real *weights)
{
    Real total = 0;
    UNROLL
    for (int i = 0; i < ROWS * CHUNK; i++)
        total += acc[i / CHUNK][i % CHUNK];
    bool needed = false;
    NO_UNROLL
    for (int tap = 0; total != total && tap < STAGE_TAPS && !needed; tap++)
        needed = weights[tap] == 0;
    return needed;
}

// Between a thread's results in a row. Single elements are stored by neighbouring threads, since L2
// is slow to put a sector together from several requests.
constexpr int COLUMN_STEP = STORES_VECTORS ? 1 : threads(2);

// Exchanges the chunks of a row's threads for elements that lie COLUMN_STEP apart.
INLINE void interleave(Accumulators &acc, Shared &shared, u32 x)
{
    __syncthreads();
    UNROLL
    for (int i = 0; i < ROWS * CHUNK; i++)
        shared.chunks[i / CHUNK * FILTER_THREADS + threadIdx.x].at[i % CHUNK] =
            acc[i / CHUNK][i % CHUNK];
    __syncthreads();
    const Real *first = reinterpret_cast<const Real *>(shared.chunks + (threadIdx.x - x)) + x;
    UNROLL
    for (int i = 0; i < ROWS * CHUNK; i++)
        acc[i / CHUNK][i % CHUNK] =
            first[i / CHUNK * FILTER_THREADS * CHUNK + i % CHUNK * COLUMN_STEP];
}

// `index` is that of the thread's first result.
INLINE void store_results(const FilterParams &p, const Accumulators &acc, const i64 (&index)[5])
{
    constexpr int DOWN = FLAT ? 0 : 1, ACROSS = FLAT ? ROW_STEP * CHUNK : 0;
    const View &out = p.epilogue.out;
    const i64 step = STORES_VECTORS ? 1 : out.strides[4];
    Element *to = static_cast<Element *>(out.data) + offset(out.strides, index);
    const int rows = int(index[2]) < p.axes[0].output ? p.axes[1].output - int(index[3]) : 0;
    UNROLL
    for (int row = 0; row < ROWS; row++, to += FLAT ? ACROSS * step : out.strides[3]) {
        const int columns = row * DOWN < rows ? p.axes[2].output - int(index[4]) - row * ACROSS : 0;
        if constexpr (STORES_VECTORS) {
            Vector<CHUNK>(acc[row]).store(to, columns >= CHUNK);
            if (columns <= 0 || columns >= CHUNK)
                continue;
        }
        UNROLL
        for (int i = 0; i < CHUNK; i++) {
            const int column = i * COLUMN_STEP;
            if constexpr (!HAS_EPILOGUE)
                Vector<1>(acc[row] + i).store(to + column * step, column < columns);
            else if (column < columns)
                Epilogue(p.epilogue)
                    .write({index[0], index[1], index[2], index[3] + row * DOWN,
                            index[4] + row * ACROSS + column},
                           acc[row][i]);
        }
    }
}

__device__ constexpr int stages(int axis)
{
    return (taps(axis) + stage(axis) - 1) / stage(axis);
}

extern "C" __global__ void __launch_bounds__(FILTER_THREADS, FILTER_RESIDENT)
    fal_filter_forward(const __grid_constant__ FilterParams p)
{
    __shared__ Shared shared;
    u32 sample = blockIdx.x;
    int corner[3];
    corner[1] = p.height_first ? take(sample, p.axes[1].tiles) * tile(1) : 0;
    corner[2] = take(sample, p.axes[2].tiles) * tile(2);
    corner[1] += p.height_first ? 0 : take(sample, p.axes[1].tiles) * tile(1);
    corner[0] = take(sample, p.axes[0].tiles) * tile(0);
    const u32 channel = take(sample, p.channels);
    u32 source_channel = channel;
    take(source_channel, p.multiplier);
    const Element *image = static_cast<const Element *>(p.input.data) +
                           offset(p.input.strides, {sample, source_channel});

    u32 z = threadIdx.x;
    const u32 x = take(z, u32(threads(2)));
    const u32 y = take(z, u32(threads(1))) * (FLAT ? 1 : ROWS);
    const Chunk *source = shared.chunks + (z * extent(1) + y) * PITCH + x;

    constexpr int STAGES = stages(0) * stages(1) * stages(2);
    Accumulators totals = {};
    NO_UNROLL
    for (int number = 0; number < STAGES; number++) {
        Loader loader = {p, shared, image};
        int first[3], counts[3];
        int rest = number;
        UNROLL
        for (int axis = 2; axis >= 0; axis--) {
            first[axis] = take(rest, stages(axis)) * stage(axis);
            counts[axis] = min(stage(axis), taps(axis) - first[axis]);
            loader.origin[axis] = corner[axis] + first[axis] * spacing(axis) - p.axes[axis].before -
                                  (axis == 2 ? LEAD : 0);
        }
        if (number > 0)
            __syncthreads();
        loader.list_rows();
        __syncthreads();
        loader.load_chunks();
        load_weights(shared, p.weight, channel, first);
        loader.load_ends();
        __syncthreads();

        Accumulators acc;
        multiply_stage<false>(acc, source, shared.weights, counts);
        if constexpr (SKIPS_ZERO_TAPS)
            if (needs_skipping(acc, shared.weights))
                multiply_stage<true>(acc, source, shared.weights, counts);
        UNROLL
        for (int i = 0; i < ROWS * CHUNK; i++) {
            Real &total = totals[i / CHUNK][i % CHUNK];
            total = STAGES > 1 ? total + acc[i / CHUNK][i % CHUNK] : acc[i / CHUNK][i % CHUNK];
        }
    }
    if constexpr (!STORES_VECTORS)
        interleave(totals, shared, x);
    store_results(p, totals,
                  {sample, channel, corner[0] + z, corner[1] + y,
                   corner[2] + x * (STORES_VECTORS ? CHUNK : 1)});
}
