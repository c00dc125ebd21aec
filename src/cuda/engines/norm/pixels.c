/* The host's side of pixels.cu. */
#include "base/integers.h"
#include "cuda/engines/norm/schedule.h"
#include "cuda/stages/moments.h"

#include <math.h>

enum { FIELD_VECTOR, FIELD_WARP_COLUMNS, FIELD_COLUMN_WARPS };
static const char *const config_names[] = {"vector", "warp_columns", "column_warps", NULL};

enum {
    WARPS = NORM_THREADS / WARP,
    STATIC_SHARED_BYTES = 32 << 10, /* at most, beside the table of parameters */
    CP_ASYNC_ARCH = 80,
    MAX_RESIDENT = 4,
    SHORT_BLOCKS = 32, /* waves of them, where blocks have no ring and need not be persistent */
    MAX_STAGES = 3,
    /* A block with a ring takes all its share of the batches if they are few. Long blocks drift
     * apart in memory, so it otherwise takes fewer. */
    PERSISTENT_BATCHES = 16,
    SHORT_BATCHES = 6,
};

FITTED(BASE_REGISTERS, 24); /* for addresses and statistics */
FITTED(UNIFORM_STEPS, 12);  /* whose offsets fit the uniform registers */

/* The cycles of a lane in the forward pass. The backward pass takes twice as many. */
FITTED(ELEMENT_CYCLES, 9);
FITTED(ITEM_CYCLES, 13);
FITTED(EXCHANGE_CYCLES, 16); /* for a sum through shared memory; a shuffle takes half */

FITTED(NARROW_BYTES, 12);     /* the cost of starting a piece of a pixel or of a row */
FITTED(OCCUPANCY_COST, 0.5);  /* the share that having one block on a multiprocessor adds */
FITTED(RING_SHARE, 0.7);      /* of that and of a batch's time, with a ring */
FITTED(SPILL_REGISTERS, 170); /* the estimate from which a kernel spills */

FITTED(BATCH_SECONDS, 1.2e-6); /* a round trip to memory, and the barriers */

static int64_t steps_of(const Access *access, const Config *config)
{
    const int32_t *values = config->values;
    return ceil_div(access->params.channels, (int64_t)values[FIELD_WARP_COLUMNS] *
                                                 values[FIELD_COLUMN_WARPS] *
                                                 (access->across ? values[FIELD_VECTOR] : 1));
}

/* An estimate. A thread holds its elements, unpacked if it reads them often, and their sums. */
static double registers_of(const Access *access, const Problem *problem, const Config *config)
{
    const double steps = (double)steps_of(access, config);
    const double vector = config->values[FIELD_VECTOR];
    const double pixels = access->across ? 1 : vector;
    const bool backward = problem->pass == FAL_NORM_BACKWARD;
    const double sums = has_parameter_grads(problem) ? 2 * steps * vector / pixels : 0;
    const double reals = (backward                          ? 2
                          : problem->norm == FAL_NORM_LAYER ? 1.1
                                                            : 0.9) *
                             (steps * vector + 2 * pixels) +
                         sums;
    const double offsets = access->across ? 0 : fmax(0, steps - UNIFORM_STEPS);
    return BASE_REGISTERS + offsets + reals * (double)sum_size(problem) / sizeof(float);
}

static int resident_of(const Access *access, const Problem *problem, const Config *config)
{
    const double fitting = SM_REGISTERS / (NORM_THREADS * registers_of(access, problem, config));
    return (int)fmin(fmax(fitting, 1), MAX_RESIDENT);
}

static int table_bytes(const Problem *problem, int64_t channels)
{
    const int64_t planes = 2 + has_role(problem, ACTIVATION_WEIGHT);
    return (int)(planes * round_up(min64(channels, 1 << 20), 4) * (int64_t)sum_size(problem));
}

static Ring ring_of(const Access *access, const Problem *problem, const Chip *chip,
                    const Config *config)
{
    Ring ring = {
        .items = (int)steps_of(access, config),
        .tensors =
            1 << TENSOR_X | 1 << TENSOR_ADDEND | (problem->pass == FAL_NORM_BACKWARD) << TENSOR_Y,
        .start = table_bytes(problem, access->params.channels),
    };
    bool copies = chip->arch >= CP_ASYNC_ARCH;
    for (int t = 0; t < NORM_TENSORS; t++)
        if (access->types[t] && ring.tensors >> t & 1)
            copies &= access->vectorized[t] && fal_norm_bytes(access, t, t) * access->vector >= 4;
    /* Two tables in which warps add one or two sums for each pixel. */
    const int pixels =
        NORM_THREADS / config->values[FIELD_WARP_COLUMNS] * (access->across ? 1 : access->vector);
    const int tables =
        config->values[FIELD_COLUMN_WARPS] > 1 ? 3 * pixels * (int)sum_size(problem) : 0;
    const int stages =
        fal_norm_fitting_stages(access, &ring, chip, resident_of(access, problem, config), tables);
    ring.stages = copies && stages > 1 ? (int)min64(stages, MAX_STAGES) : 0;
    return ring;
}

static void list(const Access *access, const Problem *problem, const Chip *chip,
                 ConfigVisitor *visit, void *user)
{
    if (table_bytes(problem, access->params.channels) > chip->shared_bytes - STATIC_SHARED_BYTES)
        return;
    for (int vector = access->vector; vector >= 1 && 4 * vector >= access->vector; vector /= 2)
        for (int in_warp = 1; in_warp <= WARP; in_warp *= 2)
            for (int warps = 1; warps <= WARPS; warps *= 2)
                if ((warps == 1 || !access->across || in_warp == WARP) &&
                    (int64_t)in_warp * warps < 2 * access->params.channels)
                    visit(user, &(Config){{vector, in_warp, warps}});
}

static double main_seconds(const Problem *problem, const Chip *chip, const Config *config,
                           const Schedule *schedule)
{
    const Access *access = &schedule->access;
    const int in_warp = config->values[FIELD_WARP_COLUMNS];
    const int warps = config->values[FIELD_COLUMN_WARPS];
    const int pixels = access->across ? 1 : access->vector;
    const double vector_bytes = (double)fal_norm_bytes(access, TENSOR_X, TENSOR_X) * access->vector;
    const int neighbours = access->across ? in_warp : WARP / in_warp;
    const double piece = vector_bytes * neighbours;
    const double memory = norm_elements(access) * fal_norm_bytes(access, TENSOR_X, TENSOR_DADDEND) *
                          (fmax(piece, SECTOR_BYTES) + NARROW_BYTES) / piece / chip->bandwidth;

    const double elements = (double)steps_of(access, config) * access->vector; /* of a thread */
    const double filled = (double)access->params.channels * pixels / (elements * in_warp * warps);
    const int sums = 1 + (problem->norm == FAL_NORM_LAYER);
    const double exchanges = sums * pixels * (log2(in_warp) / 2 + warps - 1) / elements;
    const double cycles =
        (1 + (problem->pass == FAL_NORM_BACKWARD)) *
        (ELEMENT_CYCLES + ITEM_CYCLES / access->vector + EXCHANGE_CYCLES * exchanges);
    const double arithmetic = norm_elements(access) * cycles / lane_rate(chip);
    const double spills = fmax(1, registers_of(access, problem, config) / SPILL_REGISTERS);
    const int resident = resident_of(access, problem, config);
    const double exposed = schedule->ring.stages ? RING_SHARE : 1;
    const double occupancy = OCCUPANCY_COST * exposed / resident;
    const double slowdown = (1 + occupancy) * spills / sqrt(filled);
    const double waves = (double)ceil_div(schedule->steps->tiling.batches,
                                          (int64_t)chip->multiprocessors * resident);
    return pow(fourth(memory * slowdown) + fourth(arithmetic * slowdown) +
                   fourth(waves * exposed * BATCH_SECONDS),
               0.25);
}

static bool schedule(const Problem *problem, const Chip *chip, Schedule *schedule)
{
    const Config *config = &schedule->config;
    const int32_t *values = config->values;
    const int lanes = NORM_THREADS / values[FIELD_WARP_COLUMNS] / values[FIELD_COLUMN_WARPS];
    schedule->access.vector = values[FIELD_VECTOR];
    Step *step = add_step(schedule, (Step){.sums = has_parameter_grads(problem)});
    const int64_t items = fal_norm_items(&schedule->access, &step->tiling);
    if (items > MAX_ITEMS)
        return false;
    step->tiling.items = (unsigned)items;
    step->tiling.batches = (unsigned)ceil_div(items, lanes);
    const int64_t slots =
        (int64_t)chip->multiprocessors * resident_of(&schedule->access, problem, config);
    schedule->ring = ring_of(&schedule->access, problem, chip, config);
    const int64_t share = ceil_div(step->tiling.batches, slots);
    const int64_t ring_waves = share > PERSISTENT_BATCHES ? ceil_div(share, SHORT_BATCHES) : 1;
    const int64_t waves = step->sums ? 1 : schedule->ring.stages ? ring_waves : SHORT_BLOCKS;
    step->blocks = min64(step->tiling.batches, slots * waves);
    schedule->seconds += main_seconds(problem, chip, config, schedule);
    if (step->sums) {
        schedule->parts = step->blocks;
        const PartialPlanes partials = partials_of(schedule);
        add_step(schedule, (Step){.kind = STEP_GRAD_SUMS});
        schedule->seconds += fal_merge_seconds(chip, &partials, 1);
    }
    return true;
}

static Source source(const Problem *problem, const Schedule *schedule, const Step *step)
{
    const Config *config = &schedule->config;
    const int64_t channels = schedule->access.params.channels;
    const Constant constants[] = {
        {"BACKWARD", problem->pass == FAL_NORM_BACKWARD},
        {"CENTRED", problem->norm == FAL_NORM_LAYER},
        {"BY_LENGTH", problem->norm == FAL_NORM_L2},
        {"CHANNELS", channels},
        {"HAS_BIAS", has_role(problem, BIAS)},
        {"SUMS", step->sums},
        {"WARP_COLUMNS", config->values[FIELD_WARP_COLUMNS]},
        {"COLUMN_WARPS", config->values[FIELD_COLUMN_WARPS]},
        {"RESIDENT", resident_of(&schedule->access, problem, config)},
    };
    Source source = fal_norm_source("norm_pixels", problem, &schedule->access, NORM_TENSORS);
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_norm_define_ring(&source, &schedule->access, &schedule->ring);
    return source;
}

const Family fal_pixels_family = {config_names, list, schedule, source};
