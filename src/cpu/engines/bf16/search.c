/* The search for a block's sizes. It varies the number of blocks along each extent, for the bucket
 * of the problem's size. The numbers are remembered, and serve all sizes in that bucket. */
#include "base/hash.h"
#include "cpu/engines/bf16/tiling.h"
#include "tune/memo.h"
#include "tune/rounded.h"

#include <math.h>

enum { PATIENCE = 2, TRADING_ROUNDS = 6 };

typedef struct {
    int64_t blocks[BOX_DIMS];
} Cut;
_Static_assert(sizeof(Cut) <= MEMO_BYTES, "a cut does not fit the memo");

typedef struct {
    Cut cut;
    double seconds; /* infinite if the sizes break a limit */
    double score;   /* the time, raised as the scratch memory outgrows its budget */
    bool fits;
} Rating;

/* Channels come in whole slabs, and long rows in whole cache lines. */
static int64_t block_size(const Tiling *whole, int e, int64_t blocks)
{
    const int64_t size = ceil_div(whole->totals[e], max64(blocks, 1));
    const bool in_lines = e >= GRID || (e == INNER && blocks > 1 && size > 3 * (int64_t)SLAB);
    return min64(in_lines ? round_up(size, SLAB) : size, whole->sizes[e]);
}

static Rating rate(const Tiling *whole, Cut cut, Tiling *tiling)
{
    for (int e = 0; e < BOX_DIMS; e++)
        tiling->sizes[e] =
            block_size(whole, e, e == SOURCES && is_merged(whole) ? 1 : cut.blocks[e]);
    const bool valid = fal_bf16_lay_out(tiling);
    for (int e = 0; e < BOX_DIMS; e++)
        cut.blocks[e] = tiling->blocks[e];
    if (tiling->scratch == INT64_MAX)
        return (Rating){cut, INFINITY, INFINITY, false};
    const double seconds = fal_bf16_estimate(tiling);
    const double bytes =
        (double)tiling->scratch + (tiling->splits > 1 ? (double)tiling->sums_bytes : 0);
    const double excess =
        fmax(bytes / (double)tiling->method.budget, (double)tiling->flat / MAX_POSITIONS);
    return (Rating){cut, valid ? seconds : INFINITY, seconds * sqrt(fmax(1, excess)),
                    valid && excess <= 1};
}

static bool improves(const Rating *rating, const Rating *best)
{
    return isfinite(rating->seconds) && rating->score < best->score;
}

/* From the whole problem on, it halves the extent that does best, until that no longer gains. */
static Rating halve(const Tiling *whole, Tiling *tiling)
{
    Rating present = rate(whole, (Cut){{0}}, tiling);
    Rating best = {.seconds = INFINITY, .score = INFINITY};
    for (int idle = 0; idle <= PATIENCE; idle += present.fits) {
        if (improves(&present, &best)) {
            best = present;
            idle = 0;
        }
        const Cut from = present.cut;
        bool found = false;
        for (int e = 0; e < BOX_DIMS; e++) {
            Cut cut = from;
            cut.blocks[e] *= 2;
            if (block_size(whole, e, cut.blocks[e]) == block_size(whole, e, from.blocks[e]))
                continue;
            const Rating rating = rate(whole, cut, tiling);
            if (rating.cut.blocks[e] > from.blocks[e] && (!found || rating.score < present.score)) {
                present = rating;
                found = true;
            }
        }
        if (!found)
            break;
    }
    return best;
}

/* Cuts one extent finer, another coarser, or both. */
static bool trade(const Tiling *whole, Tiling *tiling, double factor, Rating *best)
{
    const double before = best->score;
    for (int finer = -1; finer < BOX_DIMS; finer++) {
        for (int coarser = -1; coarser < BOX_DIMS; coarser++) {
            Cut cut = best->cut;
            if (finer == coarser || (finer >= 0 && cut.blocks[finer] == whole->totals[finer]) ||
                (coarser >= 0 && cut.blocks[coarser] == 1))
                continue;
            if (finer >= 0)
                cut.blocks[finer] = (int64_t)ceil((double)cut.blocks[finer] * factor);
            if (coarser >= 0)
                cut.blocks[coarser] = (int64_t)((double)cut.blocks[coarser] / factor);
            const Rating rating = rate(whole, cut, tiling);
            if (improves(&rating, best))
                *best = rating;
        }
    }
    return best->score < before;
}

static Cut search(const Tiling *whole)
{
    Tiling tiling = *whole;
    Rating best = halve(whole, &tiling);
    bool gains = isfinite(best.seconds);
    for (int round = 0; round < TRADING_ROUNDS && gains; round++) {
        gains = trade(whole, &tiling, 2, &best);
        gains |= trade(whole, &tiling, 1.25, &best);
    }
    return best.cut;
}

static Cut bucket_cut(const Problem *problem, const Method *method)
{
    const Problem rounded = fal_rounded_problem(problem);
    const int64_t fields[] = {method->unit, method->inner_taps, method->prepacked, method->budget};
    const uint64_t hash = fal_hash(fal_hash(1, &rounded, sizeof rounded), fields, sizeof fields);
    Cut cut;
    if (!fal_memo_recall(hash, &cut, sizeof cut)) {
        const Shape shape = fal_dense_shape(rounded);
        const Tiling whole = fal_bf16_tiling(&shape, method);
        cut = search(&whole);
        fal_memo_keep(hash, &cut, sizeof cut);
    }
    return cut;
}

double fal_bf16_search(const Problem *problem, const Shape *shape, const Method *method,
                       Tiling *tiling)
{
    const Tiling whole = fal_bf16_tiling(shape, method);
    *tiling = whole;
    Rating rating = rate(&whole, bucket_cut(problem, method), tiling);
    if (isinf(rating.seconds)) /* the bucket's axes may be joined or ordered in another way */
        rating = rate(&whole, search(&whole), tiling);
    return rating.seconds;
}
