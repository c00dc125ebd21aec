/* The cost model of the blocked GEMM. Vector work is counted in slots, the time of one
 * vector FMA. Other work, and traffic beyond L2, is counted in seconds. The coefficients are a
 * least-squares fit to times on one core, with AVX2 and with AVX-512. */
#include "plan/cost.h"
#include "cpu/stages/dense/microkernel.h"
#include "cpu/stages/dense/move.h"

#include <math.h>
#include <stdlib.h>

FITTED(FMA_SLOTS, 1);         /* an FMA, as the microkernel achieves it */
FITTED(SCALAR_SLOTS, 0.24);   /* what broadcasting a scalar adds to that */
FITTED(FAR_SLOTS, 0.19);      /* the same for a vector that L1 has lost */
FITTED(SPLIT_SLOTS, 0.76);    /* or that straddles two cache lines */
FITTED(ACC_SLOTS, 1.1);       /* storing an accumulator; twice this to add */
FITTED(VECTOR_SLOTS, 2.9);    /* moving a vector */
FITTED(SHUFFLE_SLOTS, 2.2);   /* a vector in one round of a transposition */
FITTED(TRANSFORM_SLOTS, 4.6); /* a vector in one axis's Winograd transform */
FITTED(LOCAL_SLOTS, 2);       /* the same for a local one */
FITTED(POINT_SLOTS, 1.2);     /* a vector on its way to or from L2 */

FITTED(LATENCY_SECONDS, 1.1e-9);  /* of an FMA */
FITTED(TILE_SECONDS, 9.3e-9);     /* starting and ending a microtile */
FITTED(GEMM_SECONDS, 14e-9);      /* starting a GEMM */
FITTED(PAIR_SECONDS, 0.43e-9);    /* an entry of a table */
FITTED(ELEMENT_SECONDS, 0.52e-9); /* moving an element alone */
FITTED(PAGE_SECONDS, 1.5e-9);     /* more, if the next lies in another page */
FITTED(LINE_SECONDS, 1.2e-9);     /* starting a line of a rectangle */
FITTED(RECT_SECONDS, 15e-9);      /* starting a rectangle */
FITTED(BOX_SECONDS, 150e-9);      /* finding and arranging a box */
FITTED(K_BLOCK_SECONDS, 300e-9);  /* finding a K block, and what it prefetches */
FITTED(WINDOW_SECONDS, 19e-9);    /* starting a window of a transform */
FITTED(SWEEP_SECONDS, 3e-9);      /* the same for a local one */
FITTED(RUN_SECONDS, 2.6e-9);      /* a jump in a tensor */

/* These are for one byte. */
FITTED(TENSOR_SECONDS, 0.037e-9); /* of a tensor */
FITTED(PACKED_SECONDS, 0.08e-9);  /* written to packed weights or partials */
FITTED(MISSED_SECONDS, 0.012e-9); /* of tiles that L2 has lost */
FITTED(STREAM_SECONDS, 0.02e-9);  /* of packed weights, behind a GEMM */
FITTED(COLD_SECONDS, 0.015e-9);   /* more, if L3 has lost them too */

/* What the fit takes a run to have of L1 and of L3. */
static const double L1_BYTES = 48 << 10;
static const double L3_BYTES = 24 << 20;

enum { PAGE_BYTES = 4096 };

/* L2 starts to lose lines once they fill this share of it. */
FITTED(SAFE_FILL, 0.3);

/* Tiles as large as the cache are this much slower, since they rarely have all of it. */
FITTED(CROWDING, 0.04);

static double slot_seconds(const Tiling *tiling)
{
    return fal_isa_facts(tiling->machine.isa)->fma_seconds;
}

typedef struct {
    int64_t m, n_vectors;
    int panel;
    double k;
} GemmSize;

/* A weight gradient's scalars are a pixel's channels. If a transform has filled few of them up to a
 * vector, each step of K takes this share of a new vector from L2 for each scalar. */
static double sparse_scalars(const Tiling *tiling)
{
    const int64_t sources = tiling->sizes[SOURCE_CHANNELS];
    const bool sparse =
        tiling->shape->writes_filter && tiling->points > 1 && sources < tiling->machine.lanes;
    return sparse ? 1 / (double)sources : 0;
}

static double panel_seconds(const Tiling *tiling, const GemmSize *gemm, int width)
{
    const IsaFacts *isa = fal_isa_facts(tiling->machine.isa);
    const double tiles = (double)ceil_div(gemm->m, microtile_m(isa->registers, width));
    const double rows = (double)gemm->m / tiles;
    const double far = fmin(1, gemm->k * width * isa->vector_bytes / L1_BYTES);
    const double vector =
        far * FAR_SLOTS * isa->l2_cost +
        (tiling->method.along == ALONG_POSITIONS ? SPLIT_SLOTS * isa->split_cost : 0);
    const double least = fmax(rows + width, LATENCY_SECONDS / isa->fma_seconds);
    const double scalar = SCALAR_SLOTS +
                          isa->narrow_cost * (1 - (double)width / MAX_PANEL_VECTORS) +
                          sparse_scalars(tiling) * FAR_SLOTS * isa->l2_cost;
    const double term = fmax(rows * width, least) * FMA_SLOTS + rows * scalar + width * vector;
    const double sum = ACC_SLOTS * (tiling->k_blocks > 1 ? 2 : 1);
    return tiles * ((gemm->k * term + rows * width * sum) * isa->fma_seconds + TILE_SECONDS);
}

static double gemm_seconds(const Tiling *tiling, const GemmSize *gemm)
{
    const int64_t panels = gemm->n_vectors / gemm->panel;
    const int rest = (int)(gemm->n_vectors % gemm->panel);
    return GEMM_SECONDS + (double)panels * panel_seconds(tiling, gemm, gemm->panel) +
           (rest > 0 ? panel_seconds(tiling, gemm, rest) : 0);
}

/* The share of its points that an axis's subfilters have, if some are short. */
static double share_of_points(const Tiling *tiling, int a)
{
    if (!has_short_subfilters(tiling, a))
        return 1;
    const int64_t subfilters = subfilter_count(tiling, a);
    return (double)(tiling->shape->axes[a].taps + subfilters) /
           (double)(subfilters * point_count(tiling->method.transforms[a]));
}

/* The lengths of a block's tiles, multiplied over the axes. */
typedef struct {
    int64_t sources, taps, positions, phases;
    double taps_of_phase, share_of_points;
} Volumes;

static Volumes count_volumes(const Tiling *tiling)
{
    Volumes volumes = {1, 1, 1, 1, 1, 1};
    for (int a = 0; a < GRID; a++) {
        const int64_t positions = tiling->sizes[POSITIONS + a];
        const int64_t taps = tiling->sizes[TAPS + a];
        volumes.sources *= fal_source_length(tiling, a, positions, taps);
        volumes.taps *= filter_length(tiling, a, taps);
        volumes.positions *= target_length(tiling, a, positions);
        volumes.phases *= tiling->sizes[PHASES + a];
        volumes.share_of_points *= share_of_points(tiling, a);
        volumes.taps_of_phase /= (double)tiling->shape->axes[a].spacing;
    }
    volumes.taps_of_phase *= (double)volumes.taps;
    return volumes;
}

/* All GEMMs of one block, with their tables. */
static double multiply_seconds(Tiling *tiling, const Volumes *volumes)
{
    const int64_t *sizes = tiling->sizes;
    const int64_t lanes = tiling->machine.lanes;
    GemmSize gemm = {volumes->positions, ceil_div(sizes[TARGET_CHANNELS], lanes), tiling->panel,
                     volumes->taps_of_phase * (double)sizes[SOURCE_CHANNELS]};
    int64_t count = tiling->points;
    if (tiling->shape->writes_filter) {
        gemm.m = volumes->taps * sizes[SOURCE_CHANNELS];
        gemm.k = (double)volumes->positions;
    }
    double share = 1; /* of the GEMMs */
    if (transforms_by_phase(tiling))
        share = volumes->share_of_points;
    else if (tiling->shape->writes_filter)
        gemm.m = (int64_t)ceil((double)gemm.m * volumes->share_of_points);
    else
        gemm.k *= volumes->share_of_points;
    if (tiling->method.along == ALONG_SOURCES) {
        gemm.m = sizes[TARGET_CHANNELS];
        gemm.n_vectors = ceil_div(sizes[SOURCE_CHANNELS], lanes);
        count = volumes->taps;
    } else if (tiling->method.along == ALONG_POSITIONS) {
        const int64_t rows = sizes[POSITIONS + INNER - 1];
        const int64_t taps =
            tiling->overhang > 0 ? tiling->overhang / tiling->source_steps[INNER].shift + 1 : 1;
        gemm.m = sizes[TARGET_CHANNELS] * taps;
        gemm.k /= (double)taps;
        gemm.n_vectors = fal_position_vectors(tiling, rows, sizes[POSITIONS + INNER]);
        gemm.panel = fal_panel_width(&tiling->machine, gemm.m, gemm.n_vectors);
        count = volumes->positions / sizes[POSITIONS + INNER] / (tiling->flat ? rows : 1);
    }
    const int registers = fal_isa_facts(tiling->machine.isa)->registers;
    tiling->steps = volumes->phases * count * ceil_div(gemm.n_vectors, gemm.panel) *
                    ceil_div(gemm.m, microtile_m(registers, gemm.panel));
    return (double)volumes->phases * ((double)count * share * gemm_seconds(tiling, &gemm) +
                                      gemm.k * PAIR_SECONDS + GEMM_SECONDS);
}

static double rect_seconds(const Tiling *tiling, const Move *move)
{
    const int lanes = tiling->machine.lanes;
    const Span *along = &move->spans[0];
    const double lines = (double)move->spans[1].count;
    const double vectors = (double)ceil_div(along->count, lanes);
    if (move->transposed) {
        const double squares = vectors * (double)ceil_div(move->spans[1].count, lanes);
        const double each = VECTOR_SLOTS + __builtin_ctz(lanes) * SHUFFLE_SLOTS;
        return RECT_SECONDS + squares * lanes * each * slot_seconds(tiling);
    }
    const bool far_apart = llabs(along->tensors[MOVED]) >= PAGE_BYTES / tiling->machine.real_bytes;
    const double element = ELEMENT_SECONDS + (far_apart ? PAGE_SECONDS : 0);
    const double alone = along->tensors[MOVED] == 1 ? 0 : (double)along->count * element;
    return RECT_SECONDS +
           lines * (LINE_SECONDS + vectors * VECTOR_SLOTS * slot_seconds(tiling) + alone);
}

/* The elements from the first to the last of a run that has no large gaps, and how many of them are
 * wanted. */
static double run_length(const Move *move, double gap, double *wanted)
{
    double length = 1;
    *wanted = 1;
    bool along_taken = false;
    for (int s = 1; s <= move->span_count; s++) {
        const bool along_next =
            !along_taken && (s == move->span_count ||
                             llabs(move->spans[0].tensors[MOVED]) <= move->spans[s].tensors[MOVED]);
        if (s == move->span_count && !along_next)
            break;
        const Span *span = &move->spans[along_next ? 0 : s];
        along_taken |= along_next;
        s -= along_next;
        const double stride = (double)llabs(span->tensors[MOVED]);
        if (span->count > 1 && stride > length + gap)
            break;
        length += stride * (double)(span->count - 1);
        *wanted *= (double)span->count;
    }
    return length;
}

/* The share of an image's blocks that are not moved, because GEMMs find them in the tensor. */
static double share_in_place(const Tiling *tiling, int factor, const Box *box)
{
    if (factor == FILTER)
        return 0;
    if (factor == TARGET && !tiling->shape->writes_filter)
        return fal_writes_in_place(tiling);
    double share = fal_move_is_needless(tiling, factor, box) ||
                   (factor == SOURCE && fal_reads_in_place(tiling));
    for (int a = 0; a < GRID && factor == SOURCE && share > 0; a++) {
        const int64_t step = tiling->sizes[POSITIONS + a] * tiling->shape->axes[a].stride;
        const int64_t padded = 2 * ceil_div(max64(tiling->shape->axes[a].before, 0), step);
        if (!trims_positions(tiling, a))
            share *= fmax(0, 1 - (double)padded / (double)tiling->blocks[POSITIONS + a]);
    }
    return share;
}

static double move_seconds(const Tiling *tiling, int factor, const Box *box, const Tile *tile)
{
    Move move;
    fal_move_arrange(tiling->shape, factor, box, tile, &move);
    double rects = 1;
    for (int s = 2; s < move.span_count; s++)
        rects *= (double)move.spans[s].count;
    const double elements = rects * (double)move.spans[0].count * (double)move.spans[1].count;
    const double size = (double)fal_type_size(tiling->machine.type);
    double wanted = 1;
    const double run = run_length(&move, LINE_BYTES / size, &wanted);
    const double moved = 1 - share_in_place(tiling, factor, box);
    return BOX_SECONDS + moved * rects * rect_seconds(tiling, &move) +
           elements / wanted * (run * size * TENSOR_SECONDS + RUN_SECONDS);
}

/* `windows` with `vectors` each, whose plain side has the transform's outputs, taps or points. */
static double transform_seconds(const Tiling *tiling, int factor, int64_t windows, int64_t vectors)
{
    if (tiling->points == 1)
        return 0;
    double transformed = 0;
    double size = tiling->points;
    for (int a = 0; a < GRID; a++) {
        const Winograd transform = tiling->method.transforms[a];
        if (transform.outputs == 1)
            continue;
        transformed += size;
        if (factor != SOURCE)
            size *= (double)(factor == FILTER ? transform.taps : transform.outputs) /
                    point_count(transform);
    }
    const double each = transformed * (tiling->method.local ? LOCAL_SLOTS : TRANSFORM_SLOTS) +
                        tiling->points * POINT_SLOTS * fal_isa_facts(tiling->machine.isa)->l2_cost;
    return BOX_SECONDS +
           (double)windows * ((tiling->method.local ? SWEEP_SECONDS : WINDOW_SECONDS) +
                              (double)vectors * each * slot_seconds(tiling));
}

static double source_seconds(const Tiling *tiling, const Volumes *volumes)
{
    const int64_t *sizes = tiling->sizes;
    Box box = {0, {[SOURCES] = {0, sizes[SOURCE_CHANNELS], 1}, {0, 1, 1}}};
    for (int a = 0; a < GRID; a++) {
        const int64_t step = tiling->source_steps[a].step;
        const int64_t length =
            fal_plain_source_length(tiling, a, sizes[POSITIONS + a], sizes[TAPS + a]);
        const int64_t inside = max64(1, ceil_div(tiling->shape->axes[a].source, step));
        box.ranges[a] = (Range){0, min64(length, inside), step};
    }
    const int64_t vectors = ceil_div(sizes[SOURCE_CHANNELS], tiling->machine.lanes);
    return move_seconds(tiling, SOURCE, &box, &tiling->plain[SOURCE]) +
           transform_seconds(tiling, SOURCE, volumes->sources, vectors) * volumes->share_of_points *
               (double)(transforms_by_phase(tiling) ? volumes->phases : 1);
}

static double target_seconds(const Tiling *tiling, const Volumes *volumes)
{
    const int64_t *sizes = tiling->sizes;
    Tile tile = tiling->plain[TARGET];
    Box box = {0, {[SOURCES] = {0, 1, 1}, {0, sizes[TARGET_CHANNELS], 1}}};
    double boxes = 1;
    for (int a = 0; a < GRID; a++) {
        const bool whole = interleaves_phases(tiling, a);
        box.ranges[a] = (Range){0, sizes[POSITIONS + a] * (whole ? sizes[PHASES + a] : 1),
                                whole ? 1 : tiling->shape->axes[a].spacing};
        tile.strides[a] = whole ? tile.phase_strides[a] : tile.strides[a];
        boxes *= whole ? 1 : (double)sizes[PHASES + a];
    }
    const int64_t vectors = ceil_div(sizes[TARGET_CHANNELS], tiling->machine.lanes);
    return boxes * move_seconds(tiling, TARGET, &box, &tile) +
           transform_seconds(tiling, TARGET, volumes->positions * volumes->phases, vectors) *
               (transforms_by_phase(tiling) ? volumes->share_of_points : 1);
}

static double filter_seconds(const Tiling *tiling, const Volumes *volumes)
{
    const int64_t *sizes = tiling->sizes;
    const int64_t targets = min64(sizes[TARGET_CHANNELS], filter_step(tiling));
    const int64_t sources = tiling->points > 1 ? tiling->staged : sizes[SOURCE_CHANNELS];
    Box box = {0, {[SOURCES] = {0, sources, 1}, {0, targets, 1}}};
    for (int a = 0; a < GRID; a++)
        box.ranges[a] = (Range){0, sizes[TAPS + a], 1};
    const double boxes = (double)ceil_div(sizes[TARGET_CHANNELS], targets) *
                         (double)sizes[SOURCE_CHANNELS] / (double)sources;
    return boxes * (move_seconds(tiling, FILTER, &box, &tiling->plain[FILTER]) +
                    transform_seconds(tiling, FILTER, volumes->taps, sources));
}

static double tiles_bytes(const Tiling *tiling, int factor)
{
    return (double)tiles_size(tiling, factor) * tiling->machine.real_bytes;
}

static Work filter_work(const Tiling *tiling, double block_seconds)
{
    const int64_t blocks = filter_blocks(tiling);
    return (Work){blocks * filter_slices(tiling),
                  (double)blocks * (block_seconds + tiles_bytes(tiling, FILTER) * PACKED_SECONDS)};
}

Work fal_filter_work(const Tiling *tiling)
{
    const Volumes volumes = count_volumes(tiling);
    return filter_work(tiling, filter_seconds(tiling, &volumes));
}

Work fal_reduction_work(const Tiling *tiling)
{
    const int64_t reals = tiling->results * tiles_size(tiling, FILTER);
    const double bytes = (double)(reals * tiling->splits) * tiling->machine.real_bytes;
    return (Work){ceil_div(reals, reduction_reals(tiling)), bytes * PACKED_SECONDS};
}

static double hot_bytes(const Tiling *tiling)
{
    return (double)tiling->hot * tiling->machine.real_bytes;
}

/* What a K block waits for the tiles and the packed weights that have left the caches. */
static double missed_seconds(const Tiling *tiling)
{
    const double cache = (double)tiling->machine.cache_bytes;
    const double hot = hot_bytes(tiling);
    const double streamed = tiling->method.prepacked ? tiles_bytes(tiling, FILTER) : 0;
    const double lost = fmin(1, fmax(0, (hot + streamed) / cache - SAFE_FILL));
    const double passed =
        fmin(1, fmax(0, (hot + streamed * (double)tiling->k_blocks) / cache - SAFE_FILL));
    const double cold = fmin(1, streamed * (double)filter_blocks(tiling) / L3_BYTES);
    const double l3_cost = fal_isa_facts(tiling->machine.isa)->l3_cost;
    return hot * lost * MISSED_SECONDS * l3_cost +
           streamed * passed * (STREAM_SECONDS + cold * COLD_SECONDS);
}

/* A thread keeps its tiles, and the packed weights of the blocks of targets that it works on. */
static double fetch_seconds(const Tiling *tiling)
{
    const Machine *machine = &tiling->machine;
    const double blocks = (double)(tiling->shape->groups * tiling->blocks[TARGET_CHANNELS]);
    const double packed = tiling->method.prepacked ? tiles_bytes(tiling, FILTER) : 0;
    const double weights = packed * (double)tiling->k_blocks * fmax(1, blocks / machine->threads);
    return fal_cpu_fetch_seconds(machine->isa, machine->threads,
                                 fmin(hot_bytes(tiling) + weights, (double)machine->cache_bytes));
}

/* The last block along an extent is smaller than the others. */
static double mean_fill(const Tiling *tiling, int first, int end)
{
    double fill = 1;
    for (int e = first; e < end; e++) {
        if (tiling->blocks[e] <= 1)
            continue;
        const int64_t unit = tiling->units[e];
        const int64_t rest = tiling->totals[e] % unit;
        /* A local transform's last piece has one point more than taps. */
        const double spared = tiling->method.local && e >= TAPS && rest > 0
                                  ? (double)(unit * (unit - rest)) / (double)(unit + 1)
                                  : 0;
        fill *= ((double)round_up(tiling->totals[e], unit) - spared) /
                ((double)tiling->blocks[e] * (double)tiling->sizes[e]);
    }
    return fill;
}

/* A block skips the taps that meet only zero padding. This is the share of the others. */
static double share_kept(const Tiling *tiling, int a)
{
    enum { MOST_TAPS = 8 }; /* more take too long to count, and a block would skip few */
    const ShapeAxis *axis = &tiling->shape->axes[a];
    const bool trims = trims_positions(tiling, a);
    if ((!trims && (tiling->shape->writes_filter || tiling->blocks[POSITIONS + a] <= 1)) ||
        !pads_with_zeros(tiling->shape) || tiling->method.transforms[a].outputs > 1 ||
        axis->before <= 0 || axis->stride * axis->spacing > 1 || axis->taps > MOST_TAPS)
        return 1;
    const int64_t size = trims ? 1 : tiling->sizes[POSITIONS + a];
    int64_t kept = 0;
    for (int64_t tap = 0; tap < axis->taps; tap++) {
        const int64_t enters = axis->before - tap * axis->dilation;
        const int64_t first = max64(enters, 0) / size * size;
        const int64_t end = round_up(min64(enters + axis->source, axis->target), size);
        kept += max64(min64(end, axis->target) - first, 0);
    }
    return (double)max64(kept, 1) / ((double)axis->taps * (double)axis->target);
}

double fal_least_estimate(const Problem *problem, const Machine *machine, const Method *method)
{
    double products = fal_problem_flops(problem) / 2;
    for (const Axis *axis = problem->axes; axis < problem->axes + AXES; axis++) {
        const int64_t first = ceil_div(axis->before, axis->stride);
        const int64_t last = floor_div(axis->before + axis->input - axis_reach(axis), axis->stride);
        const int64_t unpadded = min64(last + 1, axis->output) - first;
        products *= (double)max64(unpadded, 0) / (double)axis->output;
    }
    for (int a = 0; a < GRID; a++) {
        const Winograd transform = method->transforms[a];
        products *= (double)point_count(transform) / (transform.outputs * transform.taps);
    }
    const double slots = products / machine->lanes * (FMA_SLOTS + SCALAR_SLOTS / MAX_PANEL_VECTORS);
    return slots * fal_isa_facts(machine->isa)->fma_seconds / machine->threads;
}

double fal_tiling_estimate(Tiling *tiling)
{
    const Volumes volumes = count_volumes(tiling);
    const double targets = mean_fill(tiling, TARGET_CHANNELS, POSITIONS);
    const double positions = mean_fill(tiling, POSITIONS, SOURCE_CHANNELS);
    const double windows = mean_fill(tiling, SOURCE_CHANNELS, EXTENTS);
    const double filter = filter_seconds(tiling, &volumes) * targets * windows;
    const double target = target_seconds(tiling, &volumes) * targets * positions;
    double k_block = source_seconds(tiling, &volumes) * positions * windows +
                     multiply_seconds(tiling, &volumes) * targets * positions * windows;
    double fixed =
        K_BLOCK_SECONDS + missed_seconds(tiling); /* which trimming positions does not shorten */
    const int threads = tiling->machine.threads;
    double result = 0;
    double besides = 0;
    if (tiling->shape->writes_filter) {
        k_block += target;
        if (tiling->splits == 1)
            result = filter;
        else
            besides = fal_cpu_spread_seconds(threads, fal_reduction_work(tiling)) +
                      fal_cpu_spread_seconds(threads, filter_work(tiling, filter));
    } else {
        result = target;
        if (tiling->method.prepacked)
            besides = fal_cpu_spread_seconds(threads, filter_work(tiling, filter));
        else
            fixed += filter;
    }
    for (int a = 0; a < GRID; a++) {
        const double share = share_kept(tiling, a);
        k_block *= share;
        fixed *= trims_positions(tiling, a) ? 1 : share;
    }
    k_block += fixed;
    tiling->work.items = tiling->results * tiling->splits;
    tiling->work.seconds = (double)tiling->results *
                           ((double)round_up(tiling->k_blocks, tiling->splits) * k_block + result) *
                           (1 + CROWDING * hot_bytes(tiling) / (double)tiling->machine.cache_bytes);
    return fal_cpu_spread_seconds(threads, tiling->work) + besides + fetch_seconds(tiling);
}
