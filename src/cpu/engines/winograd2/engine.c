/* The winograd2 engine: the blocked GEMM of stages/dense with the local transforms F(2, 3) and
 * F(2, 2). A config gives each axis the taps of its filter's pieces, or 0 for no transform. */
#include "cpu/stages/dense/driver.h"

#include <math.h>

enum { PIECE, AHEAD = PIECE + AXES, CACHE };

/* With 16 or 64 points, a small L2 holds so few channels that transforms are repeated. Tiles in L3
 * are then faster, up to a core's usual share of it. */
static const int CACHE_PERCENTS[] = {60, 180, 400, 800};
enum { MOST_TILE_BYTES = 4 << 20 };

/* In the weight gradient, a tap that meets only padding must get exactly zero. */
static bool has_idle_taps(const Axis *axis)
{
    return (axis->output - 1) * axis->stride < axis->before ||
           (axis->taps - 1) * axis->dilation - axis->before >= axis->input;
}

/* The taps of the axis's pieces, or 0 if it has no transform. Pieces of 2 share the source's
 * transforms, but cannot end with a shorter one. */
static int longest_piece(const Problem *problem, int a)
{
    const Axis *axis = &problem->axes[a];
    if (axis->output == 1 || has_idle_taps(axis) || !fal_dense_can_transform(problem, a))
        return 0;
    const int64_t taps = ceil_div(axis->taps, axis->stride);
    if (taps == 1 || (axis->stride > 1 && taps > 3))
        return 0;
    return taps % 2 ? 3 : 2;
}

static Method make_method(const Problem *problem, const Device *device, const Config *config)
{
    Method method =
        fal_dense_method(device, ALONG_TARGETS, config->values[AHEAD], config->values[CACHE]);
    method.local = true;
    const Shape shape = fal_dense_shape(*problem);
    for (int a = 0; a < GRID; a++)
        if (shape.axes[a].taps > 1 && config->values[PIECE + shape.axes[a].axis] > 0)
            method.transforms[a] = (Winograd){2, config->values[PIECE + shape.axes[a].axis]};
    return method;
}

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    for (int a = 0; a < AXES; a++)
        if (longest_piece(problem, a) > 0)
            return NULL;
    return "it needs an axis with several outputs and more taps than its stride; with a stride "
           "above 1, at most 3 times as many";
}

/* The products that the axis's transform leaves, over those of plain sums. Those skip the input
 * gradient's zero padding. */
static double share_of_products(const Problem *problem, int a, int piece)
{
    const Axis *axis = &problem->axes[a];
    const int64_t reached = axis->input + modulo(axis->before - axis->taps, axis->stride);
    const int64_t length =
        problem->pass == FAL_INPUT_GRAD ? ceil_div(reached, axis->stride) : axis->output;
    const int64_t points = axis->taps + max64(axis->stride, ceil_div(axis->taps, piece));
    return (double)points / (double)(2 * axis->taps) *
           (double)round_up(length, 2 * axis->dilation) / (double)axis->output;
}

static void propose_blocks(const Problem *problem, const Device *device, Config config,
                           Shortlist *shortlist)
{
    for (int ahead = 0; ahead <= (result_role(problem) != WEIGHT); ahead++) {
        double known = 0;
        for (int size = 0; size < COUNT_OF(CACHE_PERCENTS); size++) {
            config.values[AHEAD] = ahead;
            config.values[CACHE] = CACHE_PERCENTS[size];
            const Method method = make_method(problem, device, &config);
            if (size == 0 || method.budget <= MOST_TILE_BYTES)
                known = fal_dense_propose(problem, device, &method, &config, known, shortlist);
        }
    }
}

/* Transforms along all axes, and along all but the one that gains least: fewer points leave room in
 * the cache for more channels. */
static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    Config config = {0};
    int count = 0;
    int weakest = 0;
    double largest = 0;
    for (int a = 0; a < AXES; a++) {
        const int piece = config.values[PIECE + a] = longest_piece(problem, a);
        const double share = piece > 0 ? share_of_products(problem, a, piece) : 0;
        count += piece > 0;
        weakest = share >= largest ? a : weakest;
        largest = fmax(largest, share);
    }
    propose_blocks(problem, device, config, shortlist);
    config.values[PIECE + weakest] = 0;
    if (count > 1)
        propose_blocks(problem, device, config, shortlist);
}

CONFIG_NAMES("depth", "height", "width", "ahead", "cache")

static fal_status prepare(const Prepared *plan)
{
    const Method method = make_method(plan->problem, plan->device, &plan->candidate->config);
    fal_dense_prepare(plan, &method);
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_WIDE_RESULT},
    .state_size = sizeof(Dense),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .run = fal_dense_run,
};

const Engine fal_cpu_winograd2 = {
    .name = "winograd2",
    .passes = {&implementation, &implementation, &implementation},
};
