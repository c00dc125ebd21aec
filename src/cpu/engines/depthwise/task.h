/* One thread's work on one unit: what the three passes of the depthwise engine share. */
#ifndef FAL_CPU_ENGINES_DEPTHWISE_TASK_H
#define FAL_CPU_ENGINES_DEPTHWISE_TASK_H

#include "base/integers.h"
#include "cpu/engines/depthwise/tiling.h"

typedef struct {
    const Tiling *tiling;
    const Operands *operands;
    char *workspace; /* aligned */
} Run;

typedef struct {
    int64_t unit, tile;
} Item;

/* Consecutive places of the ring buffer along an axis. Place at + i holds the source's position
 * source + i * direction, unless it is blank. */
typedef struct {
    int64_t at, count, source;
    int direction;
    bool blank;
} Segment;

typedef struct {
    const Tiling *tiling;
    const Operands *operands;
    char *scratch;
    double padding_value;

    int64_t channel, channels; /* the unit's first target channel, and how many it has */
    int64_t source_channel;    /* of the first plane's first lane */
    bool regular;              /* the source's lanes are the target's; otherwise see below */
    int64_t source_lanes[MAX_UNIT_LANES];

    int64_t sample;
    int64_t first[AXES], count[AXES]; /* the tile's positions */
    int64_t places[AXES];             /* of the ring buffer that it fills, spare ones included */
    int64_t loaded;                   /* the source's depth at which the ring buffer's slices end */
    int64_t slot; /* of the ring buffer, where the slice at that depth will go */
    Prefetch *prefetch;
} Task;

/* The target pixels of one call of the microkernel: a depth, and a first row. */
typedef struct {
    int64_t depth, row; /* in the target */
    int64_t tile_row;   /* the row's position within the tile */
    int64_t filter;     /* the channel within the unit, if the lanes are columns */
} RowBlock;

static inline void *task_reals(const Task *task, int64_t offset)
{
    return task->scratch + offset * task->tiling->real_bytes;
}

static inline void *tile_at(const Tile *tile, int element_bytes, int64_t pixel, int64_t block)
{
    const int64_t offset = pixel * tile->step + block * tile->block;
    return (char *)tile->data + offset * element_bytes;
}

/* The times that a tile's row blocks repeat for other channels. */
static inline int64_t row_block_filters(const Tiling *tiling)
{
    return tiling->columns ? tiling->filters : 1;
}

static inline int64_t row_block_count(const Task *task)
{
    return task->tiling->slide == HEIGHT ? 1 : task->count[HEIGHT];
}

/* The tile's positions that a phase has along an axis. */
static inline int64_t phase_positions(const Task *task, int axis, int phase)
{
    const Span *span = &task->tiling->spans[axis];
    const int64_t last = (task->first[axis] + task->count[axis] - 1) * span->phase_count + phase;
    return task->count[axis] - (last >= span->target);
}

void fal_depthwise_begin_unit(Task *task, const Run *run, int64_t unit, int slot);
void fal_depthwise_begin_tile(Task *task, int64_t tile);

/* Brings into the ring buffer the slices that a position along the depth reads. Positions must
 * rise. */
void fal_depthwise_load_slices(Task *task, int64_t position);

/* Lets the microkernels at a position prefetch for the next, which may be another tile's first. */
void fal_depthwise_start_prefetch(Task *task, int64_t position, Item next);

typedef struct {
    int first, end;
} TapRange;

/* The taps of the height that a row block must multiply, under one phase. */
TapRange fal_depthwise_row_taps(const Task *task, int phase, int64_t tile_row);

/* Lists the tap groups of a phase at the position that was loaded last, and counts them. */
int fal_depthwise_list_tap_groups(const Task *task, const int phase[AXES], TapRange row_taps,
                                  TapGroup *tap_groups);

static inline bool same_taps(TapRange a, TapRange b)
{
    return a.first == b.first && a.end == b.end;
}

/* The row block's `rows` rows in the target or the addend, all phases of the width included, and
 * their place in the stage. */
Pixels fal_depthwise_row_block_pixels(const Task *task, Role role, const RowBlock *row_block);
Tile fal_depthwise_row_block_stage(const Task *task, int64_t rows);

/* The call for a row block, without its tap groups. The target is the stage, if the tiling has
 * one. */
KernelCall fal_depthwise_row_block_call(const Task *task, const RowBlock *row_block, int64_t rows);

/* With columns in the lanes, leaves a call its whole vectors, and returns one of the rest. */
KernelCall fal_depthwise_split_call(const Task *task, KernelCall *call);

/* Loads or stores the unit's weights, or their addend, from or to `offset` in the scratch. */
typedef void Move(const Tile *tile, const Pixels *pixels);
void fal_depthwise_move_weights(const Task *task, Role role, int64_t offset, Move *move);

/* Adding up the splits of a weight gradient. */
Work fal_depthwise_merge_work(const Tiling *tiling);

/* The passes. They need the workspace of fal_cpu_depthwise_workspace. */
void fal_cpu_depthwise_forward(const Prepared *plan, const Run *run);
void fal_cpu_depthwise_weight_grad(const Prepared *plan, const Run *run);

#endif
