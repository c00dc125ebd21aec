/* The model counts what a warp's tile takes of the issue slots, of the L1 cache and of L2, and how
 * long the warp waits for its loads. The time is a soft maximum of those and of memory's. */
#include "cuda/engines/depthwise/tiling.h"

#include "base/integers.h"

#include <math.h>
#include <stdlib.h>

enum {
    LINE = 128,             /* bytes of an L1 cache line */
    SCHEDULERS = 4,         /* of a multiprocessor, from Volta on */
    ADDRESS_REGISTERS = 28, /* for addresses, bounds and counters */
    MAX_LIVE = 16,          /* values that the compiler loads or widens ahead of their only use */
    REDUCER_CHOICES = 6,    /* ways to cut the channels that are compared */
    MAX_TERMS = 4096, /* of a thread's serial sum, which then errs far below the contract's bound */
    MAX_WAVES = 4,    /* wave counts that are compared */
};

/* Instructions. */
FITTED(PER_TILE, 70);        /* to locate a tile, and for its epilogue */
FITTED(PER_WINDOW, 12);      /* for the loop over the windows */
FITTED(PER_ROW, 5.6);        /* for a row's address and bounds */
FITTED(PER_CHANNEL, 2);      /* for the address of each further channel, where they lie apart */
FITTED(PER_ACCESS, 2);       /* for a load or store, with its predicate */
FITTED(PER_ZEROED, 0.6);     /* for a register that is cleared before a predicated load */
FITTED(PER_REDUCED, 8);      /* for an accumulator that a reducer adds up */
FITTED(PER_NORMALISED, 0.5); /* for an element beside its input norm, to keep the padding */
FITTED(PER_SPECIAL, 2);      /* for a special function in that norm's activation */

FITTED(SKIPPING_SLOWDOWN, 1.3); /* of a kernel whose FMAs are predicated on their weights */
FITTED(BORDER_SLOWDOWN, 1.7);   /* of one that looks for the copies of its pixels */

/* Cycles of a multiprocessor. */
FITTED(L2_READ_SECTOR, 0.6);  /* to read a sector from L2 */
FITTED(L2_WRITE_SECTOR, 1.3); /* to write one */
FITTED(MEMORY_LATENCY, 980);  /* of a tile's first loads */
FITTED(CACHE_LATENCY, 400);   /* of each later batch of loads */

FITTED(ISSUE_SHARE, 0.78);     /* of the schedulers' cycles, in which they issue */
FITTED(PER_UNROLLED, 1.9e-5);  /* slowdown by each unrolled instruction, which warps must fetch */
FITTED(TAIL, 0.5);             /* the idle end of a grid, in waves or in a reducer's tiles */
FITTED(RUN_OVERHEAD_BYTES, 8); /* what a run of channels costs even if it is whole sectors */

/* What a later choice must gain to replace an earlier one. */
static const double BETTER_SCORE = 1.02, BETTER_TIME = 0.98;

static double least(double a, double b)
{
    return a < b ? a : b;
}

static double most(double a, double b)
{
    return a > b ? a : b;
}

/* What a thread does for one row of a form. */
typedef struct {
    int elements, accesses, registers;
} RowWork;

static RowWork row_work(const DepthwisePass *pass, const RowForm *form, int used)
{
    RowWork work = {.elements = used * form->channels};
    if (form->order == ORDER_FIRST) {
        const int vectors = (int)(floor_div(form->low + form->slots - 1, form->width) -
                                  floor_div(form->low, form->width) + 1);
        work.accesses = form->channels * (int)min64(vectors, used);
    } else {
        work.accesses = work.elements / form->width;
    }
    work.registers = (int)max64(work.accesses, (work.elements * pass->element_bytes + 6) / 4);
    return work;
}

static double row_instructions(const DepthwisePass *pass, const RowForm *form, const RowWork *work)
{
    const bool addressed = form->padding_mode != PAD_ZEROS || form->step == 0;
    return PER_ROW + PER_ACCESS * (work->accesses * (1 + addressed)) +
           (form->order != ORDER_LAST) * PER_CHANNEL * (form->channels - 1) +
           PER_ZEROED * work->registers + (pass->element_bytes == 2) * work->elements;
}

static int target_rows(const Tiling *tiling)
{
    return tiling->axes[DEPTH].map.tile * tiling->axes[HEIGHT].map.tile;
}

Registers fal_depthwise_registers(const DepthwisePass *pass, const Tiling *tiling)
{
    const AxisMap *z = &tiling->axes[DEPTH].map;
    const AxisMap *y = &tiling->axes[HEIGHT].map;
    const AxisTiling *x = &tiling->axes[WIDTH];
    const RowWork row = row_work(pass, &tiling->forms[ROW_SOURCE], x->used);
    const int tile = target_rows(tiling) * x->map.tile * tiling->tile_c;

    /* Weights are live from their first row to their last. */
    int weights = tiling->window_weights;
    if (!pass->weight_grad && z->window_taps > 1 && z->tile > 1)
        weights = weights / z->window_taps * (int)min64(z->window_taps, z->tile);
    else if (!pass->weight_grad)
        weights = weights / (z->window_taps * y->window_taps) * (int)min64(y->window_taps, y->tile);
    if (!pass->weight_grad && target_rows(tiling) == 1)
        weights = (int)min64(weights, MAX_LIVE);
    const int widened = pass->element_bytes == 2 ? (int)min64(row.elements, MAX_LIVE) : 0;
    return (Registers){
        .fixed = ADDRESS_REGISTERS + (tile + weights) * pass->sum_bytes / 4 + widened,
        .per_row = row.registers,
        .rows = tiling->axes[DEPTH].used * tiling->axes[HEIGHT].used,
    };
}

/* One load or store of a warp. Its lanes form runs, whose addresses are `stride` bytes apart. */
typedef struct {
    double run, stride;
} WarpAccess;

static WarpAccess warp_access(const DepthwisePass *pass, const Tiling *tiling, int which,
                              int64_t c_tiles)
{
    const int64_t *strides = pass->problem.layouts[pass->roles[which]].strides;
    const AxisMap *x = &tiling->axes[WIDTH].map;
    const double bytes = pass->element_bytes;
    const double scale = which == ROW_SOURCE ? (double)x->scale / x->divisor : 1;
    const double tile = x->spacing > 1 ? 1 : x->tile;
    const double along = tile * scale * (double)llabs(strides[SPATIAL + WIDTH]) * bytes;
    const double row = (double)(x->spacing > 1 ? x->spacing : tiling->digits[DIGIT_NEAR_X]);
    if (!pass->channels_inner)
        return (WarpAccess){least(row, WARP), along};

    const int32_t *config = tiling->config.values;
    const double channels = which == ROW_SOURCE
                                ? tiling->tile_c * (double)pass->sources / (double)pass->targets
                                : config[FIELD_GROUPS] * config[FIELD_TARGETS];
    const double across = channels * (double)llabs(strides[CHANNEL]) * bytes;
    const bool continues = along <= across * (double)c_tiles;
    return (WarpAccess){least((double)c_tiles * (continues ? row : 1), WARP), across};
}

/* The aligned blocks of `unit` bytes that one access of a warp touches. */
static double touched(const WarpAccess *access, double unit)
{
    const double bytes = access->run * access->stride;
    const int64_t whole = (int64_t)bytes;
    const double alignment = least((double)(whole & -whole), unit);
    return WARP / access->run * least(access->run, most(1, 1 + (bytes - alignment) / unit));
}

/* How many times the blocks together fetch each element of the source from L2. */
static double refetches(const DepthwisePass *pass, const Tiling *tiling, double tiles_in_block)
{
    static const int axis_of[DIGITS] = {WIDTH, DEPTH, HEIGHT, WIDTH, HEIGHT, DEPTH};
    double sides[AXES] = {1, 1, 1};
    for (int digit = 0; digit < DIGITS && tiles_in_block > 1; digit++) {
        const double taken = least(tiles_in_block, (double)tiling->digits[digit]);
        sides[axis_of[digit]] *= taken;
        tiles_in_block /= taken;
    }
    double times = 1;
    for (int a = 0; a < AXES; a++) {
        const AxisMap *map = &tiling->axes[a].map;
        if (map->taps == 1 || sides[a] >= (double)tiling->axes[a].tiles)
            continue;
        const bool apart = pass->weight_grad && map->window_taps == 1;
        const double span = most(1, sides[a] / map->spacing) * map->tile * map->spacing;
        const double border = (map->taps - 1.0) * map->dilation / (span * map->scale);
        times *= apart ? 1 : least(1 + border, map->taps);
    }
    return times;
}

/* The channel tiles of a block in the weight gradient: they should waste few threads and
 * sectors. */
static int choose_reducer_c_tiles(const DepthwisePass *pass, const Tiling *tiling)
{
    if (!pass->channels_inner)
        return 1;
    int best = 1;
    double best_score = 0;
    const int64_t fewest = ceil_div(tiling->c_tiles, 2 * (int64_t)WARP);
    for (int64_t reducers = fewest; reducers < fewest + REDUCER_CHOICES; reducers++) {
        const int count = (int)ceil_div(tiling->c_tiles, reducers);
        const int bytes = count * tiling->tile_c * pass->element_bytes;
        const int peers = tiling->threads / count;
        const double busy = (double)tiling->c_tiles * peers / (double)reducers;
        const double score =
            busy * bytes /
            (bytes + (bytes % SECTOR_BYTES && reducers > 1 ? SECTOR_BYTES : RUN_OVERHEAD_BYTES));
        if (score > best_score * BETTER_SCORE) {
            best = count;
            best_score = score;
        }
    }
    return best;
}

/* How the tiles are distributed over the warps. */
typedef struct {
    double tiles;  /* that warps take, together */
    double serial; /* on the critical path: those of one warp, over all waves */
} Distribution;

static Distribution distribute_tiles(const DepthwisePass *pass, const Tiling *tiling,
                                     Estimate *estimate)
{
    const int32_t *config = tiling->config.values;
    const double places = (double)pass->chip->multiprocessors * config[FIELD_BLOCKS];
    estimate->blocks = ceil_div(tiling->tiles * tiling->c_tiles, tiling->threads);
    const double blocks = (double)estimate->blocks;
    return (Distribution){blocks * config[FIELD_WARPS], most(1, blocks / places + TAIL)};
}

/* Chooses split-K for the weight gradient so that the last wave of blocks is nearly full.
 * `reduction` is the cost of a reducer's last step, in tiles. */
static Distribution distribute_splits(const DepthwisePass *pass, const Tiling *tiling,
                                      double reduction, Estimate *estimate)
{
    const int32_t *config = tiling->config.values;
    const int c_tiles = estimate->reducer_c_tiles;
    const int reducers_in_block = pass->channels_inner ? 1 : config[FIELD_WARPS];
    const int peers = tiling->threads / reducers_in_block / c_tiles;
    const int64_t places =
        (int64_t)pass->chip->multiprocessors * config[FIELD_BLOCKS] * reducers_in_block;
    const int64_t weight_tiles = tiling->windows * ceil_div(tiling->c_tiles, c_tiles);
    const int64_t steps = ceil_div(tiling->tiles, peers);
    const int terms = target_rows(tiling) * tiling->axes[WIDTH].map.tile;
    const int64_t fewest = ceil_div(steps, MAX_TERMS / terms);

    Distribution best = {0, INFINITY};
    const int64_t first_waves = ceil_div(weight_tiles * fewest, places);
    for (int64_t waves = first_waves; waves < first_waves + MAX_WAVES; waves++) {
        const int64_t each = ceil_div(steps, waves * places / weight_tiles);
        const int64_t splits = ceil_div(steps, each);
        const double serial =
            (double)ceil_div(weight_tiles * splits, places) * ((double)each + reduction);
        if (serial < best.serial * BETTER_TIME) {
            estimate->splits = splits;
            estimate->blocks = ceil_div(weight_tiles * splits, reducers_in_block);
            best = (Distribution){(double)(estimate->blocks * config[FIELD_WARPS]) *
                                      ((double)each + reduction),
                                  serial};
        }
    }
    return best;
}

/* What a warp's tile takes. In the weight gradient each window counts as a tile. */
typedef struct {
    double instructions, unrolled, lines, written_sectors, waits;
} TileWork;

static TileWork tile_work(const DepthwisePass *pass, const Tiling *tiling, const Estimate *estimate)
{
    const RowForm *forms = tiling->forms;
    const int64_t c_tiles = pass->weight_grad ? estimate->reducer_c_tiles : tiling->c_tiles;
    const WarpAccess source = warp_access(pass, tiling, ROW_SOURCE, c_tiles);
    const WarpAccess target = warp_access(pass, tiling, ROW_TARGET, c_tiles);
    const RowWork source_row = row_work(pass, &forms[ROW_SOURCE], tiling->axes[WIDTH].used);
    const RowWork target_row = row_work(pass, &forms[ROW_TARGET], forms[ROW_TARGET].slots);
    const double rows = tiling->axes[DEPTH].used * tiling->axes[HEIGHT].used;

    double windows = pass->weight_grad ? 1 : (double)tiling->windows;
    double fmas = tiling->tile_c * tiling->config.values[FIELD_SOURCES];
    for (int a = 0; a < AXES; a++) {
        const AxisMap *map = &tiling->axes[a].map;
        fmas *= tiling->axes[a].fmas;
        windows /= map->dynamic ? map->divisor : 1;
    }

    const bool packed = tiling->config.values[FIELD_PACKED];
    double weight_loads = packed ? (double)weight_chunks(pass, tiling) : tiling->window_weights;
    weight_loads *= !pass->weight_grad;
    const double tiles_in_plane = (double)tiling->tiles / (double)pass->problem.batch;
    const double in_warp =
        least(WARP, pass->channels_inner ? (double)c_tiles : 1 + WARP / tiles_in_plane);
    const double weight_step =
        packed ? CHUNK_BYTES
               : (double)tiling->windows * tiling->window_weights * pass->element_bytes;
    const double weight_lines = least(in_warp, most(1, in_warp * weight_step / LINE));

    const double accesses = (double)target_rows(tiling) * target_row.accesses;
    const double per_tile =
        PER_TILE + target_rows(tiling) * row_instructions(pass, &forms[ROW_TARGET], &target_row);
    const double normalising =
        has_input_norm(&pass->problem)
            ? PER_NORMALISED +
                  fal_input_norm_instructions(pass->problem.input_activation, PER_SPECIAL)
            : 0;
    const double per_window = PER_WINDOW + fmas * pass->sum_bytes / 4 +
                              weight_loads * (2 - packed) +
                              rows * row_instructions(pass, &forms[ROW_SOURCE], &source_row) +
                              rows * source_row.elements * normalising;
    return (TileWork){
        .instructions = per_tile + windows * per_window,
        .unrolled = per_tile + per_window,
        .lines = accesses * touched(&target, LINE) +
                 windows * (rows * source_row.accesses * touched(&source, LINE) +
                            weight_loads * weight_lines),
        .written_sectors = pass->weight_grad ? 0 : accesses * touched(&target, SECTOR_BYTES),
        .waits = windows * rows / (estimate->ahead + 1),
    };
}

static double tensor_bytes(const DepthwisePass *pass, int which)
{
    const int64_t *size = which == ROW_SOURCE ? pass->source_size : pass->target_size;
    const int64_t channels = which == ROW_SOURCE ? pass->sources : pass->targets;
    return (double)(pass->problem.batch * pass->problem.groups) * (double)channels *
           (double)(size[DEPTH] * size[HEIGHT] * size[WIDTH]) * pass->element_bytes;
}

Estimate fal_depthwise_estimate(const DepthwisePass *pass, const Tiling *tiling)
{
    const Chip *chip = pass->chip;
    const int32_t *config = tiling->config.values;
    const Registers registers = fal_depthwise_registers(pass, tiling);
    const int spare = register_limit(tiling->threads * config[FIELD_BLOCKS]) - registers.fixed;
    Estimate estimate = {
        .ahead = (int)max64(0, min64(spare / registers.per_row, registers.rows) - 1),
        .reducer_c_tiles = pass->weight_grad ? choose_reducer_c_tiles(pass, tiling) : 0,
    };
    const TileWork work = tile_work(pass, tiling, &estimate);
    const double reduction =
        (PER_TILE + PER_REDUCED * tiling->window_weights) / work.instructions + TAIL;
    const Distribution distribution = pass->weight_grad
                                          ? distribute_splits(pass, tiling, reduction, &estimate)
                                          : distribute_tiles(pass, tiling, &estimate);

    const double source = tensor_bytes(pass, ROW_SOURCE);
    const double target = tensor_bytes(pass, ROW_TARGET);
    const double sharing = pass->weight_grad ? estimate.reducer_c_tiles : (double)tiling->c_tiles;
    double fetched =
        source * refetches(pass, tiling, tiling->threads / (pass->channels_inner ? sharing : 1));
    if (!pass->channels_inner)
        fetched *= (double)pass->targets / config[FIELD_TARGETS];
    if (pass->weight_grad)
        fetched = (fetched * config[FIELD_SOURCES] / (double)pass->sources + target) *
                  (double)tiling->windows;

    const double tiles = distribution.tiles / chip->multiprocessors;
    const double issue = tiles * work.instructions / SCHEDULERS / ISSUE_SHARE;
    const double l1 = tiles * work.lines;
    const double l2 = fetched / SECTOR_BYTES / chip->multiprocessors * L2_READ_SECTOR +
                      tiles * work.written_sectors * L2_WRITE_SECTOR;
    const double memory = (source + target) / chip->bandwidth * chip->clock;
    const double latency = distribution.serial *
                           (MEMORY_LATENCY + (work.waits - 1) * CACHE_LATENCY + work.instructions);
    const double cycles =
        sqrt(sqrt(fourth(issue) + fourth(l1) + fourth(l2) + fourth(memory) + fourth(latency)));
    const int launches = 1 + (pass->weight_grad || config[FIELD_PACKED]);
    const bool accumulates = pass->backward && pass->problem.padding_mode != FAL_PAD_ZEROS;
    const double slowdown = (pass->problem.skips_zero_taps ? SKIPPING_SLOWDOWN : 1) *
                            (accumulates ? BORDER_SLOWDOWN : 1);
    estimate.seconds = slowdown * cycles * (1 + PER_UNROLLED * work.unrolled) / chip->clock +
                       launches * chip->launch_seconds;
    return estimate;
}
