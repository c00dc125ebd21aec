#include "cuda/engines/halo/weight_grad_tiling.h"

#include "base/integers.h"

enum {
    MIN_STAGES = 2,
    MAX_STAGES = 6,
    MAX_CONSUMERS = 5,
    MAX_STEPS = 32, /* of a tile; they are unrolled */
    MAX_BATCH = 8,  /* steps of A that a warp holds in registers */
};

const WeightGradConfig fal_halo_smallest_weight_grad = {
    .a_block = 16, .b_block = 16, .planes = 1, .rows = 1, .columns = 16};

/* Along each axis the taps shift one tensor, and the tiles cover the other. Along the height they
 * shift the output, which gives the same products with the taps flipped. */
static void cover(const Problem *problem, const WeightGradConfig *config, WeightGradTiling *tiling)
{
    const int extents[AXES] = {1, config->rows / tiling->runs, config->columns * tiling->runs};
    tiling->tile_count = problem->batch;
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        tiling->start[i] = i == HEIGHT ? axis->before - (axis_reach(axis) - 1) : -axis->before;
        tiling->tiles[i] = ceil_div(i == HEIGHT ? axis->input : axis->output, extents[i]);
        tiling->tile_count *= tiling->tiles[i];
    }
}

static Operand operand(const Problem *problem, Role role, Box box)
{
    box.order = fal_load_order(problem, role);
    box.swizzled = true;
    const int64_t channels = role == INPUT ? problem->in_channels : problem->out_channels;
    return (Operand){box, ceil_div(channels, box.channels)};
}

static bool shape_tiles(const Problem *problem, const WeightGradConfig *config,
                        WeightGradTiling *tiling)
{
    const Axis *height = &problem->axes[HEIGHT];
    tiling->runs = height->input == 1 && height->taps == 1 ? config->rows : 1;
    const int rows = config->rows / tiling->runs;
    /* Channels last, a box must start where the swizzle does, which repeats after 8 pixels. */
    const bool rounds = tiling->runs > 1 && fal_load_order(problem, INPUT) == ORDER_LAST;
    const int64_t a_columns =
        round_up(config->columns + axis_reach(&problem->axes[WIDTH]) - 1, rounds ? 8 : 1);
    const int64_t b_rows = rows + axis_reach(height) - 1;
    if (a_columns > MAX_BOX || b_rows > MAX_BOX)
        return false;
    tiling->a =
        operand(problem, INPUT,
                (Box){.channels = config->a_block, .rows = rows, .columns = (int)a_columns});
    tiling->b = operand(
        problem, OUTPUT,
        (Box){.channels = config->b_block, .rows = (int)b_rows, .columns = config->columns});
    cover(problem, config, tiling);
    if (tiling->a.box.order == ORDER_FIRST)
        tiling->a.box = fal_padded_box(tiling->a.box, tiling->start[WIDTH], &tiling->a_lead);
    return tiling->a.box.columns <= MAX_BOX && tiling->tile_count <= INT32_MAX / 2;
}

static bool shape_mmas(const Problem *problem, const WeightGradConfig *config,
                       WeightGradTiling *tiling)
{
    const Axis *height = &problem->axes[HEIGHT];
    const int columns = (int)height->taps * config->b_block;
    const int steps = config->rows * config->columns / 16;
    /* Channels first, a descriptor can span only rows that follow each other. */
    const bool spans = tiling->b.box.order == ORDER_LAST || height->dilation == 1;
    tiling->n = spans ? columns : config->b_block;
    tiling->slices = config->planes * (int)problem->axes[WIDTH].taps * config->a_block / 16;
    tiling->consumers = (int)ceil_div(tiling->slices, 4);

    tiling->registers = split_registers(tiling->consumers);
    tiling->batch = (int)min64(steps, MAX_BATCH);
    while (tiling->batch > 0 && !consumer_holds(tiling->registers, columns / 2 + 4 * tiling->batch))
        tiling->batch /= 2;
    return columns <= MAX_WGMMA_N && tiling->consumers <= MAX_CONSUMERS && steps <= MAX_STEPS &&
           tiling->batch > 0 && wgmma_fits(tiling->consumers, tiling->n / 2 + 4);
}

bool fal_halo_weight_grad_tile(const Problem *problem, const Chip *chip,
                               const WeightGradConfig *config, WeightGradTiling *tiling)
{
    *tiling = (WeightGradTiling){0};
    if (!shape_tiles(problem, config, tiling) || !shape_mmas(problem, config, tiling))
        return false;
    tiling->a_plane_bytes =
        (int)round_up((int64_t)tiling->runs * box_bytes(&tiling->a.box), TILE_ALIGN);
    tiling->stage_bytes =
        config->planes * tiling->a_plane_bytes +
        (int)round_up((int64_t)tiling->runs * box_bytes(&tiling->b.box), TILE_ALIGN);
    tiling->stages =
        (int)min64(chip->shared_bytes / (tiling->stage_bytes + BARRIER_BYTES), MAX_STAGES);
    tiling->shared_bytes = tiling->stages * (tiling->stage_bytes + BARRIER_BYTES);

    const int64_t blocks = tiling->a.blocks * tiling->b.blocks;
    tiling->work_tiles = blocks * (problem->axes[DEPTH].taps / config->planes);
    tiling->split_size = blocks * config->a_block * config->b_block * fal_problem_taps(problem);
    return tiling->stages >= MIN_STAGES && tiling->work_tiles <= INT32_MAX / 2;
}
