#include "cuda/engines/halo/forward_tiling.h"

#include "base/integers.h"
#include "shared/phases.h"

enum {
    MIN_STAGES = 2,
    MAX_STAGES = 4,  /* more hide no further latency */
    NORM_STAGES = 2, /* further ones, for the time in which a stage is normalised */
    MAX_BOXES = 3,
    MAX_MMAS = 160,      /* in a stage; they are unrolled, and more would overflow the code cache */
    LINEAR_COLUMNS = 64, /* of a box; channels first, that is one line of L2 */
    SLAB_TRIES = 12,
};

ForwardConfig fal_halo_smallest_forward(const Forward *pass)
{
    return (ForwardConfig){.block_n = 32,
                           .block_k = WGMMA_K_BYTES / pass->element,
                           .consumers = 2,
                           .patches = 1,
                           .patches_w = 2};
}

/* Dense rows go through the scratch even where they are not aligned. */
static void choose_stores(const Problem *problem, Forward *pass)
{
    const Layout *layout = &problem->layouts[result_role(problem)];
    pass->output_order = fal_vector_order(problem, result_role(problem));
    pass->output_width = VECTOR;
    if (pass->output_order != ORDER_ANY || layout->strides[SPATIAL + WIDTH] != 1)
        return;
    pass->output_order = ORDER_FIRST;
    if (pass->element > HALF_BYTES)
        return;
    const int64_t steps = fal_dense_vector(layout, SPATIAL + WIDTH) | pass->axes[WIDTH].output;
    pass->output_width = steps & 1 || pass->linear ? 1 : 2; /* signals change their lengths */
}

Forward fal_halo_forward_of(const Problem *problem)
{
    Forward pass = {
        .source = source_role(problem),
        .element = element_bytes(problem),
        .batch = problem->batch,
        .in_channels = source_channels(problem),
        .out_channels = result_channels(problem),
        .moments = has_moments(problem),
        .normalises = has_input_norm(problem),
        .input_activation = problem->input_activation,
        .bytes = fal_problem_bytes(problem),
    };
    pass.input_order = fal_load_order(problem, pass.source);
    for (int i = 0; i < AXES; i++)
        pass.axes[i] = problem->pass == FAL_INPUT_GRAD ? fal_axis_phase(&problem->axes[i], 0).axis
                                                       : problem->axes[i];
    const Axis *height = &pass.axes[HEIGHT];
    pass.linear = height->output == 1 && height->taps == 1;
    choose_stores(problem, &pass);
    return pass;
}

/* For each of a thread's channels, a mean and a sum of squares: see moments.cuh. */
static int moment_registers(const Forward *pass, const ForwardConfig *config)
{
    const bool along_rows = pass->output_order == ORDER_FIRST && pass->output_width == VECTOR;
    const int sharing = along_rows ? (int)min64(config->patches, config->patches_w) : 8;
    return pass->moments ? 2 * config->block_n / WARP * sharing : 0;
}

/* A producer that transposes or normalises keeps more registers, if the consumers can spare them.
 * The latter cannot do with fewer than a transposer likes. */
static bool fit_registers(const Forward *pass, const ForwardConfig *config, ForwardTiling *tiling)
{
    enum { TRANSPOSER_REGISTERS = 56, SPILLED_MOMENTS = 16 /* cost less than a smaller tile */ };
    enum { NORM_REGISTERS = 80, COMFORT = 16 /* that the consumers must then have to spare */ };
    tiling->moment_registers = moment_registers(pass, config);
    const int needed = config->patches * tiling->n / 2 + EPILOGUE_REGISTERS +
                       (int)max64(tiling->moment_registers - SPILLED_MOMENTS, 0);
    const Registers ample = registers_beside(config->consumers, NORM_REGISTERS);
    tiling->registers = registers_beside(config->consumers, TRANSPOSER_REGISTERS);
    if (pass->normalises)
        tiling->registers = consumer_holds(ample, needed + COMFORT) ? ample : tiling->registers;
    else if (pass->input_order != ORDER_FIRST || !consumer_holds(tiling->registers, needed + 1))
        tiling->registers = split_registers(config->consumers);
    return consumer_holds(tiling->registers, needed) &&
           wgmma_fits(config->consumers, tiling->n / 2);
}

static bool shape_tile(const Forward *pass, const ForwardConfig *config, ForwardTiling *tiling)
{
    const Axis *axes = pass->axes;
    const int patches = config->consumers * config->patches;
    const int64_t n = config->block_n * (config->depth_in_n ? axes[DEPTH].taps : 1);
    int64_t rows = axis_reach(&axes[HEIGHT]) - 1 + 8 * patches / config->patches_w;
    int64_t columns = (int64_t)8 * config->patches_w + axis_reach(&axes[WIDTH]) - 1;
    if (pass->linear) {
        columns = LINEAR_COLUMNS;
        rows = ceil_div((int64_t)WGMMA_M * patches + axis_reach(&axes[WIDTH]) - 1, columns);
    }
    const int64_t taps = axes[HEIGHT].taps * axes[WIDTH].taps;
    if (patches % config->patches_w != 0 || n > MAX_WGMMA_N || rows > MAX_BOX ||
        columns > MAX_BOX ||
        taps * config->block_k * pass->element / WGMMA_K_BYTES * config->patches > MAX_MMAS)
        return false;
    if (config->depth_in_n && (axes[DEPTH].taps == 1 || axes[DEPTH].dilation > 1))
        return false;

    /* Its weights would leave the next stage off its alignment. */
    if (config->block_n == NARROW_N && !config->resident)
        return false;

    tiling->n = (int)n;
    tiling->rows = (int)rows;
    tiling->columns = (int)columns;
    tiling->copies = pass->linear ? tiling->rows : 1;
    tiling->box = (Box){pass->input_order,
                        config->block_k,
                        tiling->rows / tiling->copies,
                        tiling->columns,
                        true,
                        pass->element > HALF_BYTES};
    tiling->input_bytes = (int)round_up(fetched_bytes(tiling), TILE_ALIGN);
    tiling->weight_bytes = (int)taps * config->block_k * tiling->n * pass->element;
    if (pass->input_order == ORDER_FIRST)
        tiling->box = fal_padded_box(tiling->box, -axes[WIDTH].before, &tiling->box_lead);
    return tiling->box.columns <= MAX_BOX;
}

/* Lays out shared memory for the tiling's numbers of stages and boxes. */
static bool lay_out(const Forward *pass, const Chip *chip, const ForwardConfig *config,
                    ForwardTiling *tiling)
{
    const int64_t resident = config->resident ? (int64_t)tiling->packed / tiling->n_blocks : 0;
    if (resident > chip->shared_bytes)
        return false;
    const bool exchanges =
        pass->moments || (pass->output_order == ORDER_FIRST && stores_vectors(pass, config));
    tiling->scratch_bytes =
        (int)max64(SCRATCH_BYTES, pass->moments ? stash_bytes(config->block_n) : 0);
    const int scratch = exchanges ? config->consumers * 4 * tiling->scratch_bytes : 0;
    tiling->stage_bytes = tiling->input_bytes + (config->resident ? 0 : tiling->weight_bytes);
    tiling->weights_at = tiling->stages * tiling->stage_bytes;
    tiling->boxes_at = tiling->weights_at + (int)resident;
    tiling->scratch_at = tiling->boxes_at + tiling->boxes * fetched_bytes(tiling);
    tiling->spare_at = tiling->scratch_at + scratch;
    tiling->barriers_at = tiling->spare_at + VECTOR * HALF_BYTES;
    const int landings = pass->normalises ? tiling->stages : 0;
    tiling->shared_bytes =
        tiling->barriers_at + (tiling->stages + tiling->boxes + 1 + landings) * BARRIER_BYTES;
    return tiling->shared_bytes <= chip->shared_bytes;
}

/* Takes as many buffers as fit. Boxes come first, since they are what waits for memory. */
static bool fill_shared(const Forward *pass, const Chip *chip, const ForwardConfig *config,
                        ForwardTiling *tiling)
{
    const bool transposes = pass->input_order == ORDER_FIRST;
    const int most_stages = MAX_STAGES + (pass->normalises ? NORM_STAGES : 0);
    for (tiling->boxes = transposes ? MAX_BOXES : 0; tiling->boxes >= (transposes ? MIN_STAGES : 0);
         tiling->boxes--)
        for (tiling->stages = most_stages; tiling->stages >= MIN_STAGES; tiling->stages--)
            if (lay_out(pass, chip, config, tiling))
                return true;
    return false;
}

/* The output planes of a work tile. Deep slabs load fewer planes twice, and shallow ones balance
 * better over the grid. `per_slab` counts the work tiles of one slab. */
static int64_t best_slab(const Axis *depth, int64_t per_slab, int64_t grid)
{
    int64_t best = 1;
    int64_t least_steps = INT64_MAX;
    for (int extra = 0; extra < SLAB_TRIES; extra++) {
        const int64_t slabs = (ceil_div(per_slab, grid) + extra) * grid / per_slab;
        const int64_t slab = ceil_div(depth->output, slabs);
        const int64_t waves = ceil_div(per_slab * ceil_div(depth->output, slab), grid);
        if (waves * (slab + depth->taps - 1) < least_steps) {
            least_steps = waves * (slab + depth->taps - 1);
            best = slab;
        }
    }
    return best;
}

static bool divide_work(const Forward *pass, const Chip *chip, const ForwardConfig *config,
                        ForwardTiling *tiling)
{
    const Axis *axes = pass->axes;
    const int64_t pixels = (int64_t)WGMMA_M * config->consumers * config->patches;
    const int64_t width = pass->linear ? pixels : (int64_t)8 * config->patches_w;
    tiling->tiles[HEIGHT] = ceil_div(axes[HEIGHT].output, pixels / width);
    tiling->tiles[WIDTH] = ceil_div(axes[WIDTH].output, width);
    const int64_t per_slab =
        pass->batch * tiling->n_blocks * tiling->tiles[HEIGHT] * tiling->tiles[WIDTH];
    const bool keeps_channels = config->resident || pass->moments;
    const int64_t grid =
        chip->multiprocessors - (keeps_channels ? chip->multiprocessors % tiling->n_blocks : 0);
    if (grid == 0)
        return false;
    tiling->slab = config->depth_in_n ? best_slab(&axes[DEPTH], per_slab, grid) : 1;
    tiling->tiles[DEPTH] = ceil_div(axes[DEPTH].output, tiling->slab);
    tiling->work_tiles = per_slab * tiling->tiles[DEPTH];
    tiling->grid = min64(grid, tiling->work_tiles);
    return tiling->work_tiles + grid <= INT32_MAX;
}

bool fal_halo_forward_tile(const Forward *pass, const Chip *chip, const ForwardConfig *config,
                           ForwardTiling *tiling)
{
    *tiling = (ForwardTiling){0};
    if (!shape_tile(pass, config, tiling) || !fit_registers(pass, config, tiling))
        return false;
    tiling->k_blocks = ceil_div(pass->in_channels, config->block_k);
    tiling->n_blocks = ceil_div(pass->out_channels, config->block_n);
    tiling->packed = (size_t)(tiling->n_blocks * (config->depth_in_n ? 1 : pass->axes[DEPTH].taps) *
                              tiling->k_blocks * tiling->weight_bytes);
    return tiling->packed / MAX_ALIGNMENT <= INT32_MAX && fill_shared(pass, chip, config, tiling) &&
           divide_work(pass, chip, config, tiling);
}
