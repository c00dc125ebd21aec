/* Lists the depthwise engine's tilings: every combination of the options for each axis and for
 * the channels, as far as it fits a thread. */
#include "base/integers.h"
#include "cuda/engines/depthwise/borders.h"

#include <math.h>

enum {
    MAX_OPTIONS = 32,
    MAX_TILE_C = 8,
    MAX_ACCUMULATORS = 64, /* of a tile */
    MAX_FMAS = 3200,       /* of a window; more code than that starves the instruction cache */
    MAX_ROWS = 64,         /* of a window, and ... */
    MAX_SLOTS = 192,       /* ... of one of its rows: the compiler's time grows with both */
    SHORT_AXIS = 112,      /* up to which tiles of 7 and 14 are tried, where they fit exactly */
    MAX_TILES = INT32_MAX,
};

typedef struct {
    AxisTiling tiling;
    bool looped;
    int row;
} AxisOption;

typedef struct {
    AxisOption at[MAX_OPTIONS];
    int count;
} AxisOptions;

static void add_option(const DepthwisePass *pass, int a, int tile, bool looped, int row,
                       AxisOptions *options)
{
    const AxisOption option = {fal_depthwise_axis(pass, a, tile, looped, row), looped, row};
    const AxisMap *map = &option.tiling.map;
    /* Past the target's end a tile multiplies by zeros, which would spread an infinity. */
    const bool overhangs = option.tiling.tiles * tile > pass->target_size[a];
    if (pass->weight_grad && pass->problem.precision == FAL_PRECISION_STRICT && overhangs)
        return;
    if (options->count < MAX_OPTIONS && tile <= MAX_ACCUMULATORS && option.tiling.fmas > 0 &&
        map->slots <= (a == WIDTH ? MAX_SLOTS : MAX_ROWS))
        options->at[options->count++] = option;
}

static bool worth_trying(const DepthwisePass *pass, int a, int tile)
{
    static const int longest[AXES] = {4, 14, 32};
    const int64_t size = pass->target_size[a];
    if (tile % 7 == 0)
        return a != DEPTH && size <= SHORT_AXIS && size % tile == 0;
    return tile < 2 * size && tile <= longest[a] && (tile <= 16 || pass->rank == 1);
}

static AxisOptions list_options(const DepthwisePass *pass, int a)
{
    static const int tiles[] = {1, 2, 4, 7, 8, 14, 16, 32};
    const Axis *axis = &pass->problem.axes[a];
    const int phases = pass->backward ? (int)axis->stride : 1;
    const int vector = CHUNK_BYTES / pass->element_bytes;
    const int along = pass->widths[ROW_TARGET].along;
    const bool shifts = a == WIDTH && !pass->weight_grad && phases == 1 && along && along < vector;
    AxisOptions options = {.count = 0};
    if (fal_depthwise_accumulates_borders(pass, a)) {
        add_option(pass, a, 1, true, ROW_PLAIN, &options);
        if (phases == 1 && axis->taps > 1 && axis->taps <= MAX_SLOTS)
            add_option(pass, a, 1, false, ROW_PLAIN, &options);
        return options;
    }
    for (int i = 0; i < COUNT_OF(tiles); i++) {
        const int tile = tiles[i];
        if (phases <= MAX_ACCUMULATORS && axis->taps <= MAX_SLOTS &&
            (tile == 1 || worth_trying(pass, a, tile * (phases == 2 ? 2 : 1))))
            add_option(pass, a, tile * phases, false, ROW_PLAIN, &options);
        if (!worth_trying(pass, a, tile))
            continue;
        if (a == WIDTH && tile > 1 && axis->stride == 1 && axis->dilation > 1)
            add_option(pass, a, tile, false, ROW_SPACED, &options);
        if (shifts && tile % vector == 0)
            add_option(pass, a, tile, false, ROW_SHIFTED, &options);
        const bool awkward = axis->taps > 16 || axis->dilation > 4 || axis->stride > 2;
        const bool crowded = axis->taps > 3 || pass->sources * pass->targets > 1 ||
                             (a == DEPTH && pass->weight_grad);
        if ((axis->taps > 1 || phases > 1) && (awkward || (a != WIDTH && crowded)))
            add_option(pass, a, tile, true, ROW_PLAIN, &options);
    }
    return options;
}

static Candidate candidate_of(const DepthwisePass *pass, const Tiling *tiling)
{
    const Problem *problem = &pass->problem;
    const Estimate estimate = fal_depthwise_estimate(pass, tiling);
    const int64_t weights =
        problem->groups * pass->sources * pass->targets * fal_problem_taps(problem);

    Candidate candidate = {
        .config = tiling->config,
        .seconds = estimate.blocks <= MAX_TILES / tiling->threads
                       ? estimate.seconds + tiling->mending_seconds
                       : INFINITY,
        .packed = tiling->config.values[FIELD_PACKED] ? packed_bytes(pass, tiling) : 0,
        .workspace = (size_t)(estimate.splits * weights * pass->sum_bytes),
    };
    fal_input_terms_surcharge(problem, &candidate);
    return candidate;
}

/* Proposes a tiling once, with the blocks and the weights that suit it best, so that the tuner's
 * few candidates really differ. */
static void try_tiling(const DepthwisePass *pass, Tiling *tiling, Shortlist *shortlist)
{
    static const struct {
        int warps, blocks;
    } shapes[] = {{8, 5}, {8, 4}, {8, 3}, {4, 5}, {8, 2}, {4, 3}, {4, 2}};
    int32_t *config = tiling->config.values;
    fal_depthwise_complete(pass, tiling);
    if (tiling->tiles > MAX_TILES / 2)
        return;
    const Registers registers = fal_depthwise_registers(pass, tiling);
    const bool may_pack = !pass->weight_grad && !config[FIELD_MENDS];
    Candidate best = {.seconds = INFINITY};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        config[FIELD_WARPS] = shapes[i].warps;
        config[FIELD_BLOCKS] = shapes[i].blocks;
        tiling->threads = shapes[i].warps * WARP;
        const int spare = register_limit(tiling->threads * shapes[i].blocks) - registers.fixed;
        for (int packed = has_wide_weights(&pass->problem);
             packed <= may_pack && spare >= registers.per_row; packed++) {
            config[FIELD_PACKED] = packed;
            if (borrows_another(shortlist, &tiling->config, sizeof(Config)))
                continue;
            const Candidate next = candidate_of(pass, tiling);
            if (next.seconds < best.seconds &&
                next.packed + next.workspace <= fal_shortlist_limit(shortlist))
                best = next;
        }
        if (spare >= registers.per_row * registers.rows)
            break;
    }
    if (!isinf(best.seconds))
        fal_shortlist_add(shortlist, &best);
}

/* Tries each combination of the axes' options with the channels that the tiling has. */
static void try_options(const DepthwisePass *pass, const AxisOptions options[AXES], Tiling *tiling,
                        Shortlist *shortlist)
{
    int32_t *config = tiling->config.values;
    const int tile_c = config[FIELD_GROUPS] * config[FIELD_TARGETS];
    for (const AxisOption *z = options[DEPTH].at; z < options[DEPTH].at + options[DEPTH].count; z++)
        for (const AxisOption *y = options[HEIGHT].at;
             y < options[HEIGHT].at + options[HEIGHT].count; y++)
            for (const AxisOption *x = options[WIDTH].at;
                 x < options[WIDTH].at + options[WIDTH].count; x++) {
                const AxisOption *chosen[AXES] = {z, y, x};
                const int lines = tile_c * z->tiling.map.tile * y->tiling.map.tile;
                const int64_t fmas = (int64_t)tile_c * config[FIELD_SOURCES] * z->tiling.fmas *
                                     y->tiling.fmas * x->tiling.fmas;
                if (lines * x->tiling.map.tile > MAX_ACCUMULATORS || fmas > MAX_FMAS ||
                    z->tiling.map.slots * y->tiling.map.slots > MAX_ROWS ||
                    (x->row == ROW_SHIFTED && lines > 1))
                    continue;
                config[FIELD_ROW] = x->row;
                config[FIELD_LOOPED] = 0;
                for (int a = 0; a < AXES; a++) {
                    tiling->axes[a] = chosen[a]->tiling;
                    config[FIELD_TILE + a] = chosen[a]->tiling.map.tile;
                    config[FIELD_LOOPED] |= chosen[a]->looped << a;
                }
                if (!borrows_another(shortlist, &tiling->config, FIELD_WARPS * sizeof *config))
                    try_tiling(pass, tiling, shortlist);
            }
}

/* The greatest divisor up to `limit`. */
static int greatest_part(int64_t whole, int limit)
{
    while (whole % limit != 0)
        limit--;
    return limit;
}

/* `mended` is the whole pass if `pass` is only its first step, and else NULL. */
static void try_channels(const DepthwisePass *pass, const DepthwisePass *mended,
                         Shortlist *shortlist)
{
    AxisOptions options[AXES];
    for (int a = 0; a < AXES; a++)
        options[a] = list_options(pass, a);

    /* A channel tile is whole groups or part of one. Only channels in vectors gain from several
     * groups, or from several sources at once. */
    const bool vectors = pass->widths[ROW_SOURCE].across > 1 || pass->channels_inner;
    Tiling tiling = {.config.values[FIELD_MENDS] = mended != NULL};
    int32_t *config = tiling.config.values;
    /* Beside an input norm, loads of single channels took 1.4 times as long as those of pairs. */
    const int fewest =
        has_input_norm(&pass->problem) && pass->widths[ROW_SOURCE].across > 1 ? 2 : 1;
    for (int limit = fewest, last = 0; limit <= MAX_TILE_C; limit *= 2) {
        const int targets = greatest_part(pass->targets, limit);
        const int widest = (int)max64(pass->sources, pass->targets);
        const int groups =
            vectors && widest < limit ? greatest_part(pass->problem.groups, limit / widest) : 1;
        /* Wider tiles reuse more, but in the weight gradient their accumulators may not fit. */
        const bool outdone =
            !pass->weight_grad && limit < MAX_TILE_C && pass->targets % (4L * limit) == 0;
        if (groups * targets == last || outdone)
            continue;
        last = groups * targets;
        config[FIELD_GROUPS] = groups;
        config[FIELD_TARGETS] = targets;
        config[FIELD_SOURCES] = groups > 1 ? (int)pass->sources
                                : vectors  ? greatest_part(pass->sources, 4)
                                           : 1;
        if (mended)
            tiling.mending_seconds = fal_depthwise_border_seconds(mended, &tiling.config);
        try_options(pass, options, &tiling, shortlist);
    }
}

void fal_depthwise_search(const DepthwisePass *pass, Shortlist *shortlist)
{
    try_channels(pass, NULL, shortlist);
    if (may_mend_borders(&pass->problem)) {
        const DepthwisePass interior = fal_depthwise_interior(pass);
        try_channels(&interior, pass, shortlist);
    }
}
