/* What a tiling of the forward kernel costs. The prices are cycles of one multiprocessor, fitted to
 * times on an H200. */
#include "base/integers.h"
#include "cuda/engines/implicit/forward_tiling.h"

#include <math.h>

FITTED(FETCH_BYTES_PER_CYCLE, 54);    /* from L2, where neighbouring tiles share inputs */
FITTED(FETCH_CYCLES, 1100);           /* the latency of a load, which the stages in flight divide */
FITTED(BOX_CYCLES, 56);               /* for the producer to ask for a box */
FITTED(STAGE_CYCLES, 29);             /* a stage's barriers */
FITTED(TILE_CYCLES, 430);             /* scheduling a work tile, and filling the pipeline */
FITTED(OPERAND_BYTES_PER_CYCLE, 120); /* of shared memory; TMA takes the rest */
FITTED(IMBALANCE, 0.6);    /* of what the phase with the most taps takes above the mean */
FITTED(PACK_LAUNCH, 0.58); /* the share of a launch that packing takes */

/* What overlaps neither with MMAs nor with the traffic of other blocks. */
FITTED(START_CYCLES, 630);          /* the first loads */
FITTED(RESIDENT_CYCLES, 1400);      /* resident weights, which the first MMA waits for */
FITTED(RESIDENT_BYTE_CYCLES, 0.02); /* and each of their bytes */
FITTED(DRAIN_CYCLES, 0.013);        /* each byte of the last tile's results */
FITTED(EXPOSED_STORES, 0.1);        /* without ping-pong, this share of every epilogue */

/* What is left of a load's cost if a cluster shares it, and a stage's wait for the other block. */
FITTED(MULTICAST_INPUT_SHARE, 0.69);
FITTED(MULTICAST_WEIGHTS_SHARE, 0.85);
FITTED(CLUSTER_CYCLES, 17);

/* A consumer's epilogue: for each result, for each 16-bit store, and for each float32 store. */
FITTED(RESULT_CYCLES, 0.17);
FITTED(STORE_CYCLES, 0.41);
FITTED(FLOAT_CYCLES, 0.13);

/* For writing a part of a sector, which nothing hides. */
FITTED(PARTIAL_CYCLES, 1.2);

/* The moments of each result of a tile. Ping-pong hides only a little of them, and less where their
 * registers are spilled. */
FITTED(MOMENTS_CYCLES, 0.036);
FITTED(PINGPONG_MOMENTS_CYCLES, 0.025);
FITTED(SPILLED_MOMENTS_CYCLES, 0.032);
FITTED(MOMENTS_SUBTILE_CYCLES, 30); /* to find which of its rows are in the result */
enum { MOMENTS_REGISTERS = 16 };

/* Split-K: the cluster's barriers, and each accumulator that an owner reads from another block. */
FITTED(SPLIT_CYCLES, 1400);
FITTED(EXCHANGE_CYCLES, 0.23);

FITTED(MAX_SKIPPED, 0.9); /* the largest fraction of an axis's taps that counts as padding */

static double fetch_load_cycles(const ImplicitPass *pass, const ImplicitConfig *config,
                                const ImplicitTiling *tiling)
{
    const double inputs = config->multicast == MULTICAST_INPUT ? MULTICAST_INPUT_SHARE : 1;
    const double weights = config->multicast == MULTICAST_WEIGHTS ? MULTICAST_WEIGHTS_SHARE : 1;
    const double taps = config->resident ? 0 : pass->slide * weights;
    const int64_t element = pass->element;
    const int64_t pitch = pass->problem->layouts[pass->source].strides[SPATIAL + WIDTH];
    const double input_lines =
        pass->input_first
            ? tiling->subtiles * config->block_k * LINE_CYCLES
            : tiling->input_rows * line_cycles(config->block_k * element,
                                               pass->source_channels * element, pitch * element);

    const bool transposed = transposes_weights(pass);
    const int line = transposed ? weight_line(config) : config->block_k;
    const int64_t channels = inner_channels(pass) * element;
    const double weight_lines =
        (double)config->block_n * config->block_k / line *
        (pass->packed ? LINE_CYCLES : line_cycles(line * element, channels, channels));

    const double bytes = inputs * tiling->input_bytes + taps * tiling->weight_bytes;
    const double boxes = inputs * (pass->input_first ? tiling->subtiles : 1) +
                         taps * (transposed ? (double)config->block_n / line : 1);
    return fmax(fmax(bytes / FETCH_BYTES_PER_CYCLE, boxes * BOX_CYCLES),
                inputs * input_lines + taps * weight_lines);
}

/* The fraction of an axis's taps that are not skipped, with `inner` pixels at each of its
 * positions. Only a tile that lies wholly in the border can skip any. */
static double kept_fraction(const Axis *axis, double inner, double tile)
{
    const double stride = (double)axis->stride;
    const int64_t end = axis_span(axis) - axis->before;
    const double sides[] = {(double)max64(axis->before, 0), (double)max64(end - axis->input, 0)};
    double padded = 0;
    for (int i = 0; i < COUNT_OF(sides) && axis->taps > 1; i++)
        padded += sides[i] * (sides[i] / (double)axis->dilation + 1) / 2 / stride;
    const double border = inner * fmax(sides[0], sides[1]) / stride;
    return 1 - fmin(padded / (double)(axis->output * axis->taps), MAX_SKIPPED) * border /
                   (border + tile);
}

static double mainloop_cycles(const ImplicitPass *pass, const ImplicitConfig *config,
                              const ImplicitTiling *tiling)
{
    const double mma = fmax(wgmma_cycles(config->block_n),
                            operand_bytes(WGMMA_M + config->block_n) / OPERAND_BYTES_PER_CYCLE);
    const double mmas =
        pass->slide * tiling->subtiles * config->block_k * pass->element / (double)WGMMA_K_BYTES;
    const double stages = (double)pass->slide / tiling->group;
    const double fetch = fmax(fetch_load_cycles(pass, config, tiling) / fetch_rate(tiling->stages),
                              FETCH_CYCLES * stages / (tiling->stages - 1));
    const double load = overlapped(mmas * mma, fetch) +
                        (STAGE_CYCLES + CLUSTER_CYCLES * (tiling->cluster > 1)) * stages;
    const Axis *axes = pass->axes;
    const double row = (double)axes[WIDTH].output;
    const double tile = tiling->subtiles * WGMMA_M;
    return load * (double)(tiling->k_blocks * pass->taps) / pass->slide / pass->tile_phases *
           kept_fraction(&axes[DEPTH], row * (double)axes[HEIGHT].output, tile) *
           kept_fraction(&axes[HEIGHT], row, tile);
}

static double moments_cycles(const ImplicitConfig *config, const ImplicitTiling *tiling)
{
    const int registers = config->subtiles * config->block_n / 2 + MOMENTS_REGISTERS;
    const double each = !config->pingpong                              ? MOMENTS_CYCLES
                        : consumer_holds(tiling->registers, registers) ? PINGPONG_MOMENTS_CYCLES
                                                                       : SPILLED_MOMENTS_CYCLES;
    return config->moments * tiling->subtiles *
           (each * WGMMA_M * config->block_n + MOMENTS_SUBTILE_CYCLES);
}

static double split_cycles(const ImplicitPass *pass, const ImplicitConfig *config,
                           const ImplicitTiling *tiling)
{
    const int64_t owned = ceil_div(tiling->subtiles, config->split_k);
    const double read =
        (double)(owned * (config->split_k - 1)) * WGMMA_M * pass->phases_in_n * config->block_n;
    return config->split_k > 1 ? SPLIT_CYCLES + EXCHANGE_CYCLES * read : 0;
}

/* Channels first, work tiles that have one phase of the width each write every sector in turn. */
static double partial_writes(const ImplicitPass *pass)
{
    const Problem *problem = pass->problem;
    const int64_t phases = pass->backward ? problem->axes[WIDTH].stride / pass->phases_in_n : 1;
    if (!pass->output_first || phases == 1)
        return 0;
    return fal_role_bytes(problem, result_role(problem)) / SECTOR_BYTES * (double)phases;
}

/* The taps of the phase that has the most, over the mean of all that are work tiles. */
static double longest_phase(const ImplicitPass *pass)
{
    double ratio = 1;
    for (int a = 0; pass->backward && a < (pass->phases_in_n > 1 ? WIDTH : AXES); a++) {
        const Axis *axis = &pass->problem->axes[a];
        ratio *= (double)round_up(axis->taps, axis->stride) / (double)axis->taps;
    }
    return ratio;
}

/* `epilogues` are the cycles of all that a consumer runs. */
static double exposed_cycles(const ImplicitPass *pass, const ImplicitConfig *config,
                             const ImplicitTiling *tiling, double epilogues)
{
    const double weights = (double)(tiling->k_blocks * pass->taps) * tiling->weight_bytes;
    const double results = (double)tiling->subtiles * WGMMA_M * pass->phases_in_n * config->block_n;
    return START_CYCLES + config->resident * (RESIDENT_CYCLES + RESIDENT_BYTE_CYCLES * weights) +
           DRAIN_CYCLES * results * pass->element / config->split_k +
           (config->pingpong ? 0 : EXPOSED_STORES * epilogues);
}

double fal_implicit_seconds(const ImplicitPass *pass, const Chip *chip,
                            const ImplicitConfig *config, const ImplicitTiling *tiling)
{
    const double mainloop = mainloop_cycles(pass, config, tiling) / config->split_k;
    const double storing =
        (double)config->subtiles * WGMMA_M * pass->phases_in_n * config->block_n *
        (RESULT_CYCLES + (has_scratch(pass)
                              ? STORE_CYCLES / pass->output_vector
                              : FLOAT_CYCLES * (pass->output_first ? pass->phases_in_n : 1)));
    const double waves = (double)implicit_waves(chip, config, tiling);
    double cycles = waves * (mainloop + storing + TILE_CYCLES);
    if (config->pingpong)
        cycles =
            waves * overlapped(mainloop + TILE_CYCLES, (mainloop + storing) / config->consumers) +
            storing;
    cycles += waves * (moments_cycles(config, tiling) + split_cycles(pass, config, tiling));
    cycles += IMBALANCE * mainloop * (longest_phase(pass) - 1);
    cycles += PARTIAL_CYCLES * partial_writes(pass) / chip->multiprocessors;
    /* The device hides most of the packing launch, but small layers wait for the host to make it.
     */
    const double packing = pass->packed ? PACK_LAUNCH * chip->launch_seconds +
                                              2.0 * (double)pass->packed / chip->bandwidth
                                        : 0;
    return packing + chip->launch_seconds +
           exposed_cycles(pass, config, tiling, waves * storing) / chip->clock +
           overlapped(cycles / chip->clock, fal_problem_bytes(pass->problem) / chip->bandwidth);
}
