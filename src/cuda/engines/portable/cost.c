/* What a tiling of the portable kernels costs. Prices are cycles of one multiprocessor. */
#include "base/integers.h"
#include "cuda/device/hopper.h"
#include "cuda/engines/portable/forward_tiling.h"
#include "cuda/engines/portable/weight_grad_tiling.h"
#include "cuda/stages/arrange.h"

#include <math.h>

FITTED(FETCH_BYTES_PER_CYCLE, 36); /* from L2 */
FITTED(FETCH_CYCLES, 1400);        /* from asking for a stage to having it */
FITTED(STAGE_CYCLES, 250);         /* for which a block is idle at its barrier */
FITTED(STEP_CYCLES, 60);           /* for which a lone warp waits in each step */
FITTED(WIDENING_SLOWDOWN, 2.5);   /* 16-bit types are loaded element by element, without cp.async */
FITTED(WIDENED_ITEM_CYCLES, 300); /* and a thread waits for each of those loads */
FITTED(WORK_TILE_CYCLES, 500);    /* to start a work tile */

/* Instructions of a warp: to find a stage, to find a position of its tile, and to copy one item. */
FITTED(STAGE_INSTRUCTIONS, 80);
FITTED(POSITION_INSTRUCTIONS, 22);
FITTED(ITEM_INSTRUCTIONS, 5);
FITTED(INSTRUCTIONS_PER_CYCLE, 3);

/* Instructions of a warp for an element of A: gathered and split, or gathered and rounded. */
FITTED(SPLIT_A_INSTRUCTIONS, 6);
FITTED(ROUND_A_INSTRUCTIONS, 2);
FITTED(RAGGED_INSTRUCTIONS, 24); /* more in a step whose K spans taps */

/* The forward pass and the input gradient. */
FITTED(RESULT_CYCLES, 0.09);     /* for the epilogue of one result */
FITTED(PHASE_CYCLES, 0.05);      /* to find its phase in N */
FITTED(SHARED_SECTOR_VISITS, 3); /* see visits_per_sector */
FITTED(PACK_BYTES_PER_CYCLE, 6); /* of the kernel that packs weights */
FITTED(BORDER_PASSES, 3); /* border accumulation takes as long as moving its workspace so often */

/* The weight gradient. Instructions are a warp's for a quad of B: to split, round or only store it,
 * and for each of its loads. */
FITTED(SPLIT_B_INSTRUCTIONS, 30);
FITTED(ROUND_B_INSTRUCTIONS, 6);
FITTED(STORE_B_INSTRUCTIONS, 2);
FITTED(LOAD_INSTRUCTIONS, 4);
FITTED(UNALIGNED_ROW_BYTES, 28); /* that a row of B wastes */
FITTED(PARTIAL_CYCLES, 0.1);     /* to write one partial */

/* The choice of a box, in units of one output pixel's MMAs for a tap. */
FITTED(LOAD_COST, 2);          /* of a loaded position */
FITTED(SCALAR_LOAD_COST, 0.5); /* what a position costs more without vectors */
FITTED(ROW_POSITIONS, 8);      /* that starting a row of the other tensor is worth */
FITTED(CONFLICT_SHARE, 0.2);   /* of the MMAs' time that grows with bank conflicts */
FITTED(FIXED_PIXELS, 24);      /* that a stage of the weight gradient costs beside its own */

/* In float64, the forward kernel's loads delay the MMAs by a share of their own time. And a thread
 * spills unless it can spare a share of its accumulators' registers: each that it lacks costs a
 * share of the stage. */
FITTED(FLOAT64_FETCH_SHARE, 0.5);
FITTED(FLOAT64_SPARE_SHARE, 0.19);
FITTED(FLOAT64_SPILL_SHARE, 0.007);

FITTED(WGMMA_RATE, 950); /* multiply-adds in a cycle */

/* Of a multiprocessor in a cycle. Beyond the A100's rate, mma.sync does not keep up. */
static double fma_rate(const PortableTiling *tiling)
{
    const Rates *rates = &tiling->chip->rates;
    const int unit = tiling->config.unit;
    if (tiling->operand->problem->type == FAL_FLOAT64)
        return unit == UNIT_FMA ? rates->float64 : rates->tensor_float64;
    if (unit == UNIT_FMA)
        return rates->float32;
    return unit == UNIT_WGMMA ? WGMMA_RATE : fmin(rates->tensor_16_bit, 1024) / 2;
}

/* The time of things that overlap, though never perfectly. */
static double blend(double a, double b, double c, double d)
{
    return cbrt(a * a * a + b * b * b + c * c * c + d * d * d);
}

static double shared_cycles(const PortableTiling *tiling)
{
    const PortableConfig *config = &tiling->config;
    const double words = (double)sum_size(tiling->operand->problem) / sizeof(float);
    const double panel = config->block_n * words * (tiling->split_float32 ? 2 : 1) / 4;
    const double gathers = config->unit == UNIT_FMA ? 16 : 4 * words;
    const double readers = config->unit == UNIT_WGMMA ? config->mmas_m / 4.0
                           : config->unit == UNIT_MMA ? 1
                                                      : 2;
    const double conflicts = fal_box_tile_conflicts(tiling->operand, &tiling->tile);
    const double step = config->warps * (config->mmas_m * gathers * conflicts + readers * panel);
    return tiling->steps * (step + panel) + tiling->tile.positions * config->block_c * words /
                                                WARP * (1 + 1.0 / tiling->tile.vector);
}

static ThreadItems thread_items(const PortableTiling *tiling)
{
    const PortableConfig *config = &tiling->config;
    const BoxTile *tile = &tiling->tile;
    const bool inner = tiling->operand->channels_inner;
    return fal_portable_thread_items(config, tile->positions / (inner ? 1 : tile->vector),
                                     config->block_c / (inner ? tile->vector : 1), inner ? 8 : 0);
}

/* Of one warp. */
static double instructions(const PortableTiling *tiling)
{
    const PortableConfig *config = &tiling->config;
    const ThreadItems map = thread_items(tiling);
    const double acc = config->mmas_m * config->block_n / 2.0;
    const double gathering =
        config->mmas_m * 4 *
            (tiling->split_float32   ? SPLIT_A_INSTRUCTIONS
             : tiling->round_to_tf32 ? ROUND_A_INSTRUCTIONS
                                     : 1) +
        (config->block_c % STEP_K && !tiling->operand->k_is_pixels) * RAGGED_INSTRUCTIONS;
    const double step =
        config->unit == UNIT_FMA ? 8 * acc + 16 * config->mmas_m + config->block_n / 2.0
        : config->unit == UNIT_MMA
            ? gathering + (acc + config->block_n) / 4 * (tiling->split_float32 ? 2 : 1)
            : gathering + 4 + 3 * config->mmas_m;
    return tiling->steps * step + (tiling->promotes ? 2 * acc : 0) + STAGE_INSTRUCTIONS +
           map.positions * POSITION_INSTRUCTIONS + map.items * ITEM_INSTRUCTIONS;
}

/* What a kernel does beside loading tiles and multiplying. */
typedef struct {
    double work_tiles, stages; /* in all, and of a work tile */
    double panel_instructions; /* of a warp, in a stage */
    double panel_bytes;        /* from L2, in a stage */
    double store_cycles;       /* of a work tile */
    double other_seconds;      /* of the kernels before and after */
} Work;

static double kernel_seconds(const PortableTiling *tiling, const Work *work)
{
    const PortableConfig *config = &tiling->config;
    const Chip *chip = tiling->chip;
    const double fmas = (double)tiling->steps * STEP_K * block_m_of(config) * config->block_n;
    const double fetching =
        (fal_box_tile_bytes(tiling->operand, &tiling->tile) + work->panel_bytes) /
        FETCH_BYTES_PER_CYCLE;
    double stage = blend(
        fmas * (tiling->split_float32 ? 2 : 1) / fma_rate(tiling), shared_cycles(tiling),
        config->warps * (instructions(tiling) + work->panel_instructions) / INSTRUCTIONS_PER_CYCLE,
        fetching);
    if (tiling->operand->problem->type == FAL_FLOAT64) {
        const double lacking = fmax(0, FLOAT64_SPARE_SHARE * config->mmas_m * config->block_n -
                                           tiling->spare_registers);
        stage = stage * (1 + FLOAT64_SPILL_SHARE * lacking) +
                (tiling->operand->k_is_pixels ? 0 : FLOAT64_FETCH_SHARE * fetching);
    }

    /* A multiprocessor is bound by its units, or by the waits that its blocks cannot hide. */
    const bool widens = fal_type_size(tiling->operand->problem->type) == 2;
    const double waits = STAGE_CYCLES + tiling->steps * STEP_CYCLES * 4 / config->warps +
                         widens * thread_items(tiling).items * WIDENED_ITEM_CYCLES;
    const double alone = fmax(stage + waits, FETCH_CYCLES / (tiling->stages - 1));
    const double work_tiles = ceil(work->work_tiles / chip->multiprocessors);
    const double busy = work_tiles * (work->stages * stage + work->store_cycles);
    const double waiting = ceil(work_tiles / config->resident) *
                           (work->stages * alone + work->store_cycles + WORK_TILE_CYCLES);
    const double cycles =
        overlapped(busy, waiting) * (widens ? WIDENING_SLOWDOWN : 1) + FETCH_CYCLES;
    return work->other_seconds + chip->launch_seconds +
           overlapped(cycles / chip->clock,
                      fal_problem_bytes(tiling->operand->problem) / chip->bandwidth);
}

/* How often a sector of the result is written. Along dense rows, serial phases each write a part of
 * it, and so do neighbouring warps unless rows begin with a sector. */
static double visits_per_sector(const PortablePass *pass)
{
    const Problem *problem = &pass->problem;
    const Role role = result_role(problem);
    if (fal_channels_inner(&problem->layouts[role]))
        return 1;
    const Axis *width = &problem->axes[WIDTH];
    const int64_t row = (role == INPUT ? width->input : width->output) * (int64_t)sum_size(problem);
    return fmax(pass->axes[WIDTH].serial_phases, row % SECTOR_BYTES ? SHARED_SECTOR_VISITS : 1);
}

double fal_portable_forward_seconds(const PortablePass *pass, const PortableForwardTiling *forward)
{
    const PortableTiling *tiling = &forward->tiling;
    const PortableConfig *config = &tiling->config;
    const Chip *chip = tiling->chip;
    const double size = (double)sum_size(&pass->problem);
    const double panel = tiling->panel_bytes;
    const double visits = visits_per_sector(pass);
    const Work work = {
        .work_tiles = (double)forward->work_tiles,
        .stages = (double)forward->stages / pass->serial_phases,
        .panel_instructions =
            config->unit == UNIT_WGMMA ? 0 : panel / MAX_ALIGNMENT / (config->warps * WARP),
        .panel_bytes = panel,
        .store_cycles =
            (double)block_m_of(config) * config->block_n *
            (RESULT_CYCLES * size / 4 * visits + (pass->phases_in_n > 1) * PHASE_CYCLES),
        .other_seconds =
            chip->launch_seconds + BORDER_PASSES * (double)pass->workspace / chip->bandwidth +
            (double)forward->packed / PACK_BYTES_PER_CYCLE / chip->multiprocessors / chip->clock,
    };
    return kernel_seconds(tiling, &work);
}

double fal_portable_weight_grad_seconds(const PortableSliceTiling *slice)
{
    const PortableTiling *tiling = &slice->tiling;
    const PortableConfig *config = &tiling->config;
    const double size = (double)sum_size(tiling->operand->problem);
    const double converting = tiling->split_float32   ? SPLIT_B_INSTRUCTIONS
                              : tiling->round_to_tf32 ? ROUND_B_INSTRUCTIONS
                                                      : STORE_B_INSTRUCTIONS;
    const double row = config->box[WIDTH_DIM] * size;
    const bool aligned = slice->output_channels_inner || slice->output_vector * size == 16;
    const Work work = {
        .work_tiles = (double)(slice->slices * slice->splits),
        .stages = (double)ceil_div(slice->boxes, slice->splits) + 1,
        .panel_instructions =
            slice->quads.positions * POSITION_INSTRUCTIONS +
            slice->quads.items * (converting + LOAD_INSTRUCTIONS * QUAD / slice->output_vector),
        .panel_bytes = volume(config->box) * config->block_n * size *
                       (aligned ? 1 : 1 + UNALIGNED_ROW_BYTES / row),
        .store_cycles = PARTIAL_CYCLES * block_m_of(config) * config->block_n * size / 4,
        .other_seconds =
            tiling->chip->launch_seconds + 2.0 * (double)slice->workspace / tiling->chip->bandwidth,
    };
    return kernel_seconds(tiling, &work);
}

/* A box costs its MMAs, and somewhat more for what it loads. Where the pixels are M, the MMAs are
 * the same however few there are. */
double fal_box_tile_cost(const OperandA *operand, int outputs, const BoxTile *tile)
{
    const double multiplied = operand->k_is_pixels ? volume(tile->box) + FIXED_PIXELS : outputs;
    const double loaded = fal_box_tile_bytes(operand, tile) / (double)sum_size(operand->problem) /
                          tile->block_c * (1 + SCALAR_LOAD_COST / tile->vector);
    const double fmas =
        multiplied * volume(tile->tap_block) *
        (1 - CONFLICT_SHARE + CONFLICT_SHARE * fal_box_tile_conflicts(operand, tile));
    /* The other tensor moves in rows of the box too. */
    const double rows =
        operand->channels_inner ? 0 : ROW_POSITIONS * multiplied / tile->box[WIDTH_DIM];
    return fal_box_count(operand, tile) * (fmas + LOAD_COST * (loaded + rows));
}
