/* The fir engine: one filter along one axis, read in place. */
#include "cpu/engines/fir/tiling.h"
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/pages.h"
#include "cpu/runtime/prefetch.h"
#include "plan/cost.h"
#include "shared/filter.h"

#include <math.h>
#include <stdlib.h>

enum { CONFIG_DOTS, CONFIG_TILE };

/* Blocks are added serially, and float32 takes 8192 such terms well within the contract's error. */
enum { MAX_REACH = 8192 * BLOCK_REACH };

/* On one core. A slot is the time of one vector FMA at the peak rate. */
FITTED(FMA_SLOTS, 1.7);     /* with its unaligned load */
FITTED(SHARED_SLOTS, 1.05); /* the same, where taps share their loads */
FITTED(STORE_SLOTS, 2);     /* a vector of outputs */
FITTED(LONE_FMA_NS, 1.0);   /* one that waits for the one before, in a tile of few vectors */
FITTED(DOT_NS, 6);          /* adding the lanes of a dot product, and its last taps */
FITTED(BLOCK_NS, 25);       /* starting a block of taps */
FITTED(PADDING_NS, 50);     /* copying the ends of a padded row */
FITTED(ELEMENT_NS, 0.5);    /* moving an element that has no neighbour */
FITTED(STRIDE_NS, 0.03);    /* more for each byte up to the next, within a cache line */
FITTED(BYTE_NS, 0.01);      /* of a tensor */
FITTED(COLD_BYTE_NS, 0.02); /* more for one that L3 is unlikely to hold */

static const double L3_BYTES = 24 << 20; /* that the fit takes a run to have */

static int64_t width_stride(const Problem *problem, Role role)
{
    return problem->layouts[role].strides[SPATIAL + WIDTH];
}

static double move_ns(const Problem *problem, Role role)
{
    const double bytes = fabs((double)width_stride(problem, role)) * real_bytes(problem->type);
    if (width_stride(problem, role) == 1 || bytes == 0)
        return 0;
    return ELEMENT_NS + STRIDE_NS * fmin(bytes, LINE_BYTES);
}

static double estimate(const FirTiling *tiling, Isa isa)
{
    const Problem *problem = &tiling->problem;
    const Axis *axis = &problem->axes[WIDTH];
    const double lanes = isa_lanes(isa, problem->type);
    const double slot_ns = fal_isa_facts(isa)->fma_seconds * 1e9;
    const double outputs = (double)axis->output / (double)tiling->tiles;
    const double vectors = ceil(outputs / lanes);
    const double reach = (double)axis_reach(axis);
    const bool skips_padding = problem->padding_mode == FAL_PAD_ZEROS && !problem->padding_filled;
    const double inside = ((double)axis->input + outputs) / (double)axis->output;
    const double taps = (double)axis->taps * (skips_padding ? fmin(inside, 1) : 1);
    const double blocks = ceil(reach / BLOCK_REACH);

    double ns = blocks * (BLOCK_NS + outputs * move_ns(problem, INPUT)) +
                reach * move_ns(problem, INPUT) + outputs * move_ns(problem, OUTPUT);
    const bool shares = shares_loads(axis->taps, axis->dilation, (int64_t)outputs, (int64_t)lanes);
    if (tiling->dots)
        ns += outputs * (taps / lanes * FMA_SLOTS * slot_ns + blocks * DOT_NS);
    else if (outputs < FIR_VECTORS * lanes)
        ns += vectors * taps * LONE_FMA_NS;
    else
        ns += ceil(vectors / FIR_VECTORS) * FIR_VECTORS * slot_ns *
              (taps * (shares ? SHARED_SLOTS : FMA_SLOTS) + blocks * STORE_SLOTS);
    if (axis_is_padded(axis))
        ns += PADDING_NS / (double)tiling->tiles;
    const double bytes = fal_problem_bytes(problem);
    return 1e-9 * (ns * (double)tiling->work.items +
                   bytes * (BYTE_NS + COLD_BYTE_NS * fmax(1 - L3_BYTES / bytes, 0)));
}

/* Gives the tiling's `pixel`. */
static int arrange(const Problem *given, Problem *problem)
{
    *problem = fal_arrange_filter(given);
    return is_single_channel(problem) ? fal_interleave_pixels(problem) : 1;
}

static void make_tiling(const Problem *given, Isa isa, const Config *config, FirTiling *tiling)
{
    const Problem *problem = &tiling->problem;
    tiling->pixel = arrange(given, &tiling->problem);
    tiling->task = SIMD_PICK(fal_fir_kernels, isa, given->type)->filter_tile;
    tiling->dots = config->values[CONFIG_DOTS];
    tiling->tile = config->values[CONFIG_TILE] / tiling->pixel * (int64_t)tiling->pixel;
    tiling->tiles = ceil_div(problem->axes[WIDTH].output, tiling->tile);
    tiling->work.items =
        problem->batch * problem->axes[DEPTH].output * problem->axes[HEIGHT].output * tiling->tiles;
    tiling->work.seconds = estimate(tiling, isa);
}

static const char *check_limits(const Problem *given, const Device *device)
{
    (void)device;
    if (given->in_channels > 1 || given->out_channels > 1)
        return "a group has more than one channel";
    Problem problem;
    arrange(given, &problem);
    if (!is_single_channel(&problem))
        return "the channels have filters of their own";
    if (!axis_is_pointwise(&problem.axes[DEPTH]) || !axis_is_pointwise(&problem.axes[HEIGHT]))
        return "the filter spans an axis other than the innermost";
    return axis_reach(&problem.axes[WIDTH]) > MAX_REACH ? "a window spans more than 2^23 positions"
                                                        : NULL;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    for (int dots = 0; dots <= 1; dots++) {
        for (int tile = MAX_TILE; tile >= 16; tile /= 4) {
            Candidate candidate = {.config = {{dots, tile}}};
            FirTiling tiling;
            make_tiling(problem, cpu_isa(device), &candidate.config, &tiling);
            const Axis *axis = &tiling.problem.axes[WIDTH];
            if (dots && (axis->dilation > 1 || llabs(width_stride(&tiling.problem, WEIGHT)) != 1))
                return;
            if (tile < MAX_TILE && tiling.tiles == 1)
                continue;
            candidate.seconds = fal_cpu_spread_seconds(problem->threads, tiling.work);
            fal_shortlist_add(shortlist, &candidate);
        }
    }
}

CONFIG_NAMES("dots", "tile")

static fal_status prepare(const Prepared *plan)
{
    FirTiling *tiling = plan->state;
    make_tiling(plan->problem, cpu_isa(plan->device), &plan->candidate->config, tiling);
    fal_cpu_reserve(plan, tiling->work);
    return FAL_OK;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const FirTiling *tiling = plan->state;
    fal_cpu_map_result(plan, operands, tiling->work);
    fal_cpu_spread(plan, tiling->work, tiling->task, &(FirRun){tiling, operands});
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = FILTER_FEATURES & ~(CAN_16_BIT | CAN_EPILOGUE)},
    .state_size = sizeof(FirTiling),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .run = run,
};

const Engine fal_cpu_fir = {.name = "fir", .passes = {&implementation}};
