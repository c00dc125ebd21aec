/* Takes the tiles of a block to Winograd's points and back, one small window at a time. */
#include "cpu/stages/dense/winograd.h"
#include "cpu/stages/dense/winograd2.h"
#include "cpu/stages/dense/worker.h"

/* The windows along an axis: `interleaved` of them start at neighbouring indices and have their
 * values as far apart, and the next such group starts `jump` values further on. */
typedef struct {
    int64_t count, interleaved;
    int jump, values, points;
    int piece;         /* the taps of a local transform */
    int64_t long_ones; /* of the interleaved windows; the others have one tap less */
} Windows;

typedef struct {
    Direction direction;
    Map map;
    Windows windows[GRID];
    const Tile *plain, *tile;
    char *plain_memory, *memory;
    int64_t vectors, plain_vector, vector; /* side by side, and their strides in both tiles */
    int last_lanes;
} Task;

/* How the values of a window lie at one end of a pass. */
typedef struct {
    int64_t steps[GRID], vector;
} End;

static End points_end(const Task *task, int64_t point, int64_t vector)
{
    End end = {.vector = vector};
    for (int a = INNER; a >= 0; a--) {
        end.steps[a] = point;
        point *= task->windows[a].points;
    }
    return end;
}

/* `lengths` are those of the window as the earlier passes have left it. */
static void make_pass(AxisTransform *pass, int axis, const int lengths[GRID], const End *from,
                      const End *to)
{
    pass->from_step = from->steps[axis];
    pass->to_step = to->steps[axis];
    pass->from_vector = from->vector;
    pass->to_vector = to->vector;
    pass->lines[0] = (Pair){0, 0};
    pass->line_count = 1;
    for (int a = INNER; a >= 0; a--)
        if (a != axis)
            pass->line_count = repeat_pairs(pass->lines, pass->line_count, lengths[a],
                                            from->steps[a], to->steps[a]);
}

static void make_nested(const Tiling *tiling, const Task *task, NestedTransform *nested)
{
    const bool back = task->direction == COMBINE;
    const int64_t lanes = tiling->machine.lanes;
    nested->direction = task->direction;
    nested->together = (int)min64(task->vectors, BUFFER_VECTORS / tiling->points);
    nested->pass_count = 0;
    const End points = points_end(task, task->tile->size, task->vector);
    const End buffer = points_end(task, nested->together * lanes, lanes);
    End plain = {.vector = task->plain_vector};
    int lengths[GRID];
    int passes = 0;
    for (int a = 0; a < GRID; a++) {
        plain.steps[a] = task->plain->strides[a] * task->windows[a].interleaved;
        lengths[a] = back ? task->windows[a].points : task->windows[a].values;
        passes += task->windows[a].points > 1;
    }
    const End *first = back ? &points : &plain;
    const End *last = back ? &plain : &points;
    for (int a = INNER; a >= 0; a--) {
        const Windows *windows = &task->windows[a];
        if (windows->points == 1)
            continue;
        const int number = nested->pass_count++;
        AxisTransform *pass = &nested->passes[number];
        pass->points = windows->points;
        pass->values = windows->values;
        make_pass(pass, a, lengths, number == 0 ? first : &buffer,
                  number == passes - 1 ? last : &buffer);
        lengths[a] = back ? windows->values : windows->points;
    }
}

static int64_t window_start(const Windows *windows, int64_t number)
{
    const int64_t within = windows->interleaved > 1 ? number % windows->interleaved : 0;
    return (number - within) * windows->jump + within;
}

static bool is_mixed(const Windows *windows)
{
    return windows->long_ones < windows->interleaved;
}

static Loop make_loop(const Task *task, int64_t count, int64_t plain, int64_t points)
{
    return task->direction == COMBINE ? (Loop){count, points, plain} : (Loop){count, plain, points};
}

/* A sweep starts at the window `index`, and takes those of its kind along axis `along`. */
static Sweep make_sweep(const Tiling *tiling, const Task *task, int along,
                        const int64_t index[GRID])
{
    const Windows *row = &task->windows[along];
    const int64_t plain = task->plain->strides[along];
    const int64_t tile = task->tile->strides[along];
    Sweep sweep = {
        .map = task->map,
        .groups = make_loop(task, row->count / row->interleaved,
                            row->interleaved * row->jump * plain, row->interleaved * tile),
        .interleaved = make_loop(task, is_mixed(row) ? 1 : row->interleaved, plain, tile),
        .vectors = make_loop(task, task->vectors, task->plain_vector, task->vector),
        .last_lanes = task->last_lanes,
        .scale = 1,
    };
    const End points = points_end(task, task->tile->size, task->vector);
    for (int a = INNER, slot = AXES - 1; a >= 0; a--) {
        const Windows *windows = &task->windows[a];
        if (windows->points == 1)
            continue;
        const Loop steps =
            make_loop(task, 0, task->plain->strides[a] * windows->interleaved, points.steps[a]);
        sweep.taps[slot] = windows->piece - (is_mixed(windows) &&
                                             index[a] % windows->interleaved >= windows->long_ones);
        sweep.from_steps[slot] = steps.from;
        sweep.to_steps[slot--] = steps.to;
        /* A weight gradient is not repaired. Halving its source keeps a sum of two finite. */
        if (tiling->shape->writes_filter)
            sweep.scale *= task->map == FROM_SOURCE ? 0.5 : task->map == TO_FILTER ? 2 : 1;
    }
    return sweep;
}

typedef struct {
    const char *from;
    char *to;
} Ends;

static Ends find_window(const Worker *worker, const Task *task, const int64_t index[GRID])
{
    int64_t start = 0;
    for (int a = 0; a < GRID; a++)
        start += window_start(&task->windows[a], index[a]) * task->plain->strides[a];
    char *plain = reals_at(worker, task->plain_memory, start);
    char *points = reals_at(worker, task->memory, index_offset(index, task->tile->strides, GRID));
    return task->direction == COMBINE ? (Ends){points, plain} : (Ends){plain, points};
}

static bool run_sweeps(const Worker *worker, const Task *task, int64_t counts[GRID])
{
    const Machine *machine = &worker->tiling->machine;
    const Sweeper *sweeper = SIMD_PICK(fal_sweeper, machine->isa, machine->type);
    int longest = 0;
    bool mixed = false;
    for (int a = 0; a < GRID; a++) {
        mixed |= is_mixed(&task->windows[a]);
        longest = counts[a] >= counts[longest] ? a : longest;
    }
    counts[longest] = is_mixed(&task->windows[longest]) ? task->windows[longest].interleaved : 1;
    int64_t index[GRID] = {0};
    Sweep sweep = make_sweep(worker->tiling, task, longest, index);
    bool finite = true;
    do {
        if (mixed)
            sweep = make_sweep(worker->tiling, task, longest, index);
        const Ends ends = find_window(worker, task, index);
        finite &= sweeper->apply(&sweep, ends.from, ends.to);
    } while (next_index(index, counts, GRID));
    return finite;
}

static bool run_task(const Worker *worker, const Task *task)
{
    int64_t counts[GRID];
    for (int a = 0; a < GRID; a++)
        counts[a] = task->windows[a].count;
    if (worker->tiling->method.local)
        return run_sweeps(worker, task, counts);
    const Machine *machine = &worker->tiling->machine;
    const Transformer *transformer = SIMD_PICK(fal_transformer, machine->isa, machine->type);
    NestedTransform nested;
    make_nested(worker->tiling, task, &nested);
    int64_t index[GRID] = {0};
    do {
        const Ends ends = find_window(worker, task, index);
        transformer->apply(&nested, ends.from, ends.to, task->vectors);
    } while (next_index(index, counts, GRID));
    return true;
}

bool fal_transform_image(const Worker *worker, int factor, const Block *block,
                         const int64_t phase[GRID])
{
    const Tiling *tiling = worker->tiling;
    const int64_t lanes = tiling->machine.lanes;
    const bool source = factor == SOURCE;
    const int64_t channels = block->count[source ? SOURCE_CHANNELS : TARGET_CHANNELS];
    const Map map = source ? FROM_SOURCE : tiling->shape->writes_filter ? FROM_TARGET : TO_TARGET;
    Task task = {
        .map = map,
        .direction = source                         ? WEIGH
                     : tiling->shape->writes_filter ? EVALUATE
                                                    : COMBINE,
        .plain = &tiling->plain[factor],
        .tile = &tiling->tiles[factor],
        .plain_memory = tile_memory(worker, &tiling->plain[factor]),
        .memory = tile_memory(worker, &tiling->tiles[factor]),
        .vectors = ceil_div(channels, lanes),
        .plain_vector = lanes,
        .vector = lanes,
        .last_lanes = (int)((channels - 1) % lanes + 1),
    };
    for (int a = 0; a < GRID; a++) {
        const Winograd transform = tiling->method.transforms[a];
        const int64_t positions = block->count[POSITIONS + a];
        const int64_t stride =
            source && transform.outputs > 1 ? tiling->source_steps[a].advance : 1;
        task.windows[a] = (Windows){
            .count = source ? fal_source_length(tiling, a, positions, block->count[TAPS + a])
                            : target_length(tiling, a, positions),
            .interleaved = position_unit(tiling, a) / transform.outputs * stride,
            .jump = transform.outputs,
            .values = source ? point_count(transform) : transform.outputs,
            .points = point_count(transform),
            .piece = fal_piece_taps(tiling, block, a, phase),
        };
        const bool mixed = stride > 1 && has_short_subfilters(tiling, a);
        task.windows[a].long_ones =
            mixed ? long_subfilters(tiling, a) : task.windows[a].interleaved;
    }
    if (map == TO_TARGET) {
        task.plain_memory = reals_at(worker, task.plain_memory,
                                     index_offset(phase, task.plain->phase_strides, GRID));
        task.memory =
            reals_at(worker, task.memory, index_offset(phase, task.tile->phase_strides, GRID));
    }
    return run_task(worker, &task);
}

void fal_transform_filter(const Worker *worker, const Block *block, char *stage, char *tiles)
{
    const Tiling *tiling = worker->tiling;
    Task task = {
        .direction = tiling->shape->writes_filter ? COMBINE : EVALUATE,
        .map = tiling->shape->writes_filter ? TO_FILTER : FROM_FILTER,
        .plain = &tiling->plain[FILTER],
        .tile = &tiling->tiles[FILTER],
        .plain_memory = stage,
        .memory = tiles,
        .vectors = block->count[SOURCE_CHANNELS],
        .plain_vector = tiling->plain[FILTER].strides[SOURCES],
        .vector = tiling->tiles[FILTER].strides[SOURCES],
    };
    for (int a = 0; a < GRID; a++) {
        const Winograd transform = tiling->method.transforms[a];
        task.windows[a] = (Windows){
            .count = filter_length(tiling, a, block->count[TAPS + a]),
            .interleaved = subfilter_count(tiling, a),
            .jump = transform.taps,
            .values = transform.taps,
            .points = point_count(transform),
            .piece = fal_piece_taps(tiling, block, a, NULL),
            .long_ones =
                tiling->method.local ? long_subfilters(tiling, a) : subfilter_count(tiling, a),
        };
    }
    run_task(worker, &task);
}
