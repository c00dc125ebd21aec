/* What a thread holds while it works on an item, and the steps that both passes share. With the
 * sums on top of a Task, a run needs under 128 KiB of a thread's stack. */
#ifndef FAL_CPU_ENGINES_NORM_TASK_H
#define FAL_CPU_ENGINES_NORM_TASK_H

#include "cpu/engines/norm/tiling.h"
#include "cpu/simd/elements.h"
#include "cpu/stages/dense/rect.h"

#include <math.h>

typedef struct {
    const Problem *problem;
    const Tiling *tiling;
    const Operands *operands;
    const NormMoments *moments;
    const NormPointwise *pointwise;
    const NormPixels *pixels;
    const NormLoops *loops;
    const Mover *mover;
} Run;

typedef struct {
    int64_t first, end;
} Range;

/* The positions count from the start of the batch. */
typedef struct {
    Range channels, positions;
    int64_t sample, part;
} Region;

/* A result shares its buffer with the input that it may replace in memory too. */
enum { X_BUFFER, Y_BUFFER, ADDEND_BUFFER, BUFFERS };
enum { BUFFER_BYTES = 8 << 10 };

typedef struct {
    _Alignas(64) char buffers[BUFFERS][BUFFER_BYTES];
    Reals mean, inverse_deviation; /* of each channel, or of each pixel if those are the sets */
    Reals scale, shift, parameter; /* of each channel */
    Range chunk;                   /* those channels */
    Moments sets;                  /* of the region */
    int64_t first_set;
    Run run;

    int64_t grad_row; /* of the partial gradients in the workspace */
    bool started;     /* that row has been cleared */
    Sums grads;       /* in its place, for a config without it */
} Task;

/* A task is too large to clear. */
static inline void start_task(Task *task, const Run *run)
{
    task->run = *run;
    task->chunk = (Range){0, 0};
    task->started = false;
}

static inline int64_t length_of(Range range)
{
    return range.end - range.first;
}

/* The piece of at most `most` indices that starts at `first`. It is empty past the range's end. */
static inline Range piece(Range range, int64_t first, int64_t most)
{
    return (Range){first, first + min64(range.end - first, most)};
}

#define FOR_PIECES(name, range, most)                                                              \
    for (Range name = piece(range, (range).first, most); (name).first < (name).end;                \
         (name) = piece(range, (name).end, most))

static inline Region with_channels(Region region, Range channels)
{
    region.channels = channels;
    return region;
}

/* Where a set's channels end within the task's chunk. */
static inline int64_t set_end(const Task *task, int64_t set)
{
    return min64((set + 1) * task->run.tiling->set_channels, task->chunk.end) - task->chunk.first;
}

/* Whether each channel has a mean, and a deviation that its scale takes in. */
static inline bool folds_statistics(const Run *run)
{
    return run->tiling->kind == SETS_CHANNELS || run->problem->frozen;
}

static inline void set_real(const Run *run, Reals *reals, int64_t index, double value)
{
    if (run->problem->type == FAL_FLOAT64)
        reals->doubles[index] = value;
    else
        reals->floats[index] = (float)value;
}

static inline double get_real(const Run *run, const Reals *reals, int64_t index)
{
    return run->problem->type == FAL_FLOAT64 ? reals->doubles[index] : reals->floats[index];
}

static inline Strip channel_strip(const Run *run, Role role, Range channels)
{
    const Layout *layout = &run->problem->layouts[role];
    const int64_t stride = layout->strides[CHANNEL];
    return (Strip){run->operands->data[role], layout->type, channels.first * stride, stride,
                   (int)length_of(channels)};
}

static inline bool is_centred(const Run *run)
{
    return run->problem->norm != FAL_NORM_RMS && run->problem->norm != FAL_NORM_L2;
}

/* Whether an L2 norm divides by epsilon, for a pixel with this mean square. */
static inline bool is_short(const Run *run, double variance)
{
    return sqrt(variance * (double)run->tiling->channels) < run->operands->epsilon;
}

static inline double inverse_deviation(const Run *run, double variance)
{
    if (run->problem->norm == FAL_NORM_L2)
        return is_short(run, variance) ? 1 / run->operands->epsilon
                                       : 1 / sqrt(variance * (double)run->tiling->channels);
    return 1 / sqrt(variance + run->operands->epsilon);
}

/* ---- items.c --------------------------------------------------------------------------------- */

typedef void RegionStep(Task *task, Region region);

/* Takes the step in each sample, with the region's positions counted from that sample's start.
 * Where the sets are pixels, it takes `pixel_sets` of them at a time. */
void fal_norm_visit(Task *task, Range samples, Region region, RegionStep *step);

/* Takes the step in the regions of all items; or once for each sample and block, as part 0. */
void fal_norm_spread(const Prepared *plan, const Run *run, RegionStep *step);
void fal_norm_spread_merge(const Prepared *plan, const Run *run, RegionStep *step);

/* ---- tiles.c --------------------------------------------------------------------------------- */

/* A walk over a region's tiles. It starts as fal_norm_tiles gives it, before the first. */
typedef struct {
    Region region;
    int most_channels, most_pixels;
    Range channels, positions;
    int64_t index[POSITION_AXES];
} Tile;

Tile fal_norm_tiles(const Run *run, Region region, bool buffered);
bool fal_norm_next_tile(const Tiling *tiling, Tile *tile);

/* The tile with its channels or its pixels as the keys, counted from the region's first. */
Extent fal_norm_by_channel(const Tiling *tiling, const Tile *tile);
Extent fal_norm_by_pixel(const Tiling *tiling, const Tile *tile);

Plane fal_norm_buffer(Task *task, const Tile *tile, int buffer);

/* The tile of a tensor: in place, or in its buffer. One that is written must then be stored. */
Plane fal_norm_plane(Task *task, const Tile *tile, Role role);
Plane fal_norm_load(Task *task, const Tile *tile, Role role);
void fal_norm_store(Task *task, const Tile *tile, Role role);

/* ---- sets.c ---------------------------------------------------------------------------------- */

/* The sets that the channels belong to. */
Range fal_norm_sets_of(const Tiling *tiling, Range channels);

/* Where a part of a split config keeps its first or second sums, from its region's first set on. */
double *fal_norm_partials(const Run *run, Region region, int which);

/* Each of these gives the task its `sets`: from x, from the moments that were given, from the
 * partial moments of all parts, or from the statistics. */
void fal_norm_measure(Task *task, Region region);
void fal_norm_merge_given(Task *task, Region region);
void fal_norm_merge_parts(Task *task, Region region);
void fal_norm_load_statistics(Task *task, Region region);

/* Writes the task's sets wherever the problem wants them. */
void fal_norm_publish(const Task *task, Region region);

/* ---- affine.c -------------------------------------------------------------------------------- */

/* Works out the coefficients of at most `keys` channels, with the task's sets. */
void fal_norm_load_chunk(Task *task, Range chunk);

/* What comes before the activation, in a tile of that chunk whose x has been loaded. */
Affine fal_norm_affine(Task *task, const Tile *tile, Plane x);

/* ---- The passes ------------------------------------------------------------------------------ */

void fal_cpu_norm_forward(const Prepared *plan, const Run *run); /* and FAL_MOMENTS */
void fal_cpu_norm_backward(const Prepared *plan, const Run *run);

#endif
