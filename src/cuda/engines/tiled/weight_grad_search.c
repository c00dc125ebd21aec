/* Finds configs for the tiled engine's weight gradient in two steps, since there are too many to
 * try: first the best slicing for each kind of block, and then tiles for the best of those. */
#include "base/integers.h"
#include "cuda/engines/tiled/engine.h"
#include "cuda/engines/tiled/weight_grad_tiling.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

enum {
    MAX_FRAGMENTS_M = 12,
    MAX_CHANNELS_M = 256,
    MAX_BUNDLE_CHANNELS = 64,
    MAX_TAP_CHOICES = 6,
    MAX_FITTED = 64,           /* longer tiles are powers of two, whatever the image's size */
    MAX_TILE_PIXELS = 1 << 15, /* more fit in no shared memory */
    SLICINGS_TRIED = 4,
    TILES_PROPOSED = 2, /* for each slicing */
};

/* The kinds of block. With fewer accumulators to a thread, more warps hide each other's waits. */
typedef struct {
    int warps, accumulators;
} Kind;

static const Kind KINDS[] = {{4, 144}, {8, 144}, {8, 72}, {12, 108}};

enum { CLASSES = 2 * COUNT_OF(KINDS) }; /* each kind with and without `height_in_warp` */

typedef struct {
    SliceConfig config;
    double seconds;
} Ranked;

typedef struct {
    Problem problems[2]; /* as it is, and swapped */
    const Chip *chip;
    const SliceConfig *borrowed;
    bool lists_borrowed; /* its slicing has come up */
    Ranked best[CLASSES];
} Search;

static int up(int a, int divisor)
{
    return (a + divisor - 1) / divisor;
}

/* The shortest equal parts, in multiples of `unit`, that are as few as those of length `most`. */
static int even_part(int size, int most, int unit)
{
    return up(up(size, up(size, most)), unit) * unit;
}

static void rank(Search *search, int kind, const SliceConfig *config)
{
    if (search->borrowed) {
        search->lists_borrowed |=
            memcmp(config, search->borrowed, offsetof(SliceConfig, extents)) == 0;
        return;
    }
    const Problem *problem = &search->problems[config->swap];
    SliceTiling tiling;
    fal_tiled_slice(problem, config, &tiling);
    const double seconds = fal_tiled_slicing_cost(problem, search->chip, config, &tiling);
    Ranked *best = &search->best[2 * kind + config->height_in_warp];
    if (seconds < best->seconds)
        *best = (Ranked){*config, seconds};
}

/* Gives A as many channels as the warps have registers for. Warps that are left over take further
 * bundles, or divide K. */
static void choose_m(Search *search, int kind, int merged, SliceConfig config, int fragments_m,
                     int rows_per_channel)
{
    const Problem *problem = &search->problems[config.swap];
    const int channels = merged * (int)problem->in_channels;
    const int warps = KINDS[kind].warps / config.warps_n;
    const int most =
        (int)min64(16L * warps * fragments_m / rows_per_channel, MAX_CHANNELS_M) / CELL * CELL;
    config.channels_m = channels <= most ? channels
                        : most > 0       ? even_part(channels, most, CELL)
                                         : 0;
    config.bundles = config.warps_m = config.warps_k = 1;
    SliceTiling tiling;
    if (most == 0) /* lines may still hold all of a few channels */
        config.channels_m = channels;
    if ((merged > 1 && config.channels_m != channels) || config.channels_m > (most ? most : CELL))
        return;
    fal_tiled_slice(problem, &config, &tiling);
    config.warps_m = up(tiling.slicing.fragments_m, fragments_m);
    if (config.warps_m > warps)
        return;
    while (warps % config.warps_m != 0)
        config.warps_m++;

    const int spare = warps / config.warps_m;
    const bool whole =
        config.channels_m == channels && config.block_n == merged * problem->out_channels;
    const int64_t most_bundles = whole ? min64(ceil_div(problem->groups, merged), spare) : 1;
    for (config.bundles = (int)most_bundles; 2L * config.bundles >= most_bundles;
         config.bundles--) {
        config.warps_k = spare / config.bundles;
        if (spare % config.bundles == 0 || config.bundles == most_bundles)
            rank(search, kind, &config);
    }
}

static void choose_n(Search *search, int merged, SliceConfig config, const int taps[AXES])
{
    const int channels = merged * (int)search->problems[config.swap].out_channels;
    const int cells = up(channels, CELL);
    const int warp_taps_h = config.height_in_warp ? taps[HEIGHT] : 1;
    const int rows_per_channel = config.taps / warp_taps_h;
    for (int kind = 0; kind < COUNT_OF(KINDS); kind++) {
        const int fragments = KINDS[kind].accumulators / 4 / warp_taps_h;
        for (config.warps_n = 1; config.warps_n <= min64(cells, 4); config.warps_n++) {
            int previous = 0;
            for (int most = 8;
                 most >= 4 && fragments > 0 && KINDS[kind].warps % config.warps_n == 0; most /= 2) {
                const int block = even_part(
                    cells, (most < fragments ? most : fragments) * config.warps_n, config.warps_n);
                config.block_n = block == cells ? channels : block * CELL;
                if (block != previous && (merged == 1 || block == cells))
                    choose_m(search, kind, merged, config,
                             (int)min64(fragments / (block / config.warps_n), MAX_FRAGMENTS_M),
                             rows_per_channel);
                previous = block;
            }
        }
    }
}

/* All taps, a plane of them, and parts of that which a block has registers for. */
static int list_taps(const Problem *problem, int choices[MAX_TAP_CHOICES])
{
    const int width = (int)problem->axes[WIDTH].taps;
    const int height = (int)problem->axes[HEIGHT].taps;
    const int depth = (int)problem->axes[DEPTH].taps;
    const int wanted[MAX_TAP_CHOICES] = {
        width * height * depth,
        width * height,
        width * even_part(height, 8, 1),
        width * height > 9 ? even_part(width, 64, width > 64 ? CELL : 1) : width * height,
        width > 16 ? 16 : width * height,
        /* Windows that share nothing, as in a patch embedding or under a wide dilation. */
        problem->axes[WIDTH].dilation >= CELL || problem->axes[WIDTH].stride > 4 ? 1
                                                                                 : width * height,
    };
    int count = 0;
    for (int i = 0; i < MAX_TAP_CHOICES; i++)
        if (wanted[i] <= MAX_TILED_TAPS && (count == 0 || wanted[i] < choices[count - 1]))
            choices[count++] = wanted[i];
    return count;
}

static void rank_slicings(Search *search, bool swap)
{
    const Problem *problem = &search->problems[swap];
    const int64_t widest = max64(problem->in_channels, problem->out_channels);
    int choices[MAX_TAP_CHOICES];
    const int count = list_taps(problem, choices);
    for (int merged = 1; merged <= min64(problem->groups, CELL); merged *= 2) {
        /* Groups are merged to fill a cell, or to start on one. */
        const bool aligned =
            (problem->in_channels | problem->out_channels) * (merged / 2) % CELL == 0;
        if (merged > 1 && (aligned || merged * widest > MAX_BUNDLE_CHANNELS))
            break;
        if (merged <= problem->groups / 2 && 2 * widest * merged <= CELL)
            continue;
        for (int i = 0; i < count; i++) {
            if (search->borrowed && search->borrowed->taps != choices[i])
                continue;
            SliceConfig config = {.swap = swap, .taps = choices[i]};
            int taps[AXES];
            fal_tiled_slice_taps(problem, config.taps, taps);
            for (config.height_in_warp = 0; config.height_in_warp <= (taps[HEIGHT] > 1);
                 config.height_in_warp++)
                choose_n(search, merged, config, taps);
        }
    }
}

/* Cuts each axis into equal tiles of at most `most` outputs, with an even number of octets. */
static void fit_tile(const int64_t outputs[AXES], const int most[AXES], int32_t extents[AXES])
{
    int cheapest = WIDTH;
    double least = INFINITY;
    bool even = false;
    for (int i = WIDTH; i >= DEPTH; i--) {
        const int unit = i == WIDTH ? 8 : 1;
        const bool fitted = most[i] <= MAX_FITTED && outputs[i] / 8 <= most[i];
        extents[i] = fitted ? even_part((int)outputs[i], most[i], unit) : most[i];
        even |= extents[i] / unit % 2 == 0;
        const double longer = extents[i] + unit;
        const double covered = ceil((double)outputs[i] / longer) * longer / (double)outputs[i];
        if (covered < least) {
            least = covered;
            cheapest = i;
        }
    }
    if (!even)
        extents[cheapest] += cheapest == WIDTH ? 8 : 1;
}

typedef struct {
    Candidate list[TILES_PROPOSED];
    int count;
} BestTiles;

static void keep_if_better(BestTiles *best, const Candidate *candidate)
{
    int worst = 0;
    for (int i = 0; i < best->count; i++) {
        if (memcmp(&best->list[i].config, &candidate->config, sizeof(Config)) == 0)
            return;
        worst = best->list[i].seconds > best->list[worst].seconds ? i : worst;
    }
    if (best->count < TILES_PROPOSED)
        best->list[best->count++] = *candidate;
    else if (candidate->seconds < best->list[worst].seconds)
        best->list[worst] = *candidate;
}

/* Doubles the tile along the axis that gains most, for as long as it fits. */
static bool propose_tiles(const Search *search, SliceConfig config, Shortlist *shortlist)
{
    const Problem *problem = &search->problems[config.swap];
    SliceTiling tiling;
    int64_t outputs[AXES];
    fal_tiled_slice(problem, &config, &tiling);
    for (int i = 0; i < AXES; i++)
        outputs[i] =
            ceil_div(problem->axes[i].output, fal_tiled_slice_lattice(problem, &tiling, i));

    BestTiles best = {.count = 0};
    int most[AXES] = {1, 1, 8};
    for (int grown = 0, setbacks = 0; grown >= 0 && setbacks < 2;) {
        double least = INFINITY;
        grown = -1;
        for (int i = WIDTH; i >= DEPTH; i--) {
            if (most[i] >= outputs[i] && (best.count > 0 || i != WIDTH))
                continue;
            most[i] *= 2;
            fit_tile(outputs, most, config.extents);
            most[i] /= 2;
            if (!fal_tiled_slice_tile(problem, search->chip, &config, &tiling))
                continue;
            const Candidate candidate = fal_tiled_slice_cost(
                problem, search->chip, &config, &tiling, fal_shortlist_limit(shortlist));
            keep_if_better(&best, &candidate);
            if (candidate.seconds < least) {
                least = candidate.seconds;
                grown = i;
            }
        }
        if (grown >= 0)
            most[grown] *= 2;
        for (int i = 0; i < best.count; i++)
            if (best.list[i].seconds < least) {
                setbacks++;
                break;
            }
    }
    for (int i = 0; i < best.count; i++)
        fal_shortlist_add(shortlist, &best.list[i]);
    return best.count > 0;
}

/* A tile that was fitted to another size serves too, if it has an even number of octets. */
static void propose_borrowed(const Search *search, Shortlist *shortlist)
{
    const SliceConfig *config = search->borrowed;
    const int32_t *extents = config->extents;
    int room = MAX_TILE_PIXELS;
    for (int i = 0; i < AXES; i++)
        room = extents[i] > 0 ? room / extents[i] : 0;
    if (room == 0 || extents[WIDTH] % 8 != 0 ||
        extents[DEPTH] * extents[HEIGHT] * extents[WIDTH] % 16 != 0)
        return;
    const Problem *problem = &search->problems[config->swap];
    SliceTiling tiling;
    fal_tiled_slice(problem, config, &tiling);
    if (!fal_tiled_slice_tile(problem, search->chip, config, &tiling))
        return;
    const Candidate candidate = fal_tiled_slice_cost(problem, search->chip, config, &tiling,
                                                     fal_shortlist_limit(shortlist));
    fal_shortlist_add(shortlist, &candidate);
}

static bool can_swap(const Problem *problem)
{
    bool able = problem->groups == 1 && problem->padding_mode == FAL_PAD_ZEROS;
    for (int i = 0; i < AXES; i++)
        able = able && problem->axes[i].stride == 1;
    return able;
}

void fal_tiled_weight_grad_propose(const Problem *problem, const Device *device,
                                   Shortlist *shortlist)
{
    Search search = {.problems = {fal_tiled_arrange(problem)}, .chip = chip_of(device)};
    SliceConfig borrowed;
    if (fal_shortlist_borrowed(shortlist)) {
        borrowed.config = *fal_shortlist_borrowed(shortlist);
        borrowed.staged = 0;
        search.borrowed = &borrowed;
    }
    for (int i = 0; i < CLASSES; i++)
        search.best[i].seconds = INFINITY;
    rank_slicings(&search, false);
    if (can_swap(problem) && problem->out_channels < problem->in_channels) {
        search.problems[1] = fal_tiled_swap(&search.problems[0]);
        rank_slicings(&search, true);
    }
    if (search.lists_borrowed)
        propose_borrowed(&search, shortlist);

    for (int tried = 0; tried < SLICINGS_TRIED;) {
        Ranked *best = search.best;
        for (int i = 1; i < CLASSES; i++)
            best = search.best[i].seconds < best->seconds ? &search.best[i] : best;
        if (best->seconds == INFINITY)
            break;
        tried += propose_tiles(&search, best->config, shortlist);
        const SliceConfig done = best->config;
        for (int i = 0; i < CLASSES; i++) /* several kinds may have come to the same */
            if (memcmp(&search.best[i].config.config, &done.config, sizeof(Config)) == 0)
                search.best[i].seconds = INFINITY;
    }
}
