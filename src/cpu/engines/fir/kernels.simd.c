/* A task of the fir engine. For each block of taps it finds the inputs, in the tensor or else in a
 * padded copy, and adds the block's products to the tile's sums. */
#include "cpu/engines/fir/tiling.h"

#include "cpu/simd/vector.h"
#include "cpu/stages/padding.h"

enum {
    AHEAD_BYTES = 2048,    /* to prefetch: the taps slow a stream too much for the hardware */
    DOT_OUTPUTS = 4,       /* of a microtile of dot products */
    STREAMED_TAPS = 16384, /* of a block that is read in place and once, and so need not fit L1 */
};

/* Where taps share their loads: the accumulators, and the weights in registers beside them. */
enum {
    LONG_VECTORS = VECTOR_REGISTERS >= 32 ? 16 : 11,
    GROUP_TAPS = VECTOR_REGISTERS >= 32 ? 8 : 3,
    GROUP_REACH = GROUP_TAPS * LANES,
    SHORT_OUTPUTS = FIR_VECTORS * LANES,
    LONG_OUTPUTS = LONG_VECTORS * LANES,
};

/* Otherwise compilers for x86 load a value again in each FMA that uses it. */
#if defined(__x86_64__)
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define KEEP_IN_REGISTER(vector) (void)(vector)
#endif

/* ---- A block's products ---------------------------------------------------------------------- */

/* sums[i] gets, or with `adds` gains, the sum over t of weights[t * step] * x[i + t * dilation]. */
typedef struct {
    Real *sums;
    const Real *x, *weights;
    int64_t outputs, taps, step, dilation;
    bool adds, skips_zero_taps;
} Block;

/* For so many bytes of inputs and of sums, from output `first` on. */
INLINE void prefetch_outputs(const Block *block, int64_t first, int64_t bytes)
{
    UNROLL
    for (int64_t at = 0; at < bytes; at += LINE_BYTES) {
        prefetch_line(block->x + first, AHEAD_BYTES + at);
        prefetch_line(block->sums + first, AHEAD_BYTES + at);
    }
}

/* Lanes are outputs: `vectors` vectors of them from `first` on, each with `lanes` lanes. */
INLINE void slide_microtile(const Block *block, int64_t first, int vectors, int lanes)
{
    prefetch_outputs(block, first, vectors * (int64_t)VECTOR_BYTES);
    Vector acc[FIR_VECTORS] = {0};
    for (int64_t tap = 0; tap < block->taps; tap++) {
        const Real weight = block->weights[tap * block->step];
        if (block->skips_zero_taps && weight == 0)
            continue;
        const Real *x = block->x + first + tap * block->dilation;
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            acc[v] =
                vec_fma(vec_broadcast(weight), vec_load_as(REAL_TYPE, x, v * LANES, lanes), acc[v]);
    }
    Real *sums = block->sums + first;
    if (block->adds) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            acc[v] += vec_load_as(REAL_TYPE, sums, v * LANES, lanes);
    }
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        vec_store_as(REAL_TYPE, sums, v * LANES, acc[v], lanes);
}

/* Taps that lie a vector apart meet the same vectors of inputs, so a group of them loads each once.
 * `x` and `weights` are those of its first tap. */
INLINE void add_tap_group(Vector *acc, int vectors, const Real *x, const Real *weights,
                          int64_t step, int taps)
{
    Vector broadcast[GROUP_TAPS];
    UNROLL
    for (int tap = 0; tap < taps; tap++)
        broadcast[tap] = vec_broadcast(weights[tap * step * LANES]);
    UNROLL
    for (int64_t i = 0; i < vectors + taps - 1; i++) {
        Vector values = vec_load(x + i * LANES);
        KEEP_IN_REGISTER(values);
        UNROLL
        for (int tap = 0; tap < taps; tap++)
            if (i >= tap && i - tap < vectors)
                acc[i - tap] = vec_fma(values, broadcast[tap], acc[i - tap]);
    }
}

/* Adds the groups of that size from tap `from` to before `end`, one for each first tap. They share
 * out the microtile's prefetches, since a burst of those would fill the queue and stall the FMAs.
 */
INLINE void add_tap_groups(Vector *acc, int vectors, const Block *block, int64_t first,
                           int64_t from, int64_t end, int taps)
{
    for (int64_t tap = from; tap < end; tap++) {
        prefetch_outputs(block, first + (tap & (LANES - 1)) * vectors,
                         vectors * (int64_t)sizeof(Real));
        add_tap_group(acc, vectors, block->x + first + tap, block->weights + tap * block->step,
                      block->step, taps);
    }
}

/* As slide_microtile, for a long filter without dilation. It keeps its first `skipped` sums. */
INLINE void share_microtile(const Block *block, int64_t first, int vectors, int64_t skipped)
{
    Vector acc[LONG_VECTORS] = {0};
    int64_t tap = 0;
    for (; tap + GROUP_REACH <= block->taps; tap += GROUP_REACH)
        add_tap_groups(acc, vectors, block, first, tap, tap + LANES, GROUP_TAPS);
    const int64_t left = block->taps - tap;
    UNROLL
    for (int64_t taps = GROUP_TAPS; taps > 0; taps--) {
        const int64_t from = max64(left - taps * LANES, 0);
        const int64_t end = min64(left - (taps - 1) * LANES, LANES);
        add_tap_groups(acc, vectors, block, first, tap + from, tap + end, (int)taps);
    }

    Real *sums = block->sums + first;
    Real all[LONG_OUTPUTS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        vec_store((skipped ? all : sums) + v * LANES,
                  block->adds ? acc[v] + vec_load(sums + v * LANES) : acc[v]);
    if (skipped)
        memcpy(sums + skipped, all + skipped,
               (size_t)((int64_t)vectors * LANES - skipped) * sizeof *sums);
}

/* The last microtile starts early, so that it is whole. */
static void share_loads(const Block *block)
{
    for (int64_t done = 0; done < block->outputs;) {
        const bool is_long =
            block->outputs - done > SHORT_OUTPUTS && block->outputs >= LONG_OUTPUTS;
        const int64_t size = is_long ? LONG_OUTPUTS : SHORT_OUTPUTS;
        const int64_t first = min64(done, block->outputs - size);
        if (is_long)
            share_microtile(block, first, LONG_VECTORS, done - first);
        else
            share_microtile(block, first, FIR_VECTORS, done - first);
        done = first + size;
    }
}

static bool has_zero_tap(const Block *block)
{
    for (int64_t tap = 0; tap < block->taps; tap++)
        if (block->weights[tap * block->step] == 0)
            return true;
    return false;
}

static void slide(Block block)
{
    if (shares_loads(block.taps, block.dilation, block.outputs, LANES) &&
        !(block.skips_zero_taps && has_zero_tap(&block))) {
        share_loads(&block);
        return;
    }
    int64_t done = 0;
    UNROLL
    for (int halvings = 0; halvings <= __builtin_ctz(FIR_VECTORS); halvings++) {
        const int64_t vectors = FIR_VECTORS >> halvings;
        for (; done + vectors * LANES <= block.outputs; done += vectors * LANES)
            slide_microtile(&block, done, (int)vectors, LANES);
    }
    if (done < block.outputs)
        slide_microtile(&block, done, 1, (int)(block.outputs - done));
}

INLINE Vector reversed(Vector values)
{
    LaneNumbers order;
    UNROLL
    for (int i = 0; i < LANES; i++)
        order[i] = LANES - 1 - i;
    return vec_shuffle(values, values, order);
}

/* Adds the products of one vector of taps to the accumulators of neighbouring outputs. */
INLINE void dot_step(const Block *block, const Real *x, int64_t tap, Vector *acc, int outputs)
{
    const Vector weights = block->step > 0 ? vec_load(block->weights + tap)
                                           : reversed(vec_load(block->weights - tap - (LANES - 1)));
    UNROLL
    for (int i = 0; i < outputs; i++) {
        const Vector values = vec_load(x + tap + i);
        acc[i] = vec_fma(
            weights, block->skips_zero_taps ? vec_unless_zero(weights, values) : values, acc[i]);
    }
}

/* Lanes are taps. The outputs share the loads of the weights, and each has several chains. */
INLINE void dot_microtile(const Block *block, int64_t first, int outputs)
{
    const int64_t chains = FIR_VECTORS / outputs;
    const Real *x = block->x + first;
    Vector acc[FIR_VECTORS] = {0};
    int64_t tap = 0;
    for (; tap + chains * LANES <= block->taps; tap += chains * LANES) {
        UNROLL
        for (int64_t chain = 0; chain < chains; chain++)
            dot_step(block, x, tap + chain * LANES, acc + chain * outputs, outputs);
    }
    for (; tap + LANES <= block->taps; tap += LANES)
        dot_step(block, x, tap, acc, outputs);
    UNROLL
    for (int i = 0; i < outputs; i++) {
        UNROLL
        for (int64_t chain = 1; chain < chains; chain++)
            acc[i] += acc[chain * outputs + i];
        Real sum = 0;
        UNROLL
        for (int lane = 0; lane < LANES; lane++)
            sum += acc[i][lane];
        for (int64_t last = tap; last < block->taps; last++) {
            const Real weight = block->weights[last * block->step];
            if (!block->skips_zero_taps || weight != 0)
                sum += weight * x[last + i];
        }
        block->sums[first + i] = block->adds ? block->sums[first + i] + sum : sum;
    }
}

static void dots(Block block)
{
    int64_t done = 0;
    for (; done + DOT_OUTPUTS <= block.outputs; done += DOT_OUTPUTS)
        dot_microtile(&block, done, DOT_OUTPUTS);
    if (block.outputs & 2)
        dot_microtile(&block, done, 2);
    if (block.outputs & 1)
        dot_microtile(&block, block.outputs - 1, 1);
}

static void (*const products[])(Block) = {slide, dots}; /* by the config's `dots` */

/* ---- Tiles ----------------------------------------------------------------------------------- */

static void copy(Real *restrict to, int64_t to_step, const Real *from, int64_t from_step,
                 int64_t count)
{
    if (to_step == 1 && from_step == 1) {
        memcpy(to, from, (size_t)count * sizeof *to);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        to[i * to_step] = from[i * from_step];
}

/* Copies `count` positions of the padded row from `start` on. Both are whole pixels. */
static void gather(const FirRun *run, const Real *row, int64_t start, int64_t count, Real *to)
{
    const Problem *problem = &run->tiling->problem;
    const int64_t step = problem->layouts[INPUT].strides[SPATIAL + WIDTH];
    const int64_t pixel = run->tiling->pixel;
    const int64_t size = problem->axes[WIDTH].input / pixel;
    const Real value = problem->padding_filled ? (Real)run->operands->padding_value : 0;
    for (int64_t at = start / pixel, end = at + count / pixel; at < end;) {
        const PaddingRun pixels = padding_run(at, size, problem->padding_mode);
        const int64_t length = min64(pixels.count, end - at);
        const Real *from = row + pixels.original * pixel * step;
        if (pixels.blank) {
            for (int64_t i = 0; i < length * pixel; i++)
                to[i] = value;
        } else if (pixels.direction == 1) {
            copy(to, 1, from, step, length * pixel);
        } else {
            for (int64_t i = 0; i < pixel; i++)
                copy(to + i, pixel, from + i * step, pixels.direction * pixel * step, length);
        }
        at += length;
        to += length * pixel;
    }
}

static Real *row_of(const FirRun *run, Role role, int64_t row)
{
    const Axis *axes = run->tiling->problem.axes;
    const int64_t *strides = run->tiling->problem.layouts[role].strides;
    const int64_t plane = row / axes[HEIGHT].output;
    return (Real *)run->operands->data[role] +
           (plane / axes[DEPTH].output * strides[BATCH] +
            plane % axes[DEPTH].output * strides[SPATIAL + DEPTH] +
            row % axes[HEIGHT].output * strides[SPATIAL + HEIGHT]);
}

static void filter_tile(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const FirRun *run = argument;
    const FirTiling *tiling = run->tiling;
    const Problem *problem = &tiling->problem;
    const Axis *axis = &problem->axes[WIDTH];
    const int64_t x_step = problem->layouts[INPUT].strides[SPATIAL + WIDTH];
    const int64_t y_step = problem->layouts[OUTPUT].strides[SPATIAL + WIDTH];
    const int64_t first = item % tiling->tiles * tiling->tile;
    const Real *x = row_of(run, INPUT, item / tiling->tiles);
    Real *y = row_of(run, OUTPUT, item / tiling->tiles) + first * y_step;

    _Alignas(LINE_BYTES) Real padded[MAX_TILE + BLOCK_REACH];
    _Alignas(LINE_BYTES) Real sums[MAX_TILE];
    Block block = {
        .sums = y_step == 1 ? y : sums,
        .outputs = min64(tiling->tile, axis->output - first),
        .step = problem->layouts[WEIGHT].strides[SPATIAL + WIDTH],
        .dilation = axis->dilation,
        .skips_zero_taps = problem->skips_zero_taps,
    };
    const bool pads_zeros = problem->padding_mode == FAL_PAD_ZEROS && !problem->padding_filled;
    const bool streams =
        tiling->dots && axis->output <= DOT_OUTPUTS && x_step == 1 && !axis_is_padded(axis);
    const int64_t block_taps = streams ? STREAMED_TAPS : BLOCK_REACH / axis->dilation;
    for (int64_t tap = 0; tap < axis->taps; tap += block.taps) {
        block.taps = min64(block_taps, axis->taps - tap);
        block.weights = (const Real *)run->operands->data[WEIGHT] + tap * block.step;
        const int64_t start = first + tap * axis->dilation - axis->before;
        const int64_t count = block.outputs + (block.taps - 1) * axis->dilation;
        if (pads_zeros && (start + count <= 0 || start >= axis->input))
            continue;
        if (x_step == 1 && start >= 0 && start + count <= axis->input) {
            block.x = x + start;
        } else {
            gather(run, x, start, count, padded);
            block.x = padded;
        }
        products[tiling->dots](block);
        block.adds = true;
    }
    if (!block.adds)
        memset(block.sums, 0, (size_t)block.outputs * sizeof(Real));
    if (y_step != 1)
        copy(y, y_step, sums, 1, block.outputs);
}

const FirKernels SIMD_NAME(fal_fir_kernels) = {filter_tile};
