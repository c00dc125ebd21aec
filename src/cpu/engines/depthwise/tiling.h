/* How the depthwise engine divides a problem, and lays out each thread's scratch memory.
 *
 * The source is the tensor that slides: the input, or in the input gradient the output. The
 * target is the other image; the weight gradient reads it. A unit is the target channels that
 * are computed together, and each needs one plane of the source for every source channel of its
 * group.
 *
 * A task goes through a tile along the depth. It keeps the source's latest slices in a ring buffer
 * buffer, padded and in the real type. It calls the microkernel for each row block of the
 * target:
 *
 *     lanes are    unit                 row block               the microkernel runs along
 *     channels     blocks of channels   a row                   the width
 *     columns      a group              the rows of one phase   the height, if there is one
 *     columns      a group              a row                   the width, under ALONG_ROWS */
#ifndef FAL_CPU_ENGINES_DEPTHWISE_TILING_H
#define FAL_CPU_ENGINES_DEPTHWISE_TILING_H

#include "cpu/engines/depthwise/kernels.h"
#include "cpu/runtime/spread.h"
#include "shared/phases.h"

enum {
    MAX_UNIT_LANES = 256,
    MAX_IN_PLACE_LANES = 4096, /* in place, a unit of whole pixels makes both images streams */
    SCRATCH_ALIGNMENT = 64,    /* bytes: a cache line, and the widest vector */
    NO_AXIS = -1,
};

/* The fields of a config. Without a ring buffer, the source is read in place. */
enum { CONFIG_COLUMNS, CONFIG_BLOCKS, CONFIG_RING_KIB };

/* The value of `columns` with which the microkernel runs along the width, whatever the height. */
enum { ALONG_ROWS = 2 };

/* One axis. Position q of a phase is the target's q * phase_count + phase. Its tap j is the
 * filter's first_tap + j * tap_step, and reads the source at q * stride + low + offset + j *
 * dilation. */
typedef struct {
    int64_t source, target; /* sizes */
    int64_t stride, dilation, tap_step;
    int64_t low, reach; /* of the windows of all phases together */
    int phase_count;
    PhaseTaps phases[MAX_PHASES];

    int64_t positions;   /* of phase 0, which has most */
    int64_t tile, tiles; /* positions in a tile, and the number of tiles */
    int64_t pitch;       /* reals between neighbours in the ring buffer */
} Span;

/* Offsets in reals. */
typedef struct {
    int64_t ring, weights, stage, addend;
    int64_t plane, block; /* steps within a slice */
    int64_t filter;       /* the step between the weights of two blocks, or of two channels */
    int64_t stage_step, stage_block;
    size_t unit; /* in bytes from here on: the number of the unit whose weights it has */
    size_t prefetch, tap_groups, totals, bytes; /* the last is the size of it all */
} Scratch;

typedef struct {
    Problem problem; /* its axes may have changed places */
    Role source, target;
    int64_t planes, filters; /* the source's and the target's channels in a group */
    int64_t taps;
    Span spans[AXES];

    const DepthwiseKernels *kernels;
    Microkernel *microkernel; /* the one of those that it runs */
    const DepthwiseMoves *moves;
    int lanes, real_bytes;
    int weight_lanes; /* reals that a weight takes: 1 where all lanes would have the same */
    int microtile;    /* the most pixels that it has */
    int pixel;        /* neighbours along the width that padding moves together */
    bool long_rows;   /* a tile may take as many vectors of a row as it has rows */
    bool columns;     /* the lanes are columns, and not channels */
    int slide;        /* the axis that microkernels run along */
    bool sliding;     /* tap groups may have several taps */
    int group_taps;   /* the most that a tap group has */
    int group_step;   /* between those, in taps */
    bool in_place; /* microkernels find the source in its tensor, whose strides are the pitches */
    bool pairs;    /* they take two blocks at once */
    bool staged;   /* microkernels find the target in the scratch, and not in its tensor */
    int source_bytes, target_bytes; /* of an element, where microkernels find it */

    int64_t unit_channels, units;
    int64_t unit_filters; /* sets of weights in a unit: its blocks, or its channels */
    int64_t tiles;        /* of a unit, in all samples */
    int64_t splits;       /* tasks that share a unit's tiles, in the weight gradient */
    Scratch scratch;
    Prefetch prefetch[2]; /* over what one depth of a tile needs of the source and of the target */
    Work work;
} Tiling;

/* Fails if the config does not suit the problem. */
bool fal_cpu_depthwise_tiling(const Problem *problem, Isa isa, const Config *config,
                              Tiling *tiling);

/* Fills `prefetch`, once the tiles are chosen. */
void fal_depthwise_plan_prefetch(Tiling *tiling, Isa isa);

/* One thread's time for all the work. */
double fal_cpu_depthwise_seconds(const Tiling *tiling, Isa isa);

size_t fal_cpu_depthwise_workspace(const Tiling *tiling);

/* The positions along an axis for which the ring buffer must have values, to compute `count`. */
int64_t fal_depthwise_padded(const Tiling *tiling, int axis, int64_t count);

static inline bool has_zero_padding(const Tiling *tiling)
{
    return tiling->problem.padding_mode == FAL_PAD_ZEROS && !tiling->problem.padding_filled;
}

/* The tasks in a row that have the same unit. Neighbouring tasks are neighbours in the source. */
static inline int64_t unit_run(const Tiling *tiling)
{
    if (tiling->units == 1)
        return tiling->tiles;
    const int64_t *strides = tiling->problem.layouts[tiling->source].strides;
    return strides[CHANNEL] == 1 ? 1 : tiling->tiles / tiling->problem.batch;
}

/* The source positions that `count` positions read. */
static inline int64_t span_extent(const Span *span, int64_t count)
{
    return (count - 1) * span->stride + span->reach;
}

/* Gives the first positions of a unit's tile number `tile`, and returns its sample. */
static inline int64_t locate_tile(const Tiling *tiling, int64_t tile, int64_t first[AXES])
{
    for (int axis = WIDTH; axis >= DEPTH; axis--) {
        const Span *span = &tiling->spans[axis];
        first[axis] = tile % span->tiles * span->tile;
        tile /= span->tiles;
    }
    return tile;
}

/* The reals of a filter's weights, in whole vectors. */
static inline int64_t filter_reals(const Tiling *tiling)
{
    return round_up(tiling->planes * tiling->taps * tiling->weight_lanes, tiling->lanes);
}

/* The bytes of a unit's weight gradient in double. */
static inline size_t totals_bytes(const Tiling *tiling)
{
    return (size_t)(tiling->unit_filters * tiling->scratch.filter) * sizeof(double);
}

#endif
