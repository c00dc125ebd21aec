/* The box engine: filters whose taps are one value, in a time that their length hardly changes. */
#include "cpu/engines/box/tiling.h"
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/pages.h"
#include "cpu/runtime/prefetch.h"
#include "plan/cost.h"

#include <math.h>

enum { CONFIG_BLOCKS, CONFIG_ROW_BYTES };

enum {
    MAX_TAPS = 1 << 27,   /* keeps a row's length within an int */
    LEAST_WINDOWS = 64,   /* of a tile across rows */
    LEAST_OUTPUTS = 4096, /* of a tile along rows */
};

/* Nanoseconds on one core. */
FITTED(COPY_NS, 0.015);    /* a byte between a tensor and the scratch */
FITTED(COLD_NS, 0.085);    /* more for one that L3 is unlikely to hold */
FITTED(CONVERT_NS, 1.0);   /* an element that is converted */
FITTED(ELEMENT_NS, 0.4);   /* one that is copied, but has no neighbour */
FITTED(ROW_NS, 20);        /* starting a row's copy */
FITTED(ROW_ENDS_NS, 4);    /* padding a row, and starting its sums */
FITTED(ACROSS_NS, 1.3);    /* a vector's two scans */
FITTED(ALONG_NS, 0.05);    /* a byte's share of the sums within a row */
FITTED(FAR_BYTE_NS, 0.02); /* more for a byte of a scratch that outgrows the cache */

static const double L3_BYTES = 24 << 20; /* that the fit takes a run to have */

static double copy_ns(const BoxTiling *tiling, Role role, bool converts)
{
    const Layout *layout = &tiling->problem.layouts[role];
    const double element_ns = converts || layout->type != sum_type(&tiling->problem) ? CONVERT_NS
                              : layout->strides[SPATIAL + WIDTH] != 1                ? ELEMENT_NS
                                                                                     : 0;
    const double apart =
        fmin(fabs((double)layout->strides[SPATIAL + WIDTH]) * tiling->real_bytes, LINE_BYTES);
    const double cold = fmax(1 - L3_BYTES / fal_problem_bytes(&tiling->problem), 0);
    return (COPY_NS + COLD_NS * cold) * apart + element_ns;
}

static double estimate(const BoxTiling *tiling, const Cpu *cpu)
{
    const int along = SPATIAL + tiling->along;
    const Repeats core = core_extent(&tiling->core);
    const double halo =
        (double)(tiling->problem.axes[tiling->along].taps - 1 + core.end - core.first);
    const double loads = 1 + halo * (double)tiling->tiles[along] / (double)tiling->shape[along];
    const double width = (double)tiling->tile[SPATIAL + WIDTH];
    const bool along_rows = tiling->along == WIDTH;
    double sums = along_rows ? ALONG_NS * tiling->real_bytes
                             : ACROSS_NS / tiling->lanes * (double)tiling->pitch / width;
    const double row_ns = along_rows ? 2 * ROW_NS + ROW_ENDS_NS : (loads + 1) * ROW_NS;
    if (tiling->scratch_bytes > cpu->cache_bytes)
        sums += FAR_BYTE_NS * tiling->real_bytes;
    double ns = loads * (copy_ns(tiling, INPUT, false) + sums) +
                copy_ns(tiling, OUTPUT, has_epilogue(&tiling->problem)) + row_ns / width;
    for (int dim = 0; dim < DIMS; dim++)
        ns *= (double)tiling->shape[dim];
    return ns * 1e-9;
}

/* Fails if the scratch is too large to address. */
static bool make_tiling(const Problem *given, const Device *device, const Config *config,
                        BoxTiling *tiling)
{
    *tiling = (BoxTiling){
        .problem = fal_arrange_filter(given),
        .kernels = SIMD_PICK(fal_box_kernels, cpu_isa(device), given->type),
        .real_bytes = real_bytes(given->type),
        .lanes = isa_lanes(cpu_isa(device), given->type),
        .tile = {1, 1, 1, 1, 1},
        .work.items = 1,
    };
    const Problem *problem = &tiling->problem;
    tiling->core = fal_cut_box(&tiling->problem);
    tiling->along = box_axis(problem);
    fal_problem_shape(problem, OUTPUT, tiling->shape);
    const int64_t taps = problem->axes[tiling->along].taps;
    const int64_t windows = config->values[CONFIG_BLOCKS] * taps;
    const int64_t line = LINE_BYTES / tiling->real_bytes;
    int64_t *height = &tiling->tile[SPATIAL + HEIGHT];
    int64_t *width = &tiling->tile[SPATIAL + WIDTH];
    int64_t rows = 2;
    if (tiling->along == WIDTH) {
        *width = min64(max64(windows, LEAST_OUTPUTS), problem->axes[WIDTH].output);
        *height = ceil_div(LEAST_OUTPUTS, *width);
        tiling->pitch = round_up(*width + taps + BOX_SLACK * (int64_t)tiling->lanes, line);
    } else {
        *height =
            min64(max64(windows, round_up(LEAST_WINDOWS, taps)), problem->axes[HEIGHT].output);
        *width = min64(config->values[CONFIG_ROW_BYTES] / tiling->real_bytes,
                       problem->axes[WIDTH].output);
        rows = *height + taps + CORE_ROWS;
        /* An odd number of lines, so that a column falls in all cache sets. */
        tiling->pitch =
            (ceil_div(round_up(*width, (int64_t)BOX_VECTORS * tiling->lanes), line) | 1) * line;
    }
    tiling->scratch_bytes = rows * tiling->pitch * tiling->real_bytes;
    for (int dim = 0; dim < DIMS; dim++) {
        tiling->tiles[dim] = ceil_div(tiling->shape[dim], tiling->tile[dim]);
        tiling->work.items *= tiling->tiles[dim];
    }
    tiling->work.seconds = estimate(tiling, (const Cpu *)device);
    return (double)tiling->scratch_bytes * problem->threads < 0x1p56;
}

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    const char *why = fal_why_no_box(problem);
    const Axis *axis = &problem->axes[box_axis(problem)];
    if (!why && min64(axis->taps, axis->output) > MAX_TAPS)
        return "both the box and the output are longer than 2^27";
    return why;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    for (int blocks = 8; blocks >= 1; blocks /= 2) {
        for (int row_bytes = 256; row_bytes <= 4096; row_bytes *= 2) {
            Candidate candidate = {.config = {{blocks, row_bytes}}};
            BoxTiling tiling;
            if (!make_tiling(problem, device, &candidate.config, &tiling))
                continue;
            candidate.seconds = fal_cpu_spread_seconds(problem->threads, tiling.work);
            candidate.workspace = (size_t)(LINE_BYTES + min64(problem->threads, tiling.work.items) *
                                                            tiling.scratch_bytes);
            fal_shortlist_add(shortlist, &candidate);
            if (tiling.along == WIDTH || tiling.tiles[SPATIAL + WIDTH] == 1)
                break;
        }
    }
}

CONFIG_NAMES("blocks", "row_bytes")

static fal_status prepare(const Prepared *plan)
{
    BoxTiling *tiling = plan->state;
    make_tiling(plan->problem, plan->device, &plan->candidate->config, tiling);
    fal_cpu_reserve(plan, tiling->work);
    return FAL_OK;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    const BoxTiling *tiling = plan->state;
    char *workspace = operands->workspace;
    fal_cpu_map_result(plan, operands, tiling->work);
    fal_cpu_box_run(plan, tiling, operands, workspace + -(uintptr_t)workspace % LINE_BYTES);
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = FILTER_FEATURES},
    .state_size = sizeof(BoxTiling),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .run = run,
};

const Engine fal_cpu_box = {.name = "box", .passes = {&implementation}};
