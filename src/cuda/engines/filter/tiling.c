#include "cuda/engines/filter/tiling.h"

#include "base/integers.h"
#include "cuda/engines/filter/params.h"
#include "cuda/runtime/kernel.h"

#include <math.h>

enum {
    CHUNK_BYTES = 16,
    MAX_UNIT_CHUNKS = 12,        /* of weights, in a thread's registers */
    MAX_UNIT_LENGTH = 20,        /* along an axis, which bounds a row's registers and the code */
    MAX_STAGE_TAPS = 4096,       /* that a serial float32 sum adds well within the contract */
    MAX_SHARED_BYTES = 48 << 10, /* that a kernel may declare */
};

/* From the kernel's instructions. bench/filters.py sets the estimates beside measured times. */
FITTED(CHUNK_INSTRUCTIONS, 35);   /* to find a chunk, load it, and put it in shared memory */
FITTED(ELEMENT_INSTRUCTIONS, 6);  /* for an element that is loaded or stored alone */
FITTED(THREAD_INSTRUCTIONS, 400); /* to find the tile and its rows, and to store */
FITTED(STAGE_SECONDS, 1.5e-6);    /* the latency of a stage's loads */
FITTED(L2_SPEEDUP, 1.7);          /* over the memory's bandwidth */
FITTED(ROW_START_BYTES, 24);      /* the cost of a tile's row, beyond its own bytes */

static const double WARP_INSTRUCTIONS = 4; /* that a multiprocessor issues in a cycle */
static const double CHUNK_CYCLES = 4;      /* for a warp's chunks to leave shared memory */

/* The chunks and weights that a thread reads from shared memory, in cycles, for some taps. */
static double unit_cycles(const FilterTiling *tiling, int64_t height, int64_t width)
{
    const int64_t chunks =
        ceil_div(tiling->lead + tiling->chunk + (width - 1) * tiling->dilation, tiling->chunk);
    return CHUNK_CYCLES * (double)((tiling->rows + height - 1) * chunks) + (double)(height * width);
}

/* The same for a plane of the filter. */
static double plane_cycles(const Problem *problem, const FilterTiling *tiling, int height,
                           int width)
{
    const int64_t rows = problem->axes[HEIGHT].taps;
    const int64_t columns = problem->axes[WIDTH].taps;
    /* How many units there are of which size: the whole ones, and the rest. */
    const int64_t heights[2][2] = {{rows / height, height}, {rows % height > 0, rows % height}};
    const int64_t widths[2][2] = {{columns / width, width}, {columns % width > 0, columns % width}};
    double cycles = 0;
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++)
            cycles += (double)(heights[i][0] * widths[j][0]) *
                      unit_cycles(tiling, heights[i][1], widths[j][1]);
    return cycles;
}

/* The one that reads least from shared memory. Several in a row must each start at a chunk. */
static void choose_unit(const Problem *problem, FilterTiling *tiling)
{
    const int64_t columns = problem->axes[WIDTH].taps;
    const int64_t rows = tiling->flat ? 1 : min64(problem->axes[HEIGHT].taps, MAX_UNIT_LENGTH);
    const int64_t longest =
        max64((MAX_UNIT_LENGTH + tiling->dilation - 1) / tiling->dilation, tiling->chunk);
    double least = INFINITY;
    for (int width = (int)min64(columns, longest); width > 0; width--) {
        if (width < columns && width % tiling->chunk != 0)
            continue;
        const int height = (int)min64(rows, MAX_UNIT_CHUNKS * tiling->chunk / width);
        const double cycles = plane_cycles(problem, tiling, height, width);
        if (cycles < least) {
            least = cycles;
            tiling->unit[DEPTH] = 1;
            tiling->unit[HEIGHT] = height;
            tiling->unit[WIDTH] = width;
        }
    }
}

static double stage_taps(const FilterTiling *tiling)
{
    return (double)tiling->stage[DEPTH] * tiling->stage[HEIGHT] * tiling->stage[WIDTH];
}

static double tile_rows(const FilterTiling *tiling)
{
    return ((double)tiling->tile[DEPTH] + tiling->stage[DEPTH] - 1) *
           ((double)tiling->tile[HEIGHT] + tiling->stage[HEIGHT] - 1);
}

static double tile_chunks(const FilterTiling *tiling)
{
    const int64_t width = (int64_t)tiling->lead + tiling->tile[WIDTH] +
                          (int64_t)(tiling->stage[WIDTH] - 1) * tiling->dilation;
    return tile_rows(tiling) * (double)ceil_div(width, tiling->chunk);
}

static double shared_bytes(const FilterTiling *tiling)
{
    const double table = ceil(tile_rows(tiling) * sizeof(int64_t) / CHUNK_BYTES);
    return (tile_chunks(tiling) + table + ceil(stage_taps(tiling) / tiling->chunk)) * CHUNK_BYTES;
}

/* Halves the stage, in whole units, where that saves most, until it fits. */
static bool choose_stage(const Problem *problem, FilterTiling *tiling)
{
    for (int a = 0; a < AXES; a++)
        tiling->stage[a] = (int)problem->axes[a].taps;
    while (shared_bytes(tiling) > MAX_SHARED_BYTES || stage_taps(tiling) > MAX_STAGE_TAPS) {
        FilterTiling best = *tiling;
        for (int a = 0; a < AXES; a++) {
            FilterTiling halved = *tiling;
            halved.stage[a] = (int)round_up(ceil_div(tiling->stage[a], 2), tiling->unit[a]);
            if (shared_bytes(&halved) < shared_bytes(&best))
                best = halved;
        }
        if (shared_bytes(&best) == shared_bytes(tiling))
            return false;
        *tiling = best;
    }
    return true;
}

static bool has_vectors(const Problem *problem, Role role, int chunk)
{
    return fal_dense_vector(&problem->layouts[role], SPATIAL + WIDTH) >= chunk;
}

bool fal_filter_tiling(const Problem *problem, const Config *config, FilterTiling *tiling)
{
    const int chunk = CHUNK_BYTES / (int)sum_size(problem);
    *tiling = (FilterTiling){
        .rows = config->values[FIELD_ROWS],
        .flat = config->values[FIELD_FLAT],
        .loads_vectors = has_vectors(problem, INPUT, chunk),
        .stores_vectors = has_vectors(problem, OUTPUT, chunk) && !has_epilogue(problem),
        .chunk = chunk,
        .dilation = (int)problem->axes[WIDTH].dilation,
        .blocks = problem->batch * problem->groups * problem->out_channels,
    };
    tiling->lead = tiling->loads_vectors ? (int)modulo(-problem->axes[WIDTH].before, chunk) : 0;
    for (int a = 0; a < AXES; a++) {
        tiling->threads[a] = config->values[a];
        tiling->tile[a] = tiling->threads[a] * (a == WIDTH ? chunk : 1) *
                          (a == (tiling->flat ? WIDTH : HEIGHT) ? tiling->rows : 1);
        tiling->tiles[a] = ceil_div(problem->axes[a].output, tiling->tile[a]);
        tiling->blocks *= tiling->tiles[a];
    }
    choose_unit(problem, tiling);
    return tiling->blocks <= MAX_BLOCKS && choose_stage(problem, tiling);
}

/* The bytes that L2 moves for an element of a row. */
static double moved_bytes(const Problem *problem, Role role)
{
    const double apart = fabs((double)problem->layouts[role].strides[SPATIAL + WIDTH]);
    return fmin(fmax(apart, 1) * (double)fal_type_size(problem->type), SECTOR_BYTES);
}

double fal_filter_seconds(const Problem *problem, const FilterTiling *tiling, const Chip *chip)
{
    double stages = 1;
    for (int a = 0; a < AXES; a++)
        stages *= (double)ceil_div(problem->axes[a].taps, tiling->stage[a]);
    const double warps = (double)FILTER_THREADS / WARP;
    const double outputs = (double)tiling->rows * tiling->chunk;
    const double chunks = stages * tile_chunks(tiling) / FILTER_THREADS;
    const double fmas = outputs * (double)fal_problem_taps(problem);
    const double rate = problem->type == FAL_FLOAT64 ? chip->rates.float64 : chip->rates.float32;
    const double reads = (double)problem->axes[DEPTH].taps *
                         plane_cycles(problem, tiling, tiling->unit[HEIGHT], tiling->unit[WIDTH]);
    const double alone = (tiling->loads_vectors ? 0 : chunks * tiling->chunk) +
                         (tiling->stores_vectors ? 0 : outputs);
    const double others = THREAD_INSTRUCTIONS + CHUNK_INSTRUCTIONS * chunks +
                          ELEMENT_INSTRUCTIONS * alone + reads / CHUNK_CYCLES;
    const double issue = warps * (fmas * WARP / rate + others / WARP_INSTRUCTIONS);
    const double shared = warps * (reads + CHUNK_CYCLES * (2 * chunks + tiling->rows + alone));

    const double blocks = (double)tiling->blocks;
    const double in_turn = ceil(blocks / chip->multiprocessors);
    const double resident = fmin(
        floor(chip->shared_bytes / (shared_bytes(tiling) + BLOCK_RESERVED_BYTES)), FILTER_RESIDENT);
    const double block_bytes =
        FILTER_THREADS * (chunks * tiling->chunk * moved_bytes(problem, INPUT) +
                          outputs * moved_bytes(problem, OUTPUT)) +
        ROW_START_BYTES * (stages * tile_rows(tiling) + tiling->tile[DEPTH] * tiling->tile[HEIGHT]);
    const double total = fourth(fal_problem_bytes(problem) / chip->bandwidth) +
                         fourth(blocks * block_bytes / (L2_SPEEDUP * chip->bandwidth)) +
                         fourth(in_turn * issue / chip->clock) +
                         fourth(in_turn * shared / chip->clock) +
                         fourth(ceil(in_turn / resident) * stages * STAGE_SECONDS);
    return chip->launch_seconds + sqrt(sqrt(total));
}
