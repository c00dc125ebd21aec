/* The host's side of pixels.cu. */
#include "base/integers.h"
#include "cuda/engines/norm/schedule.h"
#include "cuda/stages/moments.h"

#include <math.h>

enum {
    FIELD_VECTOR,
    FIELD_WARP_COLUMNS,
    FIELD_COLUMN_WARPS,
    FIELD_RESIDENT,
    FIELD_WAVES,
    FIELD_PREFETCH
};
static const char *const config_names[] = {
    "vector", "warp_columns", "column_warps", "resident", "waves", "prefetch", NULL};

enum {
    WARPS = NORM_THREADS / WARP,
    STATIC_SHARED_BYTES = 32 << 10, /* at most, beside the table of parameters */
    MAX_REGISTERS = 255,
};

FITTED(BASE_REGISTERS, 36);    /* for addresses and statistics */
FITTED(ELEMENT_CYCLES, 0.11);  /* of a multiprocessor, for an element of one tensor */
FITTED(EXCHANGE_CYCLES, 0.04); /* the same for a value that threads exchange */
FITTED(BATCH_SECONDS, 1.2e-6); /* a round trip to memory, and the barriers */
FITTED(NARROW_BYTES, 16);      /* the cost of starting a piece of a row */

static int64_t steps_of(const Access *access, const Config *config)
{
    const int32_t *values = config->values;
    return ceil_div(access->params.channels, (int64_t)values[FIELD_WARP_COLUMNS] *
                                                 values[FIELD_COLUMN_WARPS] *
                                                 (access->across ? values[FIELD_VECTOR] : 1));
}

/* An estimate. A thread holds its elements unpacked, and in the backward pass their sums. */
static double registers_of(const Access *access, const Problem *problem, const Config *config)
{
    const double steps = (double)steps_of(access, config);
    const double vector = config->values[FIELD_VECTOR];
    const double pixels = access->across ? 1 : vector;
    const bool backward = problem->pass == FAL_NORM_BACKWARD;
    const double sums = has_parameter_grads(problem) ? 2 * steps * vector / pixels : 0;
    const double reals = (1 + backward) * (steps * vector + 2 * pixels) + sums;
    return BASE_REGISTERS + reals * (double)sum_size(problem) / sizeof(float);
}

static int table_bytes(const Problem *problem, int64_t channels)
{
    const int64_t planes = 2 + has_role(problem, ACTIVATION_WEIGHT);
    return (int)(planes * round_up(min64(channels, 1 << 20), 4) * (int64_t)sum_size(problem));
}

static void list(const Access *access, const Problem *problem, const Chip *chip,
                 void (*visit)(void *user, const Config *config), void *user)
{
    if (table_bytes(problem, access->params.channels) > chip->shared_bytes - STATIC_SHARED_BYTES)
        return;
    for (int vector = access->vector; vector >= 1 && 4 * vector >= access->vector; vector /= 2)
        for (int in_warp = 1; in_warp <= WARP; in_warp *= 2)
            for (int warps = 1; warps <= WARPS; warps *= 2) {
                Config config = {{vector, in_warp, warps, 1, 1, 1}};
                const double fitting =
                    SM_REGISTERS / NORM_THREADS / registers_of(access, problem, &config);
                config.values[FIELD_RESIDENT] = (int)fmin(fmax(fitting, 1), 4);
                if ((warps == 1 || !access->across || in_warp == WARP) &&
                    in_warp * warps < 2 * access->params.channels)
                    visit(user, &config);
            }
}

static double main_seconds(const Problem *problem, const Chip *chip, const Config *config,
                           const Schedule *schedule)
{
    const Access *access = &schedule->access;
    const Step *step = schedule->steps;
    const int32_t *values = config->values;
    const double bytes = fal_norm_bytes(access, TENSOR_X, TENSOR_DADDEND);
    const double x_bytes = fal_norm_bytes(access, TENSOR_X, TENSOR_X);
    const double piece =
        x_bytes * access->vector *
        (access->across ? values[FIELD_WARP_COLUMNS] : WARP / values[FIELD_WARP_COLUMNS]);
    const double memory = (double)access->params.pixels * (double)access->params.channels * bytes *
                          (fmax(piece, SECTOR_BYTES) + NARROW_BYTES) / piece / chip->bandwidth;

    const double elements = (double)steps_of(access, config) * access->vector;
    const double spills = fmax(1, registers_of(access, problem, config) / MAX_REGISTERS);
    const int sums =
        (1 + (problem->norm == FAL_NORM_LAYER)) * (1 + (problem->pass == FAL_NORM_BACKWARD));
    const double exchanges = sums * (access->across ? 1 : access->vector) *
                             (log2(values[FIELD_WARP_COLUMNS]) + values[FIELD_COLUMN_WARPS] - 1);
    const double cycles = NORM_THREADS * (elements * spills * bytes / x_bytes * ELEMENT_CYCLES +
                                          exchanges * EXCHANGE_CYCLES);
    const double issue =
        (double)ceil_div(step->tiling.batches, chip->multiprocessors) * cycles / chip->clock;
    const double latency = (double)ceil_div(step->tiling.batches, step->blocks) * BATCH_SECONDS;
    return pow(fourth(memory) + fourth(issue) + fourth(latency), 0.25);
}

static bool schedule(const Problem *problem, const Chip *chip, const Config *config,
                     Schedule *schedule)
{
    const int32_t *values = config->values;
    const int lanes = NORM_THREADS / values[FIELD_WARP_COLUMNS] / values[FIELD_COLUMN_WARPS];
    schedule->access.vector = values[FIELD_VECTOR];
    Step *step = add_step(schedule, (Step){.sums = has_parameter_grads(problem)});
    const int64_t items = fal_norm_items(&schedule->access, &step->tiling);
    if (items > MAX_ITEMS)
        return false;
    step->tiling.items = (unsigned)items;
    step->tiling.batches = (unsigned)ceil_div(items, lanes);
    step->blocks = min64(step->tiling.batches, (int64_t)chip->multiprocessors *
                                                   values[FIELD_RESIDENT] * values[FIELD_WAVES]);
    schedule->seconds += main_seconds(problem, chip, config, schedule);
    if (step->sums) {
        schedule->parts = step->blocks;
        const PartialPlanes partials = partials_of(schedule);
        add_step(schedule, (Step){.kind = STEP_GRAD_SUMS});
        schedule->seconds += fal_merge_seconds(chip, &partials, 1);
    }
    return true;
}

static Source source(const Problem *problem, const Config *config, const Schedule *schedule,
                     const Step *step)
{
    const int64_t channels = schedule->access.params.channels;
    const Constant constants[] = {
        {"BACKWARD", problem->pass == FAL_NORM_BACKWARD},
        {"CENTRED", problem->norm == FAL_NORM_LAYER},
        {"CHANNELS", channels},
        {"HAS_BIAS", has_role(problem, BIAS)},
        {"SUMS", step->sums},
        {"WARP_COLUMNS", config->values[FIELD_WARP_COLUMNS]},
        {"COLUMN_WARPS", config->values[FIELD_COLUMN_WARPS]},
        {"RESIDENT", config->values[FIELD_RESIDENT]},
        {"PREFETCHES", config->values[FIELD_PREFETCH]},
    };
    Source source = fal_norm_source("norm_pixels", problem, &schedule->access, NORM_TENSORS);
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    source.shared_bytes = table_bytes(problem, channels);
    return source;
}

const Family fal_pixels_family = {config_names, list, schedule, source};
