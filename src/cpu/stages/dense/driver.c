/* Plans a call, divides its workspace, and hands its work tiles to the threads. */
#include "cpu/stages/dense/driver.h"

#include "cpu/runtime/cpu.h"
#include "cpu/runtime/pages.h"
#include "cpu/stages/dense/worker.h"
#include "cpu/stages/padding.h"

#include <math.h>

/* With the tables, a run needs under 128 KiB of a thread's stack. */
enum { STACKED_BYTES = 48 << 10, BORDER_BYTES = 24 << 10 };

enum {
    MOST_DILATION = 1024,  /* beyond which the interleaved tiles of a transform fit no cache */
    MOST_STRIDE = 32,      /* the same for the subfilters */
    FALLBACK_PERCENT = 60, /* of the cache, for the plain sums beside local transforms */
};

Method fal_dense_method(const Device *device, Along along, bool prepacked, int cache_percent)
{
    const int64_t budget = ((const Cpu *)device)->cache_bytes * cache_percent / 100;
    return (Method){
        .along = along,
        .prepacked = prepacked,
        .stacked = cache_percent == 0,
        .bounded = cache_percent == 0,
        .budget = cache_percent == 0 ? STACKED_BYTES : budget,
        .transforms = {{1, 1}, {1, 1}, {1, 1}, {1, 1}},
        .max_k = MAX_K,
    };
}

bool fal_dense_can_transform(const Problem *problem, int a)
{
    const Axis *axis = &problem->axes[a];
    if (axis->stride == 1)
        return axis->dilation <= MOST_DILATION;
    return axis->stride <= MOST_STRIDE && axis->dilation == 1 && !needs_borders(problem);
}

static bool has_borders(const Shape *shape)
{
    return shape->border_mode != FAL_PAD_ZEROS;
}

static bool has_fallback(const Tiling *tiling)
{
    return tiling->method.local && !tiling->shape->writes_filter;
}

/* Borders and the fallback need the weights as they are, so a run with them packs the filter for
 * itself, in its workspace. */
static bool packs_for_itself(const Tiling *tiling)
{
    return has_borders(tiling->shape) || has_fallback(tiling);
}

/* A repair has its scratch behind the target's plain tile, in place of the tiles of the points. */
static int64_t fallback_budget(const Machine *machine)
{
    return round_up(max64(STACKED_BYTES, machine->cache_bytes * FALLBACK_PERCENT / 100),
                    LINE_BYTES);
}

static Machine describe_machine(const Problem *problem, const Device *device)
{
    return (Machine){
        .isa = cpu_isa(device),
        .type = problem->type,
        .lanes = isa_lanes(cpu_isa(device), problem->type),
        .real_bytes = real_bytes(problem->type),
        .threads = problem->threads,
        .cache_bytes = ((const Cpu *)device)->cache_bytes,
    };
}

/* Offsets in bytes from the workspace's first whole cache line. The threads' scratch comes first.
 */
typedef struct {
    int64_t slot, filters, end;
} Areas;

static int64_t packed_bytes(const Tiling *tiling)
{
    const int64_t reals = filter_blocks(tiling) * tiles_size(tiling, FILTER);
    return tiling->method.prepacked ? reals * tiling->machine.real_bytes : 0;
}

static Areas divide_workspace(const Tiling *tiling)
{
    const int64_t real = tiling->machine.real_bytes;
    const int64_t items = tiling->work.items;
    Areas areas = {.slot = tiling->method.stacked ? 0 : tiling->scratch * real};
    int64_t slots = min64(tiling->machine.threads, items);
    if (has_fallback(tiling)) {
        areas.slot = max64(areas.slot,
                           tiling->plain[TARGET].size * real + fallback_budget(&tiling->machine));
        slots = tiling->machine.threads;
    }
    const int64_t partials = tiling->splits > 1 ? items * tiles_size(tiling, FILTER) * real : 0;
    areas.filters = areas.slot * slots;
    areas.end = areas.filters + partials + (packs_for_itself(tiling) ? packed_bytes(tiling) : 0);
    return areas;
}

double fal_dense_propose(const Problem *problem, const Device *device, const Method *method,
                         const Config *config, double known, Shortlist *shortlist)
{
    if (fal_shortlist_skips(shortlist, config))
        return known;
    const Machine machine = describe_machine(problem, device);
    if (fal_least_estimate(problem, &machine, method) > fal_shortlist_cutoff(shortlist))
        return known;
    const Shape shape = fal_dense_shape(*problem);
    Tiling tiling;
    Candidate candidate = {
        *config, .seconds = fal_tiling_search(problem, &shape, &machine, method, &tiling)};
    if (isinf(candidate.seconds) || candidate.seconds == known)
        return known;
    const int64_t workspace = divide_workspace(&tiling).end;
    const int64_t packed = packs_for_itself(&tiling) ? 0 : packed_bytes(&tiling);
    const int64_t most = max64(RECYCLED_BYTES, machine.threads * machine.cache_bytes * 9 / 10);
    if (workspace + packed > most)
        return known;
    candidate.workspace = workspace > 0 ? (size_t)(workspace + LINE_BYTES) : 0;
    candidate.packed = packed > 0 ? (size_t)(packed + LINE_BYTES) : 0;
    fal_shortlist_add(shortlist, &candidate);
    return candidate.seconds;
}

void fal_dense_prepare(const Prepared *plan, const Method *method)
{
    Dense *dense = plan->state;
    const Machine machine = describe_machine(plan->problem, plan->device);
    dense->shape = fal_dense_shape(*plan->problem);
    fal_tiling_search(plan->problem, &dense->shape, &machine, method, &dense->tiling);
    if (has_borders(&dense->shape)) {
        Method border = fal_dense_method(plan->device, ALONG_TARGETS, false, 0);
        border.budget = BORDER_BYTES;
        fal_tiling_search(plan->problem, &dense->shape, &machine, &border, &dense->border);
    }
    if (has_fallback(&dense->tiling)) {
        Method plain = fal_dense_method(plan->device, ALONG_TARGETS, false, FALLBACK_PERCENT);
        plain.bounded = true;
        plain.budget = fallback_budget(&machine);
        fal_tiling_search(plan->problem, &dense->shape, &machine, &plain, &dense->plain);
        fal_cpu_reserve(plan, dense->plain.work);
    }
    fal_cpu_reserve(plan, dense->tiling.work);
    if (method->prepacked || dense->tiling.splits > 1)
        fal_cpu_reserve(plan, fal_filter_work(&dense->tiling));
    if (dense->tiling.splits > 1)
        fal_cpu_reserve(plan, fal_reduction_work(&dense->tiling));
}

typedef struct {
    const Dense *dense;
    const Tiling *tiling;
    const Operands *operands;
    char *slots;
    int64_t slot_bytes;
    char *filters; /* packed blocks, or the partials of one split after the other */
} Run;

static char *next_line(void *memory)
{
    return (char *)memory + (LINE_BYTES - (uintptr_t)memory % LINE_BYTES);
}

static void move_filter_slice(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Run *run = argument;
    const Tiling *tiling = &run->dense->tiling;
    const Worker worker = {.tiling = tiling, .operands = run->operands};
    const int64_t number = item / filter_slices(tiling);
    const int64_t done = item % filter_slices(tiling) * slice_channels(tiling);
    Block block = {0};
    take_filter_block(tiling, number, &block);
    block.first[SOURCE_CHANNELS] += done;
    block.count[SOURCE_CHANNELS] =
        min64(block.count[SOURCE_CHANNELS] - done, slice_channels(tiling));
    const int64_t offset =
        number * tiles_size(tiling, FILTER) + done * tiling->tiles[FILTER].strides[SOURCES];
    if (block.count[SOURCE_CHANNELS] > 0)
        fal_move_filter(&worker, &block, reals_at(&worker, run->filters, offset));
}

static void move_filters(const Prepared *plan, const Operands *operands, char *filters)
{
    const Run run = {.dense = plan->state, .operands = operands, .filters = filters};
    const Tiling *tiling = &run.dense->tiling;
    fal_cpu_spread_beside(plan, fal_filter_work(tiling), tiling->work, move_filter_slice, &run);
}

/* The blocks start on a cache line. The first byte says where, so the buffer may be copied. */
fal_status fal_dense_pack(const Prepared *plan, const void *weight, void *packed, fal_stream stream)
{
    (void)stream;
    char *filters = next_line(packed);
    *(unsigned char *)packed = (unsigned char)(filters - (char *)packed);
    move_filters(plan, &(Operands){.data[WEIGHT] = (void *)weight}, filters);
    return FAL_OK;
}

__attribute__((noinline)) static void accumulate_borders(const Run *run, const Worker *worker,
                                                         const Block *block)
{
    _Alignas(LINE_BYTES) char scratch[BORDER_BYTES];
    const Worker border = {&run->dense->border, run->operands, scratch, NULL, false};
    fal_add_borders(worker, block, &border);
}

static void run_item(const Run *run, int64_t item, char *scratch)
{
    const Tiling *tiling = run->tiling;
    const Worker worker = {tiling, run->operands, scratch, run->filters, .stores = true};
    Block block = {0};
    if (!tiling->shape->writes_filter) {
        block.group = take_extents(tiling, TARGET_CHANNELS, SOURCE_CHANNELS, item, &block);
        Block next = {0};
        next.group = take_extents(tiling, TARGET_CHANNELS, SOURCE_CHANNELS, item + 1, &next);
        const Summed summed =
            fal_sum_target(&worker, &block, item + 1 < tiling->results ? &next : NULL);
        if (summed == NEEDS_REPAIR) {
            char *spare = reals_at(&worker, scratch, tiling->plain[TARGET].size);
            fal_repair_target(&worker, &block,
                              &(Worker){&run->dense->plain, run->operands, spare, NULL, false});
        }
        if (has_borders(tiling->shape))
            accumulate_borders(run, &worker, &block);
        if (summed != STORED)
            fal_store_target(&worker, &block);
        return;
    }
    take_filter_block(tiling, item % tiling->results, &block);
    char *tiles = tiling->splits > 1
                      ? reals_at(&worker, run->filters, item * tiles_size(tiling, FILTER))
                      : tile_memory(&worker, &tiling->tiles[FILTER]);
    fal_sum_filter(&worker, &block, item / tiling->results, tiles);
    if (tiling->splits == 1)
        fal_move_filter(&worker, &block, tiles);
}

static void run_in_workspace(const void *argument, int64_t item, int slot)
{
    const Run *run = argument;
    run_item(run, item, run->slots + slot * run->slot_bytes);
}

static void run_on_stack(const void *argument, int64_t item, int slot)
{
    (void)slot;
    _Alignas(LINE_BYTES) char scratch[STACKED_BYTES];
    run_item(argument, item, scratch);
}

/* The reduction of split-K: adds a slice of the other splits' partials to the first one's, in
 * order. */
static void reduce_splits(const void *argument, int64_t slice, int slot)
{
    (void)slot;
    const Run *run = argument;
    const Worker worker = {.tiling = &run->dense->tiling};
    const int64_t reals = worker.tiling->results * tiles_size(worker.tiling, FILTER);
    const int64_t first = slice * reduction_reals(worker.tiling);
    for (int64_t split = 1; split < worker.tiling->splits; split++)
        microkernels(&worker)->add(reals_at(&worker, run->filters, first), 1,
                                   reals_at(&worker, run->filters, split * reals + first),
                                   min64(reduction_reals(worker.tiling), reals - first));
}

fal_status fal_dense_run(const Prepared *plan, const Operands *operands)
{
    const Dense *dense = plan->state;
    const Tiling *tiling = &dense->tiling;
    const Areas areas = divide_workspace(tiling);
    if (has_fallback(tiling) &&
        !fal_filter_suits_transforms(&(Worker){.tiling = tiling, .operands = operands}))
        tiling = &dense->plain;
    Run run = {dense, tiling, operands, .slot_bytes = areas.slot};
    if (areas.end > 0) {
        run.slots = next_line(operands->workspace);
        run.filters = run.slots + areas.filters;
    }
    if (operands->packed)
        run.filters = (char *)operands->packed + *(const unsigned char *)operands->packed;
    else if (tiling->method.prepacked)
        move_filters(plan, operands, run.filters);

    fal_cpu_map_result(plan, operands, tiling->work);
    fal_cpu_spread(plan, tiling->work, tiling->method.stacked ? run_on_stack : run_in_workspace,
                   &run);
    if (tiling->splits > 1) {
        fal_cpu_spread_beside(plan, fal_reduction_work(tiling), tiling->work, reduce_splits, &run);
        move_filters(plan, operands, run.filters);
    }
    return FAL_OK;
}
