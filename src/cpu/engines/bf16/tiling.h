/* How a problem is cut into blocks, and how a block lies in a thread's scratch memory.
 *
 * A block spans some positions along each axis, and some source and target channels. Target index
 * `position * spacing + phase` has one position, and a block has all its phases and all taps. */
#ifndef FAL_CPU_ENGINES_BF16_TILING_H
#define FAL_CPU_ENGINES_BF16_TILING_H

#include "cpu/engines/bf16/kernels.h"
#include "cpu/runtime/spread.h"
#include "cpu/stages/dense/shape.h"

enum {
    MAX_TAPS = 512,       /* of a filter, and also its phases */
    MAX_STEPS = 1024,     /* taps times slabs, of a block */
    MAX_POSITIONS = 8192, /* flat, of a block */
    MAX_MERGED = 256,     /* taps times channels along the inner axis */
    MAX_ROUNDS = 4096,    /* blocks that one item of a weight gradient adds up */
};

/* How the taps of the inner axis find their inputs. */
typedef enum {
    SHIFTED,  /* at offsets in one copy of the row, whose halo gives results that are dropped */
    UNFOLDED, /* each in a copy of its own, which suits short rows */
    MERGED,   /* as further channels, which suits few of those */
} InnerTaps;

typedef struct {
    Bf16Unit unit;
    InnerTaps inner_taps;
    bool prepacked; /* whether the whole filter is packed before the run */
    int threads;
    int64_t cache_bytes, budget; /* of a core, and of those what a block should fill */
} Method;

/* The packed source of a block is a box: [slab][planes of each axis][length of each axis][SLAB].
 * The stride is taken out into planes, so that a tap is one offset for all positions. */
typedef struct {
    int64_t planes, length;
    int64_t plane_pitch, pitch; /* in rows of SLAB */
    bool unfolded;              /* each tap has a plane, and not each remainder of the stride */
} BoxAxis;

/* The parts of a thread's scratch memory. */
enum {
    BOX,      /* the packed source */
    BLANKS,   /* for each row of that, whether it lies in the zero padding */
    STAGE,    /* a row of the source on its way */
    SUMS,     /* the accumulators, except under split-K */
    PAIRS,    /* B: a panel of the filter, or in the weight gradient one slab of the box */
    GRADIENT, /* A in the weight gradient: [target channel][flat position] */
    AREAS
};

typedef struct {
    const Shape *shape;
    Method method;
    int64_t totals[BOX_DIMS], sizes[BOX_DIMS]; /* of the problem and of a block */
    int64_t taps, phases;                      /* merged taps don't count */

    /* The rest follows from those. */
    int64_t blocks[BOX_DIMS];
    BoxAxis axes[GRID];
    int64_t slabs, slab_rows; /* of the box */
    int64_t flat;             /* rows of the box, from a block's first position to its last */
    bool joined;              /* the target's two inner axes are one run, as they are in the box */
    int parities;             /* weight gradient: 2 if some taps' offsets are odd */
    int64_t sums_pitch, sums_plane, gradient_pitch;
    int64_t results, splits; /* blocks of the result, and split-K in the weight gradient */
    int64_t areas[AREAS], scratch, sums_bytes;
    Work work, filter_work; /* the second is prepacking, or the reduction of split-K */
} Tiling;

typedef struct {
    int64_t group, first[BOX_DIMS], count[BOX_DIMS];
} Block;

/* The whole problem as one block. */
Tiling fal_bf16_tiling(const Shape *shape, const Method *method);

/* Works out all that follows from the sizes, except the work. False if they break a limit. */
bool fal_bf16_lay_out(Tiling *tiling);

/* The cost model: fills in the work, and gives the time of the whole call. */
double fal_bf16_estimate(Tiling *tiling);

/* Finds good sizes for the problem's shape, and gives their time. That is infinite if none fit. */
double fal_bf16_search(const Problem *problem, const Shape *shape, const Method *method,
                       Tiling *tiling);

/* Covers the block's positions with runs of `length` flat rows, whose starts are multiples of
 * `alignment`. Returns their count. */
int fal_bf16_cover(const Tiling *tiling, const Block *block, int length, int alignment,
                   int32_t *starts);

/* Position p meets the source at p * stride + tap_offset under this tap. */
static inline int64_t tap_offset(const ShapeAxis *axis, int64_t tap)
{
    const int64_t offset = tap * axis->dilation - axis->before;
    return axis->spacing == 1 ? offset : ceil_div(offset, axis->spacing);
}

/* The source indices that so many positions span. */
static inline int64_t source_span(const ShapeAxis *axis, int64_t positions)
{
    return (positions - 1) * axis->stride + tap_offset(axis, axis->taps - 1) - tap_offset(axis, 0) +
           1;
}

/* The positions from `first` on, out of `count`, that meet the source itself at this offset. */
typedef struct {
    int64_t first, end;
} Inside;

static inline Inside positions_inside(const ShapeAxis *axis, int64_t offset, int64_t first,
                                      int64_t count)
{
    const int64_t end =
        min64(max64(ceil_div(axis->source - offset, axis->stride) - first, 0), count);
    return (Inside){min64(max64(ceil_div(-offset, axis->stride) - first, 0), end), end};
}

static inline bool is_merged(const Tiling *tiling)
{
    return tiling->method.inner_taps == MERGED;
}

static inline int64_t separate_taps(const Tiling *tiling, int a)
{
    return a == INNER && is_merged(tiling) ? 1 : tiling->shape->axes[a].taps;
}

/* Whether a row of the source goes through the stage, and not straight into the box. */
static inline bool stages_rows(const Tiling *tiling)
{
    const ShapeAxis *axis = &tiling->shape->axes[INNER];
    return is_merged(tiling) || axis->stride > 1 || tiling->axes[INNER].planes > 1;
}

/* Whether the GEMM leaves out the steps that meet only zero padding. */
static inline bool skips_blanks(const Tiling *tiling)
{
    return tiling->method.unit == BF16_VECTORS && pads_with_zeros(tiling->shape);
}

/* Whether vdpbf16ps can take the source's tensor for A: a pointwise layer of whole, dense slabs. */
static inline bool reads_in_place(const Tiling *tiling)
{
    const Shape *shape = tiling->shape;
    const int64_t *strides = shape->views[SOURCE].strides;
    bool can = tiling->method.unit == BF16_VECTORS && !shape->writes_filter &&
               tiling->sizes[SOURCES] == shape->sources && strides[SOURCES] == 1 &&
               strides[INNER] == shape->sources;
    for (const ShapeAxis *axis = shape->axes; axis < shape->axes + GRID; axis++)
        can = can && axis->taps * axis->stride * axis->spacing == 1 && axis->before == 0 &&
              axis->target == axis->source && (axis == &shape->axes[INNER] || axis->target == 1);
    return can;
}

/* Whether the sums of all phases are there at once. Else the outer phases take turns. */
static inline bool keeps_phases(const Tiling *tiling)
{
    return tiling->blocks[SOURCES] > 1 || !tiling->method.prepacked;
}

static inline int64_t position_blocks(const Tiling *tiling)
{
    return tiling->blocks[0] * tiling->blocks[1] * tiling->blocks[2] * tiling->blocks[INNER];
}

/* The packed filter has a part for each group, panel and block of source channels. A part is a line
 * with its Magnitudes, and then the tiles of its steps. */
static inline int64_t filter_part_size(const Tiling *tiling)
{
    return SLAB + tiling->taps * tiling->slabs * 2 * TILE_ELEMENTS;
}

static inline int64_t filter_panels(const Tiling *tiling)
{
    return ceil_div(tiling->totals[TARGETS], PANEL);
}

static inline int64_t filter_parts(const Tiling *tiling)
{
    return tiling->shape->groups * filter_panels(tiling) * tiling->blocks[SOURCES];
}

/* Split-K's partials are reduced in slices of so many target channels. */
static inline int64_t reduction_channels(const Tiling *tiling)
{
    return ceil_div(min64(tiling->sizes[TARGETS], tiling->totals[TARGETS]), tiling->splits);
}

static inline int64_t reduction_slices(const Tiling *tiling)
{
    return ceil_div(min64(tiling->sizes[TARGETS], tiling->totals[TARGETS]),
                    reduction_channels(tiling));
}

/* Sets the block's extents from `first` to before `end`. The last of them changes fastest with
 * `number`, and what is left of that is returned. */
static inline int64_t place_block(const Tiling *tiling, int first, int end, int64_t number,
                                  Block *block)
{
    for (int e = end - 1; e >= first; e--) {
        block->first[e] = number % tiling->blocks[e] * tiling->sizes[e];
        block->count[e] = min64(tiling->sizes[e], tiling->totals[e] - block->first[e]);
        number /= tiling->blocks[e];
    }
    return number;
}

#endif
