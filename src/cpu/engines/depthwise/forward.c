/* The forward pass and the input gradient: a task writes one tile of one unit. */
#include "cpu/engines/depthwise/task.h"

/* A filter is followed by the bias, any scale and any activation weight. */
static int64_t term_place(const Tiling *tiling, Role role)
{
    if (role == ACTIVATION_WEIGHT)
        return tiling->scratch.filter - tiling->lanes;
    return filter_reals(tiling) + (role == SCALE ? tiling->lanes : 0);
}

static bool is_scaled(const Task *task)
{
    const Layout *layouts = task->tiling->problem.layouts;
    return task->operands->alpha != 1 || layouts[BIAS].type || layouts[SCALE].type;
}

static void load_term(const Task *task, Role role)
{
    const Tiling *tiling = task->tiling;
    const Layout *layout = &tiling->problem.layouts[role];
    const int64_t step = layout->strides[CHANNEL];
    const int64_t filter = tiling->scratch.filter;
    void *place = task_reals(task, tiling->scratch.weights + term_place(tiling, role));
    Pixels pixels = {task->operands->data[role], layout->type, task->channel * step, 0, step, NULL};
    Tile tile = {place, 0, filter, 1, task->channels};
    if (tiling->columns) {
        pixels.step = step;
        pixels.lane_step = 0;
        tile = (Tile){place, filter, 0, task->channels, 1};
    }
    if (layout->type)
        tiling->moves->load(&tile, &pixels);
    else
        tiling->moves->fill(&tile, 0);
}

static void load_filters(const Task *task)
{
    const Tiling *tiling = task->tiling;
    const Scratch *scratch = &tiling->scratch;
    fal_depthwise_move_weights(task, WEIGHT, scratch->weights, tiling->moves->load);
    if (is_scaled(task))
        load_term(task, BIAS);
    for (Role role = SCALE; role <= ACTIVATION_WEIGHT; role++)
        if (tiling->problem.layouts[role].type)
            load_term(task, role);
    if (tiling->pairs) {
        const int64_t end = term_place(tiling, tiling->problem.layouts[SCALE].type ? SCALE : BIAS);
        tiling->moves->deal(&(Tile){task_reals(task, scratch->weights), tiling->lanes,
                                    scratch->filter, end / tiling->lanes + 1, task->channels});
    }
}

static void write_stage(const Task *task, const RowBlock *row_block, int64_t rows, Tile weights)
{
    const Tiling *tiling = task->tiling;
    const Problem *problem = &tiling->problem;
    const Tile stage = fal_depthwise_row_block_stage(task, rows);
    Tile addend = stage;
    addend.data = problem->layouts[ADDEND].type ? task_reals(task, tiling->scratch.addend) : NULL;
    if (addend.data) {
        const Pixels pixels = fal_depthwise_row_block_pixels(task, ADDEND, row_block);
        tiling->moves->load(&addend, &pixels);
    }
    weights.data =
        (char *)weights.data + term_place(tiling, ACTIVATION_WEIGHT) * tiling->real_bytes;
    if (addend.data || problem->activation)
        tiling->moves->epilogue(&stage, addend.data, problem->activation, &weights, task->operands);
    const Pixels pixels = fal_depthwise_row_block_pixels(task, tiling->target, row_block);
    tiling->moves->store(&stage, &pixels);
}

/* The tap groups of the width's phase p are [starts[p], starts[p + 1]). */
static void write_row_block(const Task *task, const RowBlock *row_block, int64_t rows,
                            TapGroup *const *starts)
{
    const Tiling *tiling = task->tiling;
    const int phases = tiling->spans[WIDTH].phase_count;
    KernelCall call = fal_depthwise_row_block_call(task, row_block, rows);
    call.skips_zero_taps = tiling->problem.skips_zero_taps;
    call.scaled = is_scaled(task);
    call.alpha = task->operands->alpha;
    call.bias = term_place(tiling, BIAS);
    call.scale = tiling->problem.layouts[SCALE].type ? term_place(tiling, SCALE) : 0;
    if (tiling->staged && !tiling->in_place && tiling->slide != (tiling->columns ? WIDTH : NO_AXIS))
        call.target.lanes = round_up(call.target.lanes, tiling->lanes);
    const Tile target = call.target;
    for (int phase = 0; phase < phases; phase++) {
        call.tap_groups = starts[phase];
        call.group_count = (int)(starts[phase + 1] - starts[phase]);
        if (!tiling->columns) {
            call.target.data = tile_at(&target, tiling->target_bytes, phase, 0);
            call.target.step = target.step * phases;
            call.target.count = phase_positions(task, WIDTH, phase);
        } else if (tiling->slide == WIDTH) {
            const KernelCall rest = fal_depthwise_split_call(task, &call);
            tiling->microkernel(&rest);
        }
        tiling->microkernel(&call);
    }
    if (tiling->staged)
        write_stage(task, row_block, rows, call.weights);
}

/* The tile's rows at one depth of the target that belong to one phase of the height. */
static void write_rows(const Task *task, int64_t depth, int depth_phase, int height_phase)
{
    const Tiling *tiling = task->tiling;
    const int64_t rows = phase_positions(task, HEIGHT, height_phase);
    if (rows == 0)
        return;
    TapGroup *starts[MAX_PHASES + 1];
    starts[0] = (TapGroup *)(task->scratch + tiling->scratch.tap_groups);
    TapRange listed = {-1, -1};
    const int phases = tiling->spans[HEIGHT].phase_count;
    for (int64_t row = 0; row < min64(row_block_count(task), rows); row++) {
        const TapRange taps = fal_depthwise_row_taps(task, height_phase, row);
        for (int p = 0; p < tiling->spans[WIDTH].phase_count && !same_taps(taps, listed); p++)
            starts[p + 1] =
                starts[p] + fal_depthwise_list_tap_groups(
                                task, (int[]){depth_phase, height_phase, p}, taps, starts[p]);
        listed = taps;
        for (int64_t filter = 0; filter < row_block_filters(tiling); filter++) {
            const RowBlock row_block = {depth, (task->first[HEIGHT] + row) * phases + height_phase,
                                        row, filter};
            write_row_block(task, &row_block, tiling->slide == HEIGHT ? rows : 1, starts);
        }
    }
}

static Item find_item(const Tiling *tiling, int64_t number)
{
    const int64_t inner = unit_run(tiling);
    const int64_t outer = number / inner;
    return (Item){outer % tiling->units, outer / tiling->units * inner + number % inner};
}

/* A thread's scratch keeps the weights from one of its tasks to the next. */
static int64_t *loaded_unit(const Run *run, int slot)
{
    const Scratch *scratch = &run->tiling->scratch;
    return (int64_t *)(run->workspace + (size_t)slot * scratch->bytes + scratch->unit);
}

static void write_tile(const void *argument, int64_t number, int slot)
{
    const Run *run = argument;
    const Tiling *tiling = run->tiling;
    const Item item = find_item(tiling, number);
    const Item next = find_item(tiling, number + 1);
    Task task;
    fal_depthwise_begin_unit(&task, run, item.unit, slot);
    fal_depthwise_begin_tile(&task, item.tile);
    if (*loaded_unit(run, slot) != item.unit)
        load_filters(&task);
    *loaded_unit(run, slot) = item.unit;

    const Span *span = &tiling->spans[DEPTH];
    for (int64_t at = task.first[DEPTH]; at < task.first[DEPTH] + task.count[DEPTH]; at++) {
        fal_depthwise_load_slices(&task, at);
        fal_depthwise_start_prefetch(&task, at, next);
        const int64_t depth = at * span->phase_count;
        for (int i = 0; i < span->phase_count && depth + i < span->target; i++)
            for (int j = 0; j < tiling->spans[HEIGHT].phase_count; j++)
                write_rows(&task, depth + i, i, j);
    }
}

void fal_cpu_depthwise_forward(const Prepared *plan, const Run *run)
{
    for (int slot = 0; slot < run->tiling->problem.threads; slot++)
        *loaded_unit(run, slot) = -1;
    fal_cpu_spread(plan, run->tiling->work, write_tile, run);
}
