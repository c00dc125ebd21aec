/* Blocks grow from the smallest, always along the extent that saves most time for its memory. Once
 * they fill the budget, extents trade their sizes while that helps. That search runs once for a
 * bucket of sizes (tune/rounded.h), and its blocks are then fitted to each size in the bucket. */
#include "base/hash.h"
#include "cpu/stages/dense/tiling.h"
#include "tune/memo.h"
#include "tune/rounded.h"

#include <math.h>

/* A change must gain this share of the time, which keeps tiles small where size doesn't matter. */
static const double LEAST_GAIN = 0.002;

/* Trading takes longer than it could save on a briefer call. */
static const double TRADING_SECONDS = 200e-6;
static const double RESTARTING_SECONDS = 1e-3; /* of all threads together */
static const double LEAPING_SECONDS = 10e-3;
enum { TRADING_ROUNDS = 10, LEAP = 4 };

enum { FITTING_STEPS = 2 }; /* from a bucket's size of blocks to its number of blocks */

typedef struct {
    Tiling *trial;
    int64_t sizes[EXTENTS];
    double seconds; /* of those sizes */
} Search;

static void set_extents(Search *search)
{
    Tiling *tiling = search->trial;
    const Shape *shape = tiling->shape;
    const Method *method = &tiling->method;
    const int lanes = tiling->machine.lanes;
    bool has_transforms = false;
    for (int a = 0; a < GRID; a++) {
        const ShapeAxis *axis = &shape->axes[a];
        const int64_t indices = axis->target + phase_lead(tiling, a);
        tiling->totals[POSITIONS + a] = ceil_div(indices, axis->spacing);
        tiling->totals[PHASES + a] = max64(1, min64(axis->spacing, indices));
        tiling->totals[TAPS + a] = axis->taps;
        tiling->units[POSITIONS + a] = position_unit(tiling, a);
        tiling->units[PHASES + a] = 1;
        tiling->units[TAPS + a] = tap_unit(tiling, a);
        has_transforms |= method->transforms[a].outputs > 1;
    }
    tiling->totals[SOURCE_CHANNELS] = shape->sources;
    tiling->totals[TARGET_CHANNELS] = shape->targets;
    tiling->units[SOURCE_CHANNELS] = has_transforms || method->along == ALONG_SOURCES ? lanes : 1;
    tiling->units[TARGET_CHANNELS] = method->along == ALONG_TARGETS ? lanes : 1;
    if (method->along == ALONG_POSITIONS)
        tiling->units[POSITIONS + INNER] = lanes;
    for (int e = 0; e < EXTENTS; e++)
        search->sizes[e] = max64(1, min64(tiling->units[e], tiling->totals[e]));
}

/* About `factor` times the present size, such that the extent is cut evenly into whole units. It is
 * the present size only at the end of the range. */
static int64_t resized(const Search *search, int e, double factor)
{
    const int64_t total = search->trial->totals[e];
    const int64_t unit = search->trial->units[e];
    if (total <= unit)
        return search->sizes[e];
    const int64_t all = ceil_div(total, unit);
    const int64_t now = ceil_div(search->sizes[e], unit);
    const int64_t wanted = (int64_t)((double)now * factor);
    const int64_t blocks =
        factor > 1 ? max64(1, min64(ceil_div(all, max64(wanted, now + 1)), ceil_div(all, now) - 1))
                   : ceil_div(all, max64(1, wanted));
    return min64(total, ceil_div(all, blocks) * unit);
}

/* Lays out the present sizes with two of them changed, and gives the time. */
static double try_sizes(const Search *search, int e, int64_t size, int other, int64_t other_size)
{
    Tiling *trial = search->trial;
    for (int i = 0; i < EXTENTS; i++)
        trial->sizes[i] = i == e ? size : i == other ? other_size : search->sizes[i];
    return fal_tiling_lay_out(trial) ? fal_tiling_estimate(trial) : INFINITY;
}

static double try_present(const Search *search)
{
    return try_sizes(search, -1, 0, -1, 0);
}

static bool grow(Search *search, int64_t *hot)
{
    const Search before = *search;
    const double hot_before = (double)*hot;
    double best = 0;
    for (int e = 0; e < EXTENTS; e++) {
        const int64_t size = resized(&before, e, 2);
        if (size == before.sizes[e])
            continue;
        const double seconds = try_sizes(&before, e, size, -1, 0);
        const double gain = 1 - seconds / before.seconds;
        /* The constant stands for the tables and L1, which any growth fills. */
        const double worth = gain / fmax(0.1, (double)search->trial->hot / hot_before - 0.8);
        if (gain > LEAST_GAIN && worth > best) {
            best = worth;
            *search = before;
            search->sizes[e] = size;
            search->seconds = seconds;
            *hot = search->trial->hot;
        }
    }
    return best > 0;
}

/* One extent grows and another shrinks. If the two are the same, it does just one of these. */
static bool trade(Search *search)
{
    const double before = search->seconds;
    for (int grown = 0; grown < EXTENTS; grown++) {
        for (int shrunk = -1; shrunk < EXTENTS; shrunk++) {
            const int64_t larger = resized(search, grown, shrunk < 0 ? 1.2 : 1.5);
            const int64_t smaller = shrunk < 0 ? 0 : resized(search, shrunk, 0.7);
            const int64_t size = grown == shrunk ? smaller : larger;
            if (size == search->sizes[grown] || (shrunk >= 0 && smaller == search->sizes[shrunk]))
                continue;
            const double seconds = try_sizes(search, grown, size, shrunk, smaller);
            if (seconds < search->seconds * (1 - LEAST_GAIN)) {
                for (int e = 0; e < EXTENTS; e++)
                    search->sizes[e] = search->trial->sizes[e];
                search->seconds = seconds;
            }
        }
    }
    return search->seconds < before;
}

/* Weights that leave the cache pay only with more positions, and the reverse. So where no single
 * step helps, this takes a long one along two extents. */
static bool leap(Search *search)
{
    const Search before = *search;
    for (int e = POSITIONS; e < PHASES; e++) {
        for (int other = 0; other < EXTENTS; other++) {
            const int64_t size = resized(&before, e, LEAP);
            const int64_t other_size = resized(&before, other, LEAP);
            if (other == e || size == before.sizes[e] || other_size == before.sizes[other])
                continue;
            const double seconds = try_sizes(&before, e, size, other, other_size);
            if (seconds < search->seconds * (1 - LEAST_GAIN)) {
                for (int i = 0; i < EXTENTS; i++)
                    search->sizes[i] = search->trial->sizes[i];
                search->seconds = seconds;
            }
        }
    }
    return search->seconds < before.seconds;
}

static Search begin(const Shape *shape, const Machine *machine, const Method *method,
                    Tiling *tiling)
{
    *tiling = (Tiling){.shape = shape, .machine = *machine, .method = *method};
    Search search = {.trial = tiling, .seconds = INFINITY};
    set_extents(&search);
    return search;
}

/* Starts from the present sizes. If those don't fit, the time is infinite. */
static void climb(Search *search)
{
    search->seconds = try_present(search);
    if (isinf(search->seconds))
        return;
    for (int64_t hot = search->trial->hot; grow(search, &hot);)
        ;
    for (int round = 0; round < TRADING_ROUNDS && search->seconds > TRADING_SECONDS; round++)
        if (!trade(search) && !(search->seconds > LEAPING_SECONDS && leap(search)))
            break;
}

/* Blocks that first grow in channels may never find room for their taps. So plain sums that take
 * long get a second start, with all taps. */
static void search_sizes(Search *search)
{
    Search second = *search;
    climb(search);
    const double seconds = search->seconds * search->trial->machine.threads;
    if (isinf(seconds) || seconds < RESTARTING_SECONDS || search->trial->points > 1)
        return;
    bool differs = false;
    for (int e = TAPS; e < EXTENTS; e++) {
        differs |= second.sizes[e] < second.trial->totals[e];
        second.sizes[e] = second.trial->totals[e];
    }
    if (differs)
        climb(&second);
    if (second.seconds < search->seconds)
        *search = second;
}

/* ---- From a bucket to its sizes -------------------------------------------------------------- */

typedef struct {
    int32_t sizes[EXTENTS]; /* 0 if none fit */
} Remembered;
_Static_assert(sizeof(Remembered) <= MEMO_BYTES, "the sizes do not fit the memo");

static uint64_t hash_search(const Problem *problem, const Machine *machine, const Method *method)
{
    const int64_t fields[] = {machine->isa,      machine->cache_bytes, method->along,
                              method->prepacked, method->stacked,      method->budget,
                              method->max_k,     method->local,        method->bounded};
    uint64_t hash = fal_hash(0, problem, sizeof *problem);
    hash = fal_hash(hash, fields, sizeof fields);
    return fal_hash(hash, method->transforms, sizeof method->transforms);
}

static Remembered bucket_sizes(const Problem *rounded, Search *bucket)
{
    const uint64_t hash = hash_search(rounded, &bucket->trial->machine, &bucket->trial->method);
    Remembered found;
    if (fal_memo_recall(hash, &found, sizeof found))
        return found;
    search_sizes(bucket);
    for (int e = 0; e < EXTENTS; e++)
        found.sizes[e] = isinf(bucket->seconds) ? 0 : (int32_t)bucket->sizes[e];
    fal_memo_keep(hash, &found, sizeof found);
    return found;
}

/* The size that cuts an extent into at most so many even blocks of whole units. */
static int64_t even_size(const Tiling *tiling, int e, int64_t blocks)
{
    const int64_t unit = tiling->units[e];
    const int64_t units = ceil_div(ceil_div(tiling->totals[e], unit), max64(blocks, 1));
    return max64(1, min64(tiling->totals[e], units * unit));
}

/* Where an extent is shorter than the bucket's, blocks of the same size use the cache best, and the
 * same number of blocks suits the threads. This tries both, and between them. */
static void fit_sizes(Search *search, const Tiling *bucket, const Remembered *found)
{
    const Tiling *tiling = search->trial;
    int64_t fewest[EXTENTS];
    for (int e = 0; e < EXTENTS; e++) {
        fewest[e] = ceil_div(tiling->totals[e], max64(found->sizes[e], 1));
        search->sizes[e] = even_size(tiling, e, fewest[e]);
    }
    search->seconds = try_present(search);
    for (int e = 0; e < EXTENTS; e++) {
        const int64_t more = ceil_div(bucket->totals[e], max64(found->sizes[e], 1)) - fewest[e];
        int64_t tried = search->sizes[e];
        for (int step = 1; step <= FITTING_STEPS && more > 0; step++) {
            const int64_t size = even_size(tiling, e, fewest[e] + more * step / FITTING_STEPS);
            const double seconds = size == tried ? INFINITY : try_sizes(search, e, size, -1, 0);
            tried = size;
            if (seconds < search->seconds) {
                search->sizes[e] = size;
                search->seconds = seconds;
            }
        }
    }
}

double fal_tiling_search(const Problem *problem, const Shape *shape, const Machine *machine,
                         const Method *method, Tiling *tiling)
{
    const Problem rounded = fal_rounded_problem(problem);
    const Shape rounded_shape = fal_dense_shape(rounded);
    Tiling rounded_tiling;
    Search bucket = begin(&rounded_shape, machine, method, &rounded_tiling);
    const Remembered found = bucket_sizes(&rounded, &bucket);

    Search search = begin(shape, machine, method, tiling);
    if (found.sizes[0] > 0)
        fit_sizes(&search, &rounded_tiling, &found);
    if (isinf(search.seconds)) {
        set_extents(&search);
        search_sizes(&search);
    }
    return try_present(&search);
}
