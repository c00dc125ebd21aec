/* The bf16 engine: its configs, its workspace, and how its items reach the threads. */
#include "cpu/engines/bf16/worker.h"
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/pages.h"

#include <math.h>

enum { INNER_TAPS, AHEAD };

/* The share of L2 for a block. With AMX, any from 12% to 60% does about as well. */
enum { TILES_PERCENT = 40, VECTORS_PERCENT = 60 };

CONFIG_NAMES("taps", "ahead")

static const Instructions *instructions_of(const Device *device)
{
    return &((const Cpu *)device)->instructions;
}

static const char *check_limits(const Problem *problem, const Device *device)
{
    enum { MAX_REACH = 1 << 16 };
    if (instructions_of(device)->unit == BF16_NONE)
        return "it needs a processor with AVX512-BF16 or AMX";
    if (fal_problem_flops(problem) > 0x1p56 || fal_weight_elements(problem) > (int64_t)1 << 40)
        return "its workspace could overflow";
    const Shape shape = fal_dense_shape(*problem);
    if (shape.border_mode != FAL_PAD_ZEROS)
        return "its input gradient pads with zeros only";
    int64_t taps = 1;
    int64_t phases = 1;
    for (const ShapeAxis *axis = shape.axes; axis < shape.axes + GRID; axis++) {
        if (source_span(axis, 1) > MAX_REACH || max64(axis->stride, axis->spacing) > MAX_TAPS)
            return "its windows are too wide, or too far apart";
        taps *= axis->taps;
        phases *= axis->spacing;
    }
    return max64(taps, phases) > MAX_TAPS ? "it takes at most 512 taps, and as many phases" : NULL;
}

static bool suits(const Shape *shape, InnerTaps inner_taps)
{
    enum { SHORT_ROW = 8 }; /* windows; the halo of a longer one costs less than its copies */
    const ShapeAxis *axis = &shape->axes[INNER];
    if (inner_taps == UNFOLDED)
        return axis->taps > 1 && axis->target / axis->spacing < SHORT_ROW * source_span(axis, 1);
    if (inner_taps == MERGED)
        return axis->taps > 1 && axis->dilation == 1 && axis->spacing == 1 &&
               shape->sources % SLAB != 0 && shape->sources < 2 * (int64_t)SLAB &&
               shape->sources * axis->taps <= MAX_MERGED;
    return true;
}

static Method make_method(const Problem *problem, const Device *device, const Config *config)
{
    const int64_t cache_bytes = ((const Cpu *)device)->cache_bytes;
    const Bf16Unit unit = fal_isa_claim_unit(instructions_of(device));
    return (Method){
        .unit = unit,
        .inner_taps = config->values[INNER_TAPS],
        .prepacked = config->values[AHEAD],
        .threads = problem->threads,
        .cache_bytes = cache_bytes,
        .budget = cache_bytes * (unit == BF16_TILES ? TILES_PERCENT : VECTORS_PERCENT) / 100,
    };
}

/* ---- Memory ---------------------------------------------------------------------------------- */

/* The workspace has the threads' scratch memory, and then the partials of split-K. */
static int64_t scratch_bytes(const Tiling *tiling)
{
    return tiling->scratch * min64(tiling->method.threads, tiling->work.items);
}

static int64_t workspace_bytes(const Tiling *tiling)
{
    const int64_t partials = tiling->splits > 1 ? tiling->work.items * tiling->sums_bytes : 0;
    return scratch_bytes(tiling) + partials + LINE_BYTES;
}

static int64_t packed_bytes(const Tiling *tiling)
{
    return tiling->method.prepacked
               ? filter_parts(tiling) * filter_part_size(tiling) * 2 + LINE_BYTES
               : 0;
}

static char *next_line(const void *memory)
{
    return (char *)memory + (LINE_BYTES - (uintptr_t)memory % LINE_BYTES);
}

/* ---- Planning -------------------------------------------------------------------------------- */

static void propose_config(const Problem *problem, const Device *device, const Shape *shape,
                           const Config *config, Shortlist *shortlist)
{
    const Method method = make_method(problem, device, config);
    Tiling tiling;
    const double seconds = fal_bf16_search(problem, shape, &method, &tiling);
    if (isfinite(seconds))
        fal_shortlist_add(shortlist, &(Candidate){*config, seconds, (size_t)packed_bytes(&tiling),
                                                  .workspace = (size_t)workspace_bytes(&tiling)});
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Shape shape = fal_dense_shape(*problem);
    for (int taps = SHIFTED; taps <= MERGED; taps++) {
        for (int ahead = 0; ahead <= !shape.writes_filter; ahead++) {
            const Config config = {{taps, ahead}};
            if (suits(&shape, taps) && !fal_shortlist_skips(shortlist, &config))
                propose_config(problem, device, &shape, &config, shortlist);
        }
    }
}

static fal_status prepare(const Prepared *prepared)
{
    Bf16Plan *plan = prepared->state;
    const Instructions *instructions = instructions_of(prepared->device);
    const Method method =
        make_method(prepared->problem, prepared->device, &prepared->candidate->config);
    plan->shape = fal_dense_shape(*prepared->problem);
    plan->gemm = BF16_PICK(fal_bf16_gemm, instructions->modelled);
    plan->move = BF16_PICK(fal_bf16_move, instructions->modelled);
    plan->mover = SIMD_PICK(fal_mover, instructions->isa, FAL_BFLOAT16);
    fal_bf16_search(prepared->problem, &plan->shape, &method, &plan->tiling);
    fal_bf16_list_taps(plan);
    fal_cpu_reserve(prepared, plan->tiling.work);
    fal_cpu_reserve(prepared, plan->tiling.filter_work);
    return FAL_OK;
}

/* ---- Running --------------------------------------------------------------------------------- */

typedef struct {
    const Bf16Plan *plan;
    const Operands *operands;
    char *scratch;
    uint16_t *filter; /* prepacked */
    char *partials;
} Run;

static Worker make_worker(const Run *run, int slot)
{
    const Tiling *tiling = &run->plan->tiling;
    return (Worker){run->plan, tiling, run->operands,
                    .scratch = run->scratch ? run->scratch + slot * tiling->scratch : NULL};
}

static void pack_part(const void *argument, int64_t part, int slot)
{
    (void)slot;
    const Run *run = argument;
    const Worker worker = make_worker(run, 0);
    fal_bf16_pack_filter(&worker, part, run->filter + part * filter_part_size(worker.tiling));
}

/* The parts start on a cache line. The first byte says where, so the buffer may be copied. */
static fal_status pack(const Prepared *prepared, const void *weight, void *packed,
                       fal_stream stream)
{
    (void)stream;
    const Operands operands = {.data[WEIGHT] = (void *)weight};
    const Run run = {prepared->state, &operands, .filter = (uint16_t *)next_line(packed)};
    *(unsigned char *)packed = (unsigned char)((char *)run.filter - (char *)packed);
    const Tiling *tiling = &run.plan->tiling;
    fal_cpu_spread_beside(prepared, tiling->filter_work, tiling->work, pack_part, &run);
    return FAL_OK;
}

static float *partials_of(const Run *run, int64_t item)
{
    return (float *)(run->partials + item * run->plan->tiling.sums_bytes);
}

static void run_item(const void *argument, int64_t item, int slot)
{
    const Run *run = argument;
    const Worker worker = make_worker(run, slot);
    const Tiling *tiling = worker.tiling;
    run->plan->gemm->begin(tiling->method.unit);
    if (!tiling->shape->writes_filter) {
        fal_bf16_forward(&worker, item, run->filter);
    } else if (tiling->splits > 1) {
        fal_bf16_sum_filter(&worker, item, partials_of(run, item));
    } else {
        fal_bf16_sum_filter(&worker, item, area(&worker, SUMS));
        fal_bf16_store_filter(&worker, item, area(&worker, SUMS), 0, tiling->sizes[TARGETS]);
    }
    run->plan->gemm->end(tiling->method.unit);
}

/* Adds a slice of the other splits' partials to the first one's, in order, and stores it. */
static void reduce_slice(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Run *run = argument;
    const Worker worker = make_worker(run, 0);
    const Tiling *tiling = worker.tiling;
    const int64_t result = item / reduction_slices(tiling);
    const int64_t first = item % reduction_slices(tiling) * reduction_channels(tiling);
    const int64_t count = min64(reduction_channels(tiling),
                                min64(tiling->sizes[TARGETS], tiling->totals[TARGETS]) - first);
    for (int64_t tap = 0; tap < tiling->taps; tap++) {
        const int64_t offset = tap * tiling->sums_plane + first * tiling->sums_pitch;
        for (int64_t split = 1; split < tiling->splits; split++)
            run->plan->gemm->add(partials_of(run, result) + offset,
                                 partials_of(run, split * tiling->results + result) + offset,
                                 count * tiling->sums_pitch / TILE);
    }
    fal_bf16_store_filter(&worker, result, partials_of(run, result), first, count);
}

static fal_status run_pass(const Prepared *prepared, const Operands *operands)
{
    const Bf16Plan *plan = prepared->state;
    const Tiling *tiling = &plan->tiling;
    const unsigned char *packed = operands->packed;
    Run run = {plan, operands, .scratch = next_line(operands->workspace)};
    run.filter = packed ? (uint16_t *)(packed + *packed) : NULL;
    run.partials = run.scratch + scratch_bytes(tiling);
    fal_cpu_map_result(prepared, operands, tiling->work);
    fal_cpu_spread(prepared, tiling->work, run_item, &run);
    if (tiling->splits > 1)
        fal_cpu_spread_beside(prepared, tiling->filter_work, tiling->work, reduce_slice, &run);
    return FAL_OK;
}

#define IMPLEMENTATION(more)                                                                       \
    {                                                                                              \
        .can = {.features = CAN_BFLOAT16 | CAN_GEOMETRY | CAN_EPILOGUE | CAN_WIDE_PADDING |        \
                            CAN_WIDE_RESULT | (more)},                                             \
        .state_size = sizeof(Bf16Plan), .check_limits = check_limits, .propose = propose,          \
        .config_names = config_names, .prepare = prepare, .pack = pack, .run = run_pass,           \
    }

/* The weight gradient multiplies the halo by zeros, which are no products of its own. */
static const Implementation image = IMPLEMENTATION(CAN_STRICT);
static const Implementation weight_grad = IMPLEMENTATION(0);

const Engine fal_cpu_bf16 = {.name = "bf16", .passes = {&image, &image, &weight_grad}};
