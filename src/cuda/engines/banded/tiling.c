#include "cuda/engines/banded/tiling.h"

#include "base/integers.h"
#include "shared/phases.h"

#include <stdlib.h>

enum {
    MAX_VECTOR = MAX_ALIGNMENT / 2,
    MAX_REGISTERS = 255,
    SPILLING = 248, /* a forward kernel that is estimated to need more spills in its main loop */
    SPARE_REGISTERS = 28,    /* for addresses, counters and what the compiler loads ahead */
    MAX_RESIDENT_WARPS = 48, /* the least that any architecture allows */
    MAX_MMAS = 640,          /* in a kernel's text, which bounds the time to compile it */
};

static const double SWAPPED_SHARE = 0.6; /* of the products, that is worth longer strides */

/* Narrows an access's vectors to what a tensor's strides and alignment allow. */
static void admit(Access *access, const Layout *layout)
{
    const int inner = access->order == ORDER_LAST ? CHANNEL : SPATIAL + WIDTH;
    if (layout->strides[inner] != 1)
        access->spacing = 1;
    for (int dim = 0; dim < DIMS; dim++)
        if (dim != inner)
            access->spacing = (int)gcd64(access->spacing, llabs(layout->strides[dim]));
    access->vector = (int)gcd64(access->vector, min64(access->spacing, layout->alignment / 2));
    for (int i = 0; i < 2; i++)
        access->strides[i] =
            max64(access->strides[i], llabs(layout->strides[SPATIAL + HEIGHT + i]));
}

/* The addend is moved like the result. */
static Access access_of(const Problem *problem, Role role, int64_t width)
{
    const bool last = problem->layouts[role].strides[CHANNEL] == 1;
    Access access = {.role = role,
                     .order = last ? ORDER_LAST : ORDER_FIRST,
                     .vector = (int)gcd64(MAX_VECTOR, last ? problem->groups : width),
                     .spacing = SECTOR};
    admit(&access, &problem->layouts[role]);
    if (role == result_role(problem) && problem->layouts[ADDEND].type)
        admit(&access, &problem->layouts[ADDEND]);
    return access;
}

static int64_t span_of(bool weight_grad, int64_t columns)
{
    return round_up(columns, weight_grad ? 16 : 8);
}

/* For each output. */
static double products(const Problem *problem, int height, int width)
{
    const Axis *across = &problem->axes[width];
    const int64_t span = span_of(problem->pass == FAL_WEIGHT_GRAD, axis_reach(across) + 7);
    return (double)problem->axes[height].taps * (double)span * (double)round_up(across->output, 8) /
           (double)across->output;
}

Problem fal_banded_arrange(const Problem *problem)
{
    /* Only channels last lets a tile be transposed on its way. */
    if (problem->layouts[INPUT].strides[CHANNEL] != 1 ||
        problem->layouts[OUTPUT].strides[CHANNEL] != 1 ||
        products(problem, WIDTH, HEIGHT) > SWAPPED_SHARE * products(problem, HEIGHT, WIDTH))
        return *problem;
    Problem swapped = *problem;
    for (int a = HEIGHT; a <= WIDTH; a++) {
        const int other = HEIGHT + WIDTH - a;
        swapped.axes[a] = problem->axes[other];
        for (Role role = 0; role < ROLES; role++)
            swapped.layouts[role].strides[SPATIAL + a] =
                problem->layouts[role].strides[SPATIAL + other];
    }
    return swapped;
}

BandedPass fal_banded_pass(const Problem *problem)
{
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    BandedPass pass = {
        .weight_grad = problem->pass == FAL_WEIGHT_GRAD,
        .has_addend = problem->pass != FAL_WEIGHT_GRAD && problem->layouts[ADDEND].type,
        .batch = problem->batch,
        .channels = problem->groups,
    };
    for (int i = 0; i < AXES; i++)
        pass.axes[i] = backward ? fal_axis_phase(&problem->axes[i], 0).axis : problem->axes[i];
    pass.input = access_of(problem, source_role(problem), pass.axes[WIDTH].input);
    pass.output = access_of(problem, backward ? INPUT : OUTPUT, pass.axes[WIDTH].output);
    pass.flat = axis_is_unit(&pass.axes[HEIGHT]);
    pass.samples_as_depth = axis_is_unit(&pass.axes[DEPTH]);
    if (pass.samples_as_depth) {
        pass.axes[DEPTH].input = pass.axes[DEPTH].output = pass.batch;
        pass.batch = 1;
    }
    return pass;
}

/* An ldmatrix reads one row of 8 strips, 16 bytes each, and the banks hold 8 such pieces. */
static int conflicts_of(const BandedConfig *config, int pitch)
{
    int hits[8] = {0};
    int most = 0;
    for (int strip = 0; strip < 8; strip++) {
        const int at =
            strip / config->strips_w * config->strip_h * pitch / 8 + strip % config->strips_w;
        most = (int)max64(most, ++hits[at % 8]);
    }
    return most;
}

/* Completes a plane that has its vector, its size and its least pitch. False if the kernel's 32-bit
 * offsets cannot span it. */
static bool lay_out(const Access *access, const BandedConfig *config, Plane *plane)
{
    if (conflicts_of(config, plane->pitch + 8) < conflicts_of(config, plane->pitch))
        plane->pitch += 8;
    plane->conflicts = conflicts_of(config, plane->pitch);

    const int elements = plane->height * plane->pitch;
    const int vectors = access->order == ORDER_FIRST && plane->vector > 1 ? 1 : 2;
    const int at_once = config->warps * WARP * vectors * plane->vector;
    plane->accesses = vectors * (int)ceil_div((int64_t)config->channels * elements, at_once);
    plane->bytes =
        (int)round_up(config->channels * (round_up(2LL * elements, 128) + 16) + 128, 128);
    return (double)access->strides[0] * plane->height + (double)access->strides[1] * plane->width <
           INT32_MAX / 2;
}

static int widest(const Access *access, const BandedConfig *config)
{
    return (int)min64(access->vector, access->order == ORDER_LAST ? config->channels : MAX_VECTOR);
}

/* A vector along the row must be aligned, so the tile starts `lead` columns early. Shorter
 * vectors are better than a further MMA. */
static void choose_lead(const BandedPass *pass, BandedTiling *tiling)
{
    const Axis *width = &pass->axes[WIDTH];
    const int span = (int)axis_reach(width) + 7;
    tiling->span = (int)span_of(pass->weight_grad, span);
    if (pass->input.order == ORDER_LAST)
        return;
    int *vector = &tiling->input.vector;
    while (*vector > 2 && span + modulo(-width->before, *vector) > tiling->span)
        *vector /= 2;
    tiling->lead = (int)modulo(-width->before, *vector);
    tiling->span = (int)span_of(pass->weight_grad, span + tiling->lead);
}

static int registers_of(const BandedPass *pass, const BandedConfig *config, const BandedTiling *t)
{
    const int depth = t->taps[DEPTH];
    const int input = t->input.accesses * (1 + (t->input.vector + 1) / 2);
    const int output = t->output.accesses * (1 + (t->output.vector + 1) / 2);
    if (pass->weight_grad) {
        const int matrices = t->channels_per_warp * depth * t->taps[HEIGHT] * t->span / 4;
        const int outputs = (t->channels_per_warp * (depth - 1) + 1) * config->strip_h * 2;
        return SPARE_REGISTERS + input + output + matrices + outputs;
    }
    const int acc = (t->channels_per_warp * (depth - 1) + 1) * config->strip_h * 4;
    const int rows = t->taps[HEIGHT] > 1 ? config->strip_h * 4 : 8;
    const int all =
        SPARE_REGISTERS + input + t->output.accesses * (1 + pass->has_addend) + acc + rows;
    return all > SPILLING ? MAX_REGISTERS + 1 : all;
}

static int resident_blocks(const Chip *chip, int warps, int registers, int shared_bytes)
{
    if (registers > MAX_REGISTERS)
        return 0;
    const int64_t by_registers = SM_REGISTERS / (round_up(registers, 8) * WARP * warps);
    const int by_memory =
        (chip->shared_bytes + BLOCK_RESERVED_BYTES) / (shared_bytes + BLOCK_RESERVED_BYTES);
    return (int)min64(min64(by_registers, by_memory), MAX_RESIDENT_WARPS / warps);
}

bool fal_banded_tile(const BandedPass *pass, const Chip *chip, const BandedConfig *config,
                     BandedTiling *t)
{
    *t = (BandedTiling){
        .warps_per_channel = (int)max64(1, config->warps / config->channels),
        .channels_per_warp = (int)max64(1, config->channels / config->warps),
        .taps[DEPTH] = (int)pass->axes[DEPTH].taps,
        .taps[HEIGHT] = (int)ceil_div(pass->axes[HEIGHT].taps, config->height_parts),
        .taps[WIDTH] = (int)pass->axes[WIDTH].taps,
        .input.vector = widest(&pass->input, config),
        .output.vector = widest(&pass->output, config),
        .channel_blocks = ceil_div(pass->channels, config->channels),
    };
    if (ceil_div(pass->axes[HEIGHT].taps, t->taps[HEIGHT]) != config->height_parts)
        return false;
    choose_lead(pass, t);
    const int bands = t->taps[DEPTH] * t->taps[HEIGHT];
    if (t->channels_per_warp * bands * config->strip_h * (pass->weight_grad ? t->span / 16 : 1) >
        MAX_MMAS)
        return false;

    const int down = 16 * t->warps_per_channel / config->strips_w;
    t->output.height = pass->flat ? 1 : down * config->strip_h;
    t->output.width = t->output.pitch = 8 * config->strips_w * (pass->flat ? config->strip_h : 1);
    t->input.height = t->output.height + (t->taps[HEIGHT] - 1) * (int)pass->axes[HEIGHT].dilation;
    t->input.width = t->output.width + t->lead + (int)axis_reach(&pass->axes[WIDTH]) - 1;
    t->input.pitch = t->output.width - 8 + t->span;
    if (!lay_out(&pass->input, config, &t->input) || !lay_out(&pass->output, config, &t->output))
        return false;
    t->tiles[HEIGHT] = ceil_div(pass->axes[HEIGHT].output, t->output.height);
    t->tiles[WIDTH] = ceil_div(pass->axes[WIDTH].output, t->output.width);

    const int band_bytes = pass->weight_grad ? 0 : 4 * (t->span + 6);
    t->shared_bytes = t->input.bytes + t->output.bytes + config->channels * bands * band_bytes;
    t->resident =
        resident_blocks(chip, config->warps, registers_of(pass, config, t), t->shared_bytes);
    return t->resident > 0;
}
