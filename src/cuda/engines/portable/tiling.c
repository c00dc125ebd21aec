#include "cuda/engines/portable/tiling.h"

#include "base/integers.h"

enum {
    MAX_WARPS = 12,
    MAX_BLOCK_C = 512,
    MAX_UNROLLED = 128, /* wgmma instructions; more would overflow the instruction cache */
    MAX_STAGES = 4,     /* more hide no further latency */
    LINE_BYTES = 128,   /* on which buffers start */
};

int fal_portable_units(const Problem *problem, const Chip *chip)
{
    const bool strict = problem->precision == FAL_PRECISION_STRICT;
    const bool plain_products = problem->type != FAL_FLOAT32 && problem->pass != FAL_WEIGHT_GRAD;
    if (chip->arch < 80 || (strict && !plain_products))
        return 1 << UNIT_FMA;
    const bool warpgroups = chip->arch == 90 && problem->type != FAL_FLOAT64;
    return 1 << UNIT_FMA | 1 << (warpgroups ? UNIT_WGMMA : UNIT_MMA);
}

static bool within(int32_t value, int most, int multiple)
{
    return value > 0 && value <= most && value % multiple == 0;
}

bool fal_portable_begin(const OperandA *operand, const Chip *chip, const PortableConfig *config,
                        PortableTiling *tiling)
{
    const Problem *problem = operand->problem;
    if (config->unit < UNIT_FMA || config->unit > UNIT_WGMMA ||
        !(fal_portable_units(problem, chip) >> config->unit & 1) ||
        !within(config->block_n, MAX_BLOCK_N, 8) || !within(config->warps, MAX_WARPS, 4) ||
        !within(config->mmas_m, MAX_MMAS_M, 1) || !within(config->resident, MAX_RESIDENT, 1) ||
        !within(config->block_c, MAX_BLOCK_C, 1) || !within(config->taps, MAX_BLOCK_C, 1))
        return false;
    const bool converts = problem->type == FAL_FLOAT32 && config->unit != UNIT_FMA;
    *tiling = (PortableTiling){
        .operand = operand,
        .chip = chip,
        .config = *config,
        .tile.block_c = config->block_c,
        .split_float32 = converts && problem->precision != FAL_PRECISION_TF32,
        .round_to_tf32 = converts && problem->precision == FAL_PRECISION_TF32,
    };
    int room = MAX_WARPS * MAX_MMAS_M * FRAGMENT_M;
    for (int dim = 0; dim < PIXEL_DIMS; dim++) {
        if (!within(config->box[dim], operand->dims[dim].unit ? 1 : room, 1))
            return false;
        tiling->tile.box[dim] = config->box[dim];
        room /= config->box[dim];
    }
    return fal_portable_tap_block(operand, config->taps, tiling->tile.tap_block) &&
           fal_box_tile_lay_out(operand, &tiling->tile);
}

/* Tensor cores truncate as they add. On terms of one sign, each step loses up to 1.2e-7 of the sum
 * when float32 is split, and half of that otherwise. */
int64_t fal_portable_serial_k(const PortableTiling *tiling, fal_type result)
{
    if (result == FAL_FLOAT64)
        return INT64_MAX;
    if (tiling->round_to_tf32 || result != FAL_FLOAT32)
        return 1 << 15;
    return tiling->config.unit == UNIT_FMA ? 1 << 10 : MAX_STEPS * STEP_K;
}

static int registers_needed(const PortableTiling *tiling)
{
    const PortableConfig *config = &tiling->config;
    const int words = (int)(sum_size(tiling->operand->problem) / sizeof(float));
    const int acc = config->mmas_m * config->block_n / 2 * (tiling->promotes ? 2 : 1);
    /* A warpgroup gathers one step's fragments while it multiplies another's. */
    const int sets = config->unit == UNIT_MMA ? 1 : 2;
    const int fragments = config->mmas_m * 4 * sets * (tiling->split_float32 ? 2 : 1);
    return (acc + fragments) * words + 2 * config->mmas_m + OTHER_REGISTERS;
}

bool fal_portable_fit(PortableTiling *tiling, int held_registers)
{
    const PortableConfig *config = &tiling->config;
    const int threads = config->warps * WARP * config->resident;
    const int share = SM_REGISTERS / threads / 8 * 8;
    tiling->spare_registers = (int)min64(share, 255) - registers_needed(tiling) - held_registers;
    if (tiling->spare_registers < 0 || tiling->steps > MAX_STEPS ||
        (config->unit == UNIT_WGMMA && tiling->steps * config->mmas_m > MAX_UNROLLED))
        return false;

    const int size = (int)sum_size(tiling->operand->problem);
    const int64_t tile = round_up((int64_t)tiling->tile.reals * size, LINE_BYTES);
    const int64_t panel =
        round_up((int64_t)tiling->steps * STEP_K * tiling->quad_pitch * size, LINE_BYTES);
    const int64_t fixed = held_registers ? 2 * panel : LINE_BYTES; /* for barriers */
    const int64_t stage = held_registers ? tile : tile + panel;
    const int64_t room = (tiling->chip->shared_bytes + BLOCK_RESERVED_BYTES) / config->resident -
                         BLOCK_RESERVED_BYTES;
    tiling->stages = (int)min64((room - fixed) / stage, MAX_STAGES);
    tiling->panel_bytes = (int)panel;
    tiling->stage_bytes = (int)stage;
    tiling->shared_bytes = (int)(fixed + tiling->stages * stage);
    return tiling->stages >= 2;
}

/* mma.sync overlaps with the next step's gathers only within one trip of the loop. */
static int unrolled_steps(const PortableTiling *tiling)
{
    enum { UNROLLED_MMAS = 96 };
    const PortableConfig *config = &tiling->config;
    int steps =
        config->unit == UNIT_FMA ? 1 : UNROLLED_MMAS * 8 / (config->mmas_m * config->block_n);
    while (steps > 1 && tiling->steps % steps != 0)
        steps--;
    return (int)max64(steps, 1);
}

Source fal_portable_source(const char *name, const PortableTiling *tiling)
{
    const PortableConfig *config = &tiling->config;
    const Constant constants[] = {
        {"TYPE", tiling->operand->problem->type},
        {"UNIT", config->unit},
        {"SPLIT_FLOAT32", tiling->split_float32},
        {"ROUND_TO_TF32", tiling->round_to_tf32},
        {"PROMOTES", tiling->promotes},
        {"BLOCK_N", config->block_n},
        {"WARPS", config->warps},
        {"MMAS_M", config->mmas_m},
        {"RESIDENT", config->resident},
        {"STEPS", tiling->steps},
        {"UNROLLED_STEPS", unrolled_steps(tiling)},
        {"QUAD_PITCH", tiling->quad_pitch},
        {"PANEL_BYTES", tiling->panel_bytes},
        {"STAGE_BYTES", tiling->stage_bytes},
        {"STAGES", tiling->stages},
    };
    Source source = {.name = name, .shared_bytes = tiling->shared_bytes, .awaits = true};
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_box_tile_define(tiling->operand, &tiling->tile, &source);
    if (config->unit == UNIT_WGMMA)
        fal_source_define_wgmma(&source, config->block_n);
    return source;
}

ThreadItems fal_portable_thread_items(const PortableConfig *config, int positions, int channels,
                                      int lanes)
{
    const int64_t threads = (int64_t)config->warps * WARP;
    const int64_t across = min64(positions, threads / (lanes ? min64(lanes, channels) : 1));
    const int64_t own = ceil_div(positions, across);
    return (ThreadItems){(int)own,
                         (int)(own * ceil_div(channels, min64(channels, threads / across)))};
}
