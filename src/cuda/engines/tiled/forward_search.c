/* Lists the configs of forward.cu that are worth an estimate. Each function below
 * makes one choice and hands the config to the one above it. */
#include "base/integers.h"
#include "cuda/engines/tiled/forward_tiling.h"

#include <math.h>

enum {
    WARP_MMAS = 16,       /* of a step: 64 accumulators a thread leave room for 16 warps */
    MAX_MMAS_N = 8,       /* of a warp */
    MAX_K_CELLS = 16,     /* a tap's steps are unrolled */
    MAX_UNFOLDED = 64,    /* elements, which a thread holds at once */
    MAX_BUNDLE_CELLS = 4, /* of bundles that share a block */
    MAX_WARPS = 8,
    MAX_N_TILES = 16,
    WIDTH_KINDS = 9,
};

typedef struct {
    const Problem *problem;
    TiledPass pass;
    PassAxis axes[AXES];
    const Chip *chip;
    Shortlist *shortlist;
    const TiledConfig *borrowed;
    int cells;         /* of a bundle of the source */
    int bundle_mmas_n; /* of a bundle */
    int found;
    Candidate best[WIDTH_KINDS]; /* for the present warp: spread, or by the width's power of two */
} Search;

/* Configs that differ only in later choices than the width are too alike to be worth a tuner's
 * time, so only the best of them is kept. */
static bool offer(Search *search, const TiledConfig *config, TiledTiling *tiling)
{
    if (!fal_tiled_forward_tile(&search->pass, search->axes, search->chip, config, tiling))
        return false;
    if (borrows_another(search->shortlist, &config->config, sizeof(Config)))
        return true;
    Candidate candidate = {config->config,
                           fal_tiled_forward_seconds(&search->pass, search->chip, config, tiling),
                           tiling->packed, .workspace = search->pass.workspace};
    fal_moments_surcharge(search->problem, search->chip, moments_walk(tiling), &candidate);
    fal_input_terms_surcharge(search->problem, &candidate);
    const int kind =
        config->spread ? 0 : 1 + (int)min64(ilogb(config->outputs[WIDTH] - 1) - 2, WIDTH_KINDS - 2);
    Candidate *best = &search->best[kind];
    if (best->packed == 0 || candidate.seconds < best->seconds)
        *best = candidate;
    search->found++;
    return true;
}

static void submit_best(Search *search)
{
    for (int kind = 0; kind < WIDTH_KINDS; kind++) {
        if (search->best[kind].packed > 0)
            fal_shortlist_add(search->shortlist, &search->best[kind]);
        search->best[kind].packed = 0;
    }
}

/* Gives the number of resident blocks, or 0. A tile that is loaded once may serve more N tiles. */
static int try_n_tiles(Search *search, TiledConfig config)
{
    TiledTiling tiling;
    config.n_tiles = 1;
    config.moments = has_moments(search->problem);
    if (!offer(search, &config, &tiling))
        return 0;
    const int resident = tiling.resident;
    if (tiling.k_tiles == 1 && tiling.n_blocks > 1) {
        config.n_tiles = (int)ceil_div(tiling.n_blocks, ceil_div(tiling.n_blocks, MAX_N_TILES));
        offer(search, &config, &tiling);
    }
    return resident;
}

/* A tile's slots along one axis, and those of all tiles. */
typedef struct {
    int64_t slots, tiles;
} Cover;

static Cover cover(const Search *search, int index, int outputs, bool spread)
{
    const PassAxis *axis = &search->axes[index];
    const TileAxis tile =
        fal_tile_axis(&axis->axis, FAL_PAD_ZEROS, outputs, spread && axis->phases == 1);
    return (Cover){tile.slots, fal_tile_count(&tile, axis->axis.output)};
}

/* The K tile shrinks until enough blocks fit on a multiprocessor. */
static void try_k_tiles(Search *search, TiledConfig config)
{
    const TiledPass *pass = &search->pass;
    const PassAxis *width = &search->axes[WIDTH];
    const int channels = pass->merged * pass->source_channels;
    if (pass->bundles == 1 && channels < CELL && width->axis.taps > 1 &&
        channels * width->axis.taps <= MAX_UNFOLDED && (config.phases_in_n || width->phases == 1)) {
        config.k_cells = 0;
        if (!config.spread && try_n_tiles(search, config) && channels <= CELL / 2)
            return;
    }
    config.k_cells = search->cells;
    if (config.bundles || search->cells == 1) {
        try_n_tiles(search, config);
        return;
    }
    int64_t room = search->chip->shared_bytes / 2 / CELL_BYTES;
    for (int i = 0; i < AXES; i++)
        room /= cover(search, i, config.outputs[i], i < WIDTH || config.spread).slots;
    config.k_cells = (int)max64(1, min64(min64(room, MAX_K_CELLS), search->cells));
    for (int tries = 0; tries < 2 && config.k_cells > 0; tries++) {
        const int k_tiles = (int)ceil_div(search->cells, config.k_cells);
        const int even = (int)round_up(ceil_div(search->cells, k_tiles), 2);
        if (k_tiles > 1 && config.k_cells > 1)
            config.k_cells = even <= config.k_cells ? even : config.k_cells - 1;
        if (try_n_tiles(search, config) >= 4 || config.k_cells <= 3)
            return;
        config.k_cells = (int)round_up(config.k_cells / 2, 2);
    }
}

/* Divides up to `lines` lines of strips between the depth and the height, so that the tiles have
 * the fewest slots and idle outputs. */
static void try_planes(Search *search, TiledConfig config, int lines, int line_rows)
{
    const int64_t depth = search->axes[DEPTH].axis.output;
    const int64_t most = line_rows > 1 ? ceil_div(search->axes[HEIGHT].axis.output, line_rows) : 1;
    double least = INFINITY;
    for (int high = (int)min64(lines, most); high > 0; high = high > 4 ? high * 3 / 4 : high - 1) {
        const int deep = (int)ceil_div(depth, ceil_div(depth, lines / high));
        const Cover d = cover(search, DEPTH, deep, true);
        const Cover h = cover(search, HEIGHT, high * line_rows, true);
        const double cost = (double)d.tiles * (double)h.tiles *
                            (double)(d.slots * h.slots + (int64_t)lines * line_rows);
        if (cost < least) {
            least = cost;
            config.outputs[DEPTH] = deep;
            config.outputs[HEIGHT] = high * line_rows;
        }
    }
    try_k_tiles(search, config);
}

static void try_widths(Search *search, TiledConfig config, int warps)
{
    const TiledPass *pass = &search->pass;
    const Axis *height = &search->axes[HEIGHT].axis;
    const Axis *axis = &search->axes[WIDTH].axis;
    const int strips = warps / config.warps_n * WARP_STRIPS;
    const int64_t width = config.spread ? ceil_div(axis->output, axis->dilation) : axis->output;
    const int line = WARP_STRIPS * config.mmas_m;
    if (height->output == 1 || (height->taps == 1 && width / line >= 2)) {
        const int64_t lines = ceil_div(width, line);
        const int taken = (int)ceil_div(lines, ceil_div(lines, strips / WARP_STRIPS));
        config.outputs[WIDTH] = taken * line;
        try_planes(search, config, strips / WARP_STRIPS / taken, 1);
        if (height->output == 1 || height->taps == 1)
            return;
    }

    /* Tiles of dense rows should be wide, above all if they end within sectors, and others may as
     * well be square. */
    const bool rows = !fal_channels_inner(&pass->problem.layouts[pass->source]) ||
                      !fal_channels_inner(&pass->problem.layouts[pass->result]);
    const bool ragged = rows && pass->sizes[WIDTH] % SECTOR_ELEMENTS != 0 && width > 64;
    const int widest = (int)min64(ragged ? 128 : rows ? 64 : 32, strips);
    int last = 0;
    for (int most = widest; most >= (int)max64(widest / 4, CELL); most /= 2) {
        const int even = (int)round_up(ceil_div(width, ceil_div(width, most)), CELL);
        config.outputs[WIDTH] = even;
        if (even != last)
            try_planes(search, config, strips / even, config.mmas_m);
        last = even;
    }
}

/* A tile that was fitted to another size serves too, if it is whole strips for a block's warps. */
static void try_borrowed_tile(Search *search, TiledConfig config)
{
    const TiledConfig *borrowed = search->borrowed;
    if (config.mmas_m != borrowed->mmas_m || config.mmas_n != borrowed->mmas_n ||
        config.warps_n != borrowed->warps_n || config.phases_in_n != borrowed->phases_in_n)
        return;
    int room = MAX_WARPS / config.warps_n * WARP_STRIPS * config.mmas_m;
    for (int i = 0; i < AXES; i++) {
        config.outputs[i] = borrowed->outputs[i];
        room = config.outputs[i] > 0 ? room / config.outputs[i] : 0;
    }
    const Axis *height = &search->axes[HEIGHT].axis;
    const bool whole_strips = config.outputs[HEIGHT] == 1
                                  ? config.outputs[WIDTH] % (WARP_STRIPS * config.mmas_m) == 0 &&
                                        (height->output == 1 || height->taps == 1)
                                  : config.outputs[WIDTH] % CELL == 0 &&
                                        config.outputs[HEIGHT] % config.mmas_m == 0 &&
                                        height->output > 1;
    if (room > 0 && whole_strips)
        try_k_tiles(search, config);
}

static void try_blocks(Search *search, TiledConfig config)
{
    const TiledPass *pass = &search->pass;
    const PassAxis *width = &search->axes[WIDTH];
    const bool may_spread = width->axis.dilation > 1 && width->phases == 1 &&
                            fal_channels_inner(&pass->problem.layouts[pass->source]) &&
                            fal_channels_inner(&pass->problem.layouts[pass->result]);
    for (config.spread = 0; config.spread <= may_spread; config.spread++) {
        if (search->borrowed) {
            try_borrowed_tile(search, config);
            continue;
        }
        const int found = search->found;
        for (int warps = MAX_WARPS;
             warps >= config.warps_n && (warps >= 4 || search->found == found); warps /= 2)
            try_widths(search, config, warps);
    }
    submit_best(search);
}

/* Narrow bundles share a block, so that it reads and writes whole sectors. */
static void try_bundles(Search *search, TiledConfig config)
{
    config.mmas_n = search->bundle_mmas_n;
    for (config.mmas_m = 8; config.mmas_m >= 2; config.mmas_m /= 2) {
        const int most = WARP_MMAS / config.mmas_m / (int)max64(config.mmas_n, search->cells);
        config.bundles = (int)min64(min64(most, 4), search->pass.bundles);
        if (most == 0 || (config.mmas_m == 2 && most > 4))
            continue;
        for (config.warps_n = 1; config.warps_n <= 4; config.warps_n *= 2)
            if ((config.warps_n - 1) * config.bundles < search->pass.bundles)
                try_blocks(search, config);
    }
}

static void try_warp_tiles(Search *search, TiledConfig config)
{
    const int needed = search->bundle_mmas_n;
    int last = 0;
    for (int most = MAX_MMAS_N; most >= MAX_MMAS_N / 2; most /= 2) {
        const int sets = (int)ceil_div(needed, most);
        /* If N takes several warps, each gets whole sectors of channels. */
        config.mmas_n = (int)round_up(ceil_div(needed, sets), sets > 1 ? 2 : 1);
        if (config.mmas_n == last)
            continue;
        last = config.mmas_n;
        for (config.warps_n = config.phases_in_n ? sets : 1; config.warps_n <= min64(sets, 4);
             config.warps_n += sets == 3 ? 2 : config.warps_n) {
            const int rows = config.mmas_n <= 2 ? 8 : 4;
            for (config.mmas_m = rows; config.mmas_m >= rows / 2; config.mmas_m /= 2)
                try_blocks(search, config);
        }
    }
    if (search->found == 0 && !config.phases_in_n)
        try_blocks(search, (TiledConfig){.mmas_m = 2, .mmas_n = 1, .warps_n = 1});
}

static void try_phases(Search *search, int phases_in_n)
{
    const TiledPass *pass = &search->pass;
    int64_t size_n = (int64_t)pass->merged * pass->result_channels;
    for (int i = 0; i < AXES; i++) {
        const PassAxis *axis = &search->axes[i];
        search->axes[i] = fal_tiled_pass_axis(pass, i, phases_along(phases_in_n, i));
        if (axis->axis.taps > MAX_TILED_TAPS ||
            (phases_in_n && axis->gaps && pass->problem.precision == FAL_PRECISION_STRICT))
            return;
        size_n *= phases_in_n ? axis->phases : 1;
    }
    search->bundle_mmas_n = (int)ceil_div(size_n, MMA_N);
    const TiledConfig config = {.phases_in_n = phases_in_n};
    const int found = search->found;
    if (pass->bundles > 1 && max64(search->cells, search->bundle_mmas_n) <= MAX_BUNDLE_CELLS)
        try_bundles(search, config);
    if (search->found == found)
        try_warp_tiles(search, config);
}

/* A `phases_in_n` that doubles the phases `times` times, along the outer axes alternately; or 0. An
 * axis with one tap gains nothing, and may be the batch, whose samples must not meet. */
static int doubled_phases(const TiledPass *pass, int times)
{
    int factors[AXES] = {1, 1, 1};
    for (; times > 0; times--) {
        int best = -1;
        for (int i = 0; i < AXES; i++) {
            const Axis *axis = &pass->problem.axes[i];
            const bool useful = axis->taps > axis->stride && axis->dilation == 1 &&
                                pass->sizes[i] >= 2 * axis->stride * factors[i];
            if (useful && (best < 0 || (i < WIDTH && factors[i] <= factors[best])))
                best = i;
        }
        if (best < 0)
            return 0;
        factors[best] *= 2;
    }
    return factors[DEPTH] * 100 + factors[HEIGHT] * 10 + factors[WIDTH];
}

void fal_tiled_forward_propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    Search search = {.problem = problem,
                     .pass = fal_tiled_pass(problem),
                     .chip = chip_of(device),
                     .shortlist = shortlist,
                     .borrowed = (const TiledConfig *)fal_shortlist_borrowed(shortlist)};
    const TiledPass *pass = &search.pass;
    search.cells = (int)ceil_div((int64_t)pass->merged * pass->source_channels, CELL);
    try_phases(&search, 0);

    int64_t phases = 1;
    for (int i = 0; i < AXES && pass->backward; i++)
        phases *= problem->axes[i].stride;
    const int64_t size_n = phases * pass->merged * pass->result_channels;
    if (phases > 1 && ceil_div(size_n, MMA_N) <= MAX_MMAS_N)
        try_phases(&search, doubled_phases(pass, 0));
    for (int times = 1; size_n << times <= MMA_N; times++)
        if (size_n << times > MMA_N / 4 && doubled_phases(pass, times))
            try_phases(&search, doubled_phases(pass, times));
}
