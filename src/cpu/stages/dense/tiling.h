/* How a problem is cut into blocks, and where a block's tiles lie in scratch memory.
 *
 * A block spans some target channels, positions and phases, and some source channels and taps:
 * its extents. A work tile is one block of the result. It adds up its K blocks, the blocks along
 * the other extents. Sizes and offsets count reals: floats, or doubles for float64. */
#ifndef FAL_CPU_STAGES_DENSE_TILING_H
#define FAL_CPU_STAGES_DENSE_TILING_H

#include "base/integers.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/runtime/spread.h"
#include "cpu/stages/dense/shape.h"

/* Target index `position * spacing + phase - lead` has one position and one phase on each axis. */
enum {
    TARGET_CHANNELS,
    POSITIONS,
    PHASES = POSITIONS + GRID,
    SOURCE_CHANNELS = PHASES + GRID,
    TAPS,
    EXTENTS = TAPS + GRID,
};

typedef struct {
    int64_t group, first[EXTENTS], count[EXTENTS];
} Block;

enum {
    MAX_K = 1024,        /* of one GEMM; no serial sum is longer */
    MAX_M = 2048,        /* of one GEMM */
    CARRY_ROUNDS = 64,   /* GEMMs that are added up before they move to the totals */
    STAGE_VECTORS = 512, /* of a filter on its way to or from the points */
};

/* What the lanes of a vector run along. Positions serve the passes that write an image, and source
 * channels the weight gradient. */
typedef enum { ALONG_TARGETS, ALONG_POSITIONS, ALONG_SOURCES } Along;

/* The Winograd transform F(outputs, taps) along an axis; F(1, 1) where there is none. A longer
 * filter is cut into subfilters, and then both numbers are equal, so that the subfilters share
 * the source's transforms. With a stride or a spacing of s there are s subfilters, which each
 * have every s-th tap. A local F(2, 3) cuts a longer filter too, into K blocks of one piece. */
typedef struct {
    int outputs, taps;
} Winograd;

typedef struct {
    Along along;
    bool prepacked; /* whether the whole filter is packed before the run */
    bool stacked;   /* whether scratch memory is on the stack, and there is no workspace */
    bool bounded;   /* whether the budget holds for all scratch memory */
    bool local;     /* whether the transforms are those of winograd2.h */
    int64_t budget; /* bytes for the tiles that a thread keeps using */
    Winograd transforms[GRID];
    int max_k;
} Method;

typedef struct {
    int64_t at, size;            /* of one point's tile; those of the others follow */
    int64_t strides[BOX_DIMS];   /* 0 along what it does not have */
    int64_t phase_strides[GRID]; /* of a target */
    bool padded;                 /* whether its channels are filled up to whole vectors */
} Tile;

/* How the source lies in its tile along an axis. */
typedef struct {
    int64_t step;    /* source indices between the tile's */
    int64_t advance; /* tile indices between positions */
    int64_t period;  /* taps between those that meet one phase */
    int64_t shift;   /* tile indices between those taps, or between a transform's subfilters */
} SourceSteps;

typedef struct {
    Isa isa;
    fal_type type;
    int lanes, real_bytes, threads;
    int64_t cache_bytes;
} Machine;

typedef struct {
    const Shape *shape;
    Machine machine;
    Method method;
    int64_t totals[EXTENTS], units[EXTENTS];
    int64_t sizes[EXTENTS]; /* of a block: whole units, or the total */

    /* The rest follows from those. */
    int64_t blocks[EXTENTS];
    int64_t results, k_blocks; /* blocks of the result, and of K */
    int64_t splits;            /* split-K, in the weight gradient */
    int points;                /* 1 without transforms */
    SourceSteps source_steps[GRID];
    Tile plain[FACTORS]; /* as the tensors have them */
    Tile tiles[FACTORS]; /* as they are multiplied; the same without transforms */
    int64_t staged;      /* source channels in the plain tile of a filter with transforms */
    int panel;           /* vectors */
    int64_t panel_stride;
    bool flat; /* along positions: whether vectors run on from one row into the next */
    /* Along positions with few targets, the innermost taps are rows of M, each of which is added to
     * the target at its own shift. This is the largest shift, or 0 if those taps are in K. */
    int64_t overhang;
    bool carries;         /* whether the sum is long enough to need totals */
    int64_t totals_at;    /* as large as the result's tiles */
    int64_t hot, scratch; /* what a thread keeps using, and all that it needs */
    int64_t steps;        /* microtiles in the GEMMs of one K block */
    Work work;
} Tiling;

static inline int point_count(Winograd transform)
{
    return transform.outputs + transform.taps - 1;
}

/* A transform works on `dilation` interleaved tiles, which together have this many positions. */
static inline int64_t position_unit(const Tiling *tiling, int a)
{
    const int outputs = tiling->method.transforms[a].outputs;
    return outputs > 1 ? outputs * tiling->shape->axes[a].dilation : 1;
}

/* How many of a transform's subfilters are interleaved in the filter. */
static inline int64_t subfilter_count(const Tiling *tiling, int a)
{
    const ShapeAxis *axis = &tiling->shape->axes[a];
    return tiling->method.transforms[a].outputs > 1 ? axis->stride * axis->spacing : 1;
}

static inline int64_t tap_unit(const Tiling *tiling, int a)
{
    return tiling->method.transforms[a].taps * subfilter_count(tiling, a);
}

/* A local transform fills no subfilter up with zeros, so those after these have one tap less. */
static inline int64_t long_subfilters(const Tiling *tiling, int a)
{
    return (tiling->shape->axes[a].taps - 1) % subfilter_count(tiling, a) + 1;
}

static inline bool has_short_subfilters(const Tiling *tiling, int a)
{
    return tiling->method.local && long_subfilters(tiling, a) < subfilter_count(tiling, a);
}

/* Whether the phases have pieces of different lengths, and so transform the source each for itself.
 */
static inline bool transforms_by_phase(const Tiling *tiling)
{
    bool differ = false;
    for (int a = 0; a < GRID; a++)
        differ |= tiling->shape->axes[a].spacing > 1 && has_short_subfilters(tiling, a);
    return differ;
}

/* With a transform, positions start so far before the target that all phases of one read the same
 * window of the source. */
static inline int64_t phase_lead(const Tiling *tiling, int a)
{
    const ShapeAxis *axis = &tiling->shape->axes[a];
    return tiling->method.transforms[a].outputs > 1 ? modulo(-1 - axis->before, axis->spacing) : 0;
}

/* These give the lengths of tiles along an axis, for that many positions and taps. */
static inline int64_t target_length(const Tiling *tiling, int a, int64_t positions)
{
    return round_up(positions, position_unit(tiling, a)) / tiling->method.transforms[a].outputs;
}

static inline int64_t filter_length(const Tiling *tiling, int a, int64_t taps)
{
    return ceil_div(taps, tap_unit(tiling, a)) * subfilter_count(tiling, a);
}

int64_t fal_source_length(const Tiling *tiling, int a, int64_t positions, int64_t taps);
int64_t fal_plain_source_length(const Tiling *tiling, int a, int64_t positions, int64_t taps);

/* The vectors that a GEMM along positions needs for one row, or for one plane if it is flat. */
int64_t fal_position_vectors(const Tiling *tiling, int64_t rows, int64_t columns);

/* The widest panel that suits the registers and cuts the vectors evenly. */
int fal_panel_width(const Machine *machine, int64_t rows, int64_t vectors);

/* Works out all that follows from the sizes, except steps and work. False if they break a limit. */
bool fal_tiling_lay_out(Tiling *tiling);

/* Whether blocks that lie inside the source are read there, and those inside the target written. */
bool fal_reads_in_place(const Tiling *tiling);
bool fal_writes_in_place(const Tiling *tiling);

/* The cost model: fills in the steps and the work of the items, and gives the time of the whole
 * call. */
double fal_tiling_estimate(Tiling *tiling);

/* No tiling's estimate is lower: the multiply-adds of the windows without padding, and no more. */
double fal_least_estimate(const Problem *problem, const Machine *machine, const Method *method);

/* The work of prepacking or storing the filter, and that of reducing the partials of split-K. */
Work fal_filter_work(const Tiling *tiling);
Work fal_reduction_work(const Tiling *tiling);

/* Finds good sizes for a method and the problem's shape, and gives their time. That is infinite if
 * none fit. */
double fal_tiling_search(const Problem *problem, const Shape *shape, const Machine *machine,
                         const Method *method, Tiling *tiling);

/* Sets the block's extents from `first` to before `end`. The last of them changes fastest with
 * `number`, and what is left of that is returned. */
static inline int64_t take_extents(const Tiling *tiling, int first, int end, int64_t number,
                                   Block *block)
{
    for (int e = end - 1; e >= first; e--) {
        block->first[e] = 0;
        if (tiling->blocks[e] > 1) {
            block->first[e] = number % tiling->blocks[e] * tiling->sizes[e];
            number /= tiling->blocks[e];
        }
        block->count[e] = min64(tiling->sizes[e], tiling->totals[e] - block->first[e]);
    }
    return number;
}

/* Whether the target's tile has all phases of an axis, in the order of the tensor. */
static inline bool interleaves_phases(const Tiling *tiling, int a)
{
    return tiling->method.along != ALONG_POSITIONS && tiling->blocks[PHASES + a] == 1;
}

/* Whether a block that has one of the axis's taps leaves out the positions at which that meets zero
 * padding. */
static inline bool trims_positions(const Tiling *tiling, int a)
{
    const ShapeAxis *axis = &tiling->shape->axes[a];
    return tiling->sizes[TAPS + a] == 1 && axis->taps > 1 && axis->stride * axis->spacing == 1 &&
           tiling->method.along != ALONG_POSITIONS && pads_with_zeros(tiling->shape);
}

/* Packed weights are cut into panels, so that a GEMM reads each in one stream. */
static inline bool has_panels(const Tiling *tiling)
{
    return tiling->method.along == ALONG_TARGETS && !tiling->shape->writes_filter;
}

/* The target channels of the filter that lie together in its tile, and those that move together. */
static inline int64_t filter_width(const Tiling *tiling)
{
    return has_panels(tiling) ? (int64_t)tiling->panel * tiling->machine.lanes
                              : tiling->sizes[TARGET_CHANNELS];
}

static inline int64_t filter_step(const Tiling *tiling)
{
    return tiling->points > 1 ? tiling->machine.lanes : filter_width(tiling);
}

/* The reals of a factor's tiles at all points. */
static inline int64_t tiles_size(const Tiling *tiling, int factor)
{
    return tiling->tiles[factor].size * tiling->points;
}

/* The blocks of the filter, in all groups. */
static inline int64_t filter_blocks(const Tiling *tiling)
{
    int64_t count = tiling->shape->groups * tiling->blocks[TARGET_CHANNELS];
    for (int e = SOURCE_CHANNELS; e < EXTENTS; e++)
        count *= tiling->blocks[e];
    return count;
}

/* With too few blocks for the threads, each is packed or stored in slices of source channels. */
static inline int64_t slice_channels(const Tiling *tiling)
{
    const int64_t wanted = ceil_div(tiling->machine.threads, max64(1, filter_blocks(tiling)));
    return round_up(ceil_div(tiling->sizes[SOURCE_CHANNELS], wanted), LINE_BYTES / sizeof(float));
}

static inline int64_t filter_slices(const Tiling *tiling)
{
    return ceil_div(tiling->sizes[SOURCE_CHANNELS], slice_channels(tiling));
}

/* The reals of the partials that are reduced as one item. Even a small filter has one for each
 * thread, since its many splits lie in the caches of all. */
static inline int64_t reduction_reals(const Tiling *tiling)
{
    enum { MOST = 4096, GRANULE = 64 };
    const int64_t reals = tiling->results * tiles_size(tiling, FILTER);
    return min64(round_up(ceil_div(max64(reals, 1), tiling->machine.threads), GRANULE), MOST);
}

static inline void take_filter_block(const Tiling *tiling, int64_t number, Block *block)
{
    number = take_extents(tiling, SOURCE_CHANNELS, EXTENTS, number, block);
    block->group = take_extents(tiling, TARGET_CHANNELS, POSITIONS, number, block);
}

#endif
