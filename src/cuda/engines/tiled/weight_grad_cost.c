/* The cost model of the tiled engine's weight gradient. Cycles are one multiprocessor's. */
#include "base/integers.h"
#include "cuda/engines/tiled/weight_grad_tiling.h"

#include <math.h>

FITTED(L2_BYTES_PER_CYCLE, 27); /* when all multiprocessors read at once */
FITTED(ISSUE_CYCLES, 0.35);     /* for each instruction; integer ones take longer */
FITTED(DEPENDENT_CYCLES, 4.1);  /* from one instruction of a tile's load to the next */
FITTED(FETCH_CYCLES, 850);      /* from asking for a tile to having it */
FITTED(TILE_INSTRUCTIONS, 80);  /* with which each warp finds the next tile */
FITTED(HOPPER_MMA_CYCLES, 1.7);
FITTED(OVERLAP_LOSS, 0.18); /* when two things that take equally long overlap */
FITTED(INTERFERENCE, 0.2);  /* the share of issuing and moving that never overlaps */
FITTED(ROW_CYCLES, 3.4);    /* for each row of A's tile */
FITTED(WRITE_CYCLES, 19);   /* to write a fragment of partials */
FITTED(REDUCE_CYCLES, 8);   /* to pass a fragment on to another warp */

/* To read 8 rows of an operand from shared memory. Interleaved channels meet in the banks. */
FITTED(LDMATRIX_CYCLES, 1.7);
FITTED(GATHER_CYCLES, 3.4);
FITTED(INTERLEAVED_CYCLES, 5.5);
FITTED(GATHER_INSTRUCTIONS, 6.3);
FITTED(WORD_CYCLES, 2.3); /* for each word, where taps share those */
FITTED(WORD_INSTRUCTIONS, 5);

/* For a tile whose extents are not yet chosen: the instructions of one copy, and the waste. */
FITTED(ELEMENT_INSTRUCTIONS, 7);
FITTED(CELL_INSTRUCTIONS, 24);
FITTED(LINE_INSTRUCTIONS, 10);
FITTED(ROW_OVERFETCH, 1.2);

/* What a block does for one tile. */
typedef struct {
    double mmas, a_reads, b_reads; /* of fragments, by all warps */
    TileCost loads;
    double rows;  /* of A's tile */
    double waits; /* for loads into registers, one after the other */
} Work;

/* The time of two things that overlap, though never perfectly. */
static double overlapped(double a, double b)
{
    const double longer = a > b ? a : b;
    const double ratio = (a + b - longer) / longer;
    return longer * (1 + OVERLAP_LOSS * ratio * ratio);
}

static double read_cycles(const SliceOperand *operand)
{
    if (operand->form == FORM_WORDS)
        return WORD_CYCLES * operand->words;
    const double gather = operand->lines.pixel > 4 ? INTERLEAVED_CYCLES : GATHER_CYCLES;
    return operand->form == FORM_GATHERED ? gather : LDMATRIX_CYCLES;
}

static double read_instructions(const SliceOperand *operand)
{
    if (operand->form == FORM_WORDS)
        return WORD_INSTRUCTIONS * operand->words;
    return operand->form == FORM_GATHERED ? GATHER_INSTRUCTIONS : 1;
}

typedef struct {
    double busy;  /* that the busiest unit spends on a tile */
    double alone; /* that a tile takes a block with no other beside it */
} Cycles;

static Cycles tile_cycles(const Chip *chip, const SliceTiling *tiling, const Work *work, int stages)
{
    const double warps = tiling->slicing.warps;
    const double tensor = work->mmas * fal_tiled_mma_cycles(chip, HOPPER_MMA_CYCLES);
    const double reads =
        2 * work->a_reads * read_cycles(&tiling->a) + work->b_reads * read_cycles(&tiling->b);
    const double multiplying = work->mmas +
                               work->a_reads * (2 * read_instructions(&tiling->a) - 1) +
                               work->b_reads * read_instructions(&tiling->b);
    const double loading = work->loads.instructions + warps * TILE_INSTRUCTIONS;
    const double moving =
        overlapped(reads + work->loads.cycles, work->loads.bytes / L2_BYTES_PER_CYCLE);
    const double in_turn = overlapped(loading * DEPENDENT_CYCLES / warps,
                                      overlapped(loading * ISSUE_CYCLES, work->loads.cycles)) +
                           work->waits * FETCH_CYCLES + overlapped(tensor, reads);
    const double issuing = (multiplying + loading) * ISSUE_CYCLES;
    return (Cycles){
        .busy = overlapped(overlapped(tensor, issuing), moving) +
                INTERFERENCE * (issuing + moving) + ROW_CYCLES * work->rows,
        .alone = overlapped(in_turn,
                            (FETCH_CYCLES + work->loads.bytes / L2_BYTES_PER_CYCLE) / (stages - 1)),
    };
}

static Work count_fragments(const Slicing *slicing, double steps, double a_rows)
{
    const double all = steps * slicing->warps;
    return (Work){
        .mmas = all * slicing->fragments_m * slicing->warp_taps_h * slicing->fragments_n,
        .a_reads = all * slicing->fragments_m * a_rows,
        .b_reads = all * slicing->fragments_n,
    };
}

static void add_load(Work *work, const SliceTiling *tiling, const SliceOperand *operand,
                     TileCost cost, double elements)
{
    work->loads.instructions += cost.instructions;
    work->loads.cycles += cost.cycles;
    work->loads.bytes += cost.bytes;
    const bool paired = operand->form == FORM_CELLS && operand->tile.load == LOAD_ROWS;
    if (operand->vector == 1) /* load.cuh's LOAD_REGISTERS hold one element each, or two */
        work->waits += ceil(elements / (tiling->slicing.warps * WARP * (paired ? 64 : 32)));
}

static double summing_seconds(const Problem *problem, const Chip *chip, double splits)
{
    return chip->launch_seconds +
           (splits + 1) * (double)fal_weight_elements(problem) * sizeof(float) / chip->bandwidth;
}

/* From the last MMA to the end of the block. */
static double writing_cycles(const SliceConfig *config, const Slicing *slicing)
{
    const double fragments =
        (double)slicing->fragments_m * slicing->warp_taps_h * slicing->fragments_n;
    return fragments * slicing->warps *
           (WRITE_CYCLES / config->warps_k + REDUCE_CYCLES * (config->warps_k > 1));
}

static TileCost typical_load(const Problem *problem, Role role, const SliceOperand *operand,
                             double pixels)
{
    const double channels = (double)operand->tile.bundles * operand->tile.bundle_channels;
    const bool cells = operand->form == FORM_CELLS;
    const bool last = problem->layouts[role].strides[CHANNEL] == 1;
    const double moved = cells ? (double)operand->tile.bundles *
                                     (double)round_up(operand->tile.bundle_channels, CELL)
                               : channels;
    const double copies = pixels * moved / WARP / operand->vector;
    return (TileCost){
        .instructions = copies * (operand->vector == 1 ? ELEMENT_INSTRUCTIONS
                                  : cells              ? CELL_INSTRUCTIONS
                                                       : LINE_INSTRUCTIONS),
        .cycles = copies * fal_lines_copy_cycles(operand->vector),
        .bytes =
            ELEMENT_BYTES * pixels * (cells && last ? channels + CELL : channels * ROW_OVERFETCH),
    };
}

double fal_tiled_slicing_cost(const Problem *problem, const Chip *chip, const SliceConfig *config,
                              const SliceTiling *tiling)
{
    static const double typical[AXES] = {2, 6, 24}; /* outputs */
    static const double typical_sequence = 128;
    const Slicing *slicing = &tiling->slicing;
    double spread[AXES]; /* positions for each output */
    double outputs = (double)problem->batch;
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        const double taps = slicing->taps[i];
        const double own = taps < (double)axis->stride ? taps : (double)axis->stride;
        const bool lone = i == WIDTH && problem->axes[HEIGHT].taps * problem->axes[DEPTH].taps == 1;
        const double gap =
            (double)axis->dilation / (double)fal_tiled_slice_lattice(problem, tiling, i);
        const double shared =
            own + ((taps - 1) * gap + 1 - own) / (lone ? typical_sequence : typical[i]);
        spread[i] = tiling->a.form == FORM_CELLS && shared > taps ? taps : shared;
        outputs *= (double)axis->output;
    }

    const double tile = typical[DEPTH] * typical[HEIGHT] * typical[WIDTH];
    const double a_pixels = tile * spread[DEPTH] * spread[HEIGHT] * spread[WIDTH];
    Work work = count_fragments(slicing, tile / 16 / config->warps_k,
                                config->height_in_warp ? spread[HEIGHT] : 1);
    add_load(&work, tiling, &tiling->a, typical_load(problem, INPUT, &tiling->a, a_pixels), 0);
    add_load(&work, tiling, &tiling->b, typical_load(problem, OUTPUT, &tiling->b, tile), 0);

    const double tiles = ceil(outputs / tile);
    const double spare = (double)chip->multiprocessors / (double)slicing->count;
    const double splits = spare < 1 ? 1 : spare > tiles ? tiles : spare;
    const double block =
        tiles / splits * tile_cycles(chip, tiling, &work, 2).busy + writing_cycles(config, slicing);
    return block * (spare < 1 ? 1 / spare : 1) / chip->clock +
           summing_seconds(problem, chip, splits);
}

static Cycles exact_cycles(const Chip *chip, const SliceTiling *tiling)
{
    const Slicing *slicing = &tiling->slicing;
    const TileAxis *height = &tiling->a.tile.axes[HEIGHT];
    const int phases = (int)min64(slicing->warp_taps_h, height->period);
    const double a_rows =
        phases + (double)((slicing->warp_taps_h - phases) * height->shift) / tiling->rows;
    Work work = count_fragments(slicing, (double)tiling->warp_strips * tiling->rows, a_rows);
    work.rows = (double)tiling->a.tile.axes[DEPTH].slots * height->slots;
    add_load(&work, tiling, &tiling->a, tiling->a.cost, tiling->a.bytes / 2.0);
    add_load(&work, tiling, &tiling->b, tiling->b.cost, tiling->b.bytes / 2.0);
    return tile_cycles(chip, tiling, &work, tiling->stages);
}

Candidate fal_tiled_slice_cost(const Problem *problem, const Chip *chip, const SliceConfig *config,
                               const SliceTiling *tiling, size_t limit)
{
    const Slicing *slicing = &tiling->slicing;
    const Cycles cycles = exact_cycles(chip, tiling);
    const double ends = FETCH_CYCLES + writing_cycles(config, slicing);
    const double streaming = fal_problem_bytes(problem) / chip->bandwidth;
    const size_t split_bytes = (size_t)fal_weight_elements(problem) * sizeof(float);
    const int64_t most = max64(1, min64(tiling->tile_count, (int64_t)(limit / split_bytes)));

    /* More splits fill the last wave better, but each has partials to write. */
    const int shares[] = {1, tiling->resident, 2 * tiling->resident, 3 * tiling->resident};
    Candidate best = {.config = config->config, .seconds = INFINITY};
    for (int i = 0; i < COUNT_OF(shares); i++) {
        const int64_t splits =
            max64(1, min64((int64_t)shares[i] * chip->multiprocessors / slicing->count, most));
        const double blocks = ceil((double)(splits * slicing->count) / chip->multiprocessors);
        const double waves = ceil(blocks / tiling->resident);
        const double tiles = ceil((double)tiling->tile_count / (double)splits);
        const double runs = ceil(tiles / (double)tiling->run_tiles);
        const double computing =
            tiles * overlapped(blocks * cycles.busy, waves * cycles.alone) / chip->clock;
        const double seconds = chip->launch_seconds + overlapped(computing, streaming) +
                               waves * (2 * runs - 1) * ends / chip->clock +
                               summing_seconds(problem, chip, (double)splits);
        if (seconds < best.seconds) {
            best.seconds = seconds;
            best.workspace = (size_t)splits * split_bytes;
        }
        if (slicing->count == 1 && i == 1)
            break;
    }
    return best;
}
