/* The winograd engine: the blocked GEMM of stages/dense, with a Winograd transform along each
 * axis that has more taps than its stride. A config gives each axis the m of its F(m, r), or 1
 * for none. */
#include "cpu/stages/dense/driver.h"
#include "cpu/stages/dense/winograd.h"
#include "plan/cost.h"

#include <math.h>

enum { OUTPUTS, AHEAD = OUTPUTS + AXES, CACHE };

enum {
    MOST_OUTPUTS = 6,
    SHORTLISTED = 5, /* sets of transforms that get a full search */
};

static const int CACHE_PERCENTS[] = {50, 90, 180};

/* A float sum of n products is off by about ROUNDING * sqrt(n + OTHER_ROUNDINGS) of its size, and
 * the transforms amplify that. MOST_ERROR is half of what the contract allows. The other types have
 * more room, but their transforms are not worth a second set of limits. */
static const double ROUNDING = 2e-8;
static const double OTHER_ROUNDINGS = 48;
static const double MOST_ERROR = 1e-5;
enum { MIN_K = 64 };

/* Its taps are 0 if the axis has no transform with that many outputs. */
static Winograd make_transform(const Problem *problem, int a, int outputs)
{
    if (outputs == 1)
        return (Winograd){1, 1};
    const Axis *axis = &problem->axes[a];
    const int64_t taps = ceil_div(axis->taps, axis->stride);
    const bool is_cut = taps + outputs - 1 > MOST_POINTS;
    const Winograd transform = {outputs, is_cut ? outputs : (int)taps};
    const bool suits = fal_dense_can_transform(problem, a) && (axis->stride == 1 || !is_cut);
    const bool usable = suits && taps > 1 && point_count(transform) >= FEWEST_POINTS &&
                        point_count(transform) <= MOST_POINTS;
    return usable ? transform : (Winograd){outputs, 0};
}

static double power_squares(int points, int pair, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += pair_power(points, pair, i) * pair_power(points, pair, i);
    return sum;
}

/* The variance of a result's rounding error on random data, over that of a plain sum. Each point
 * adds the product of the squared norms of its three rows. */
static double amplification(Winograd transform)
{
    const int points = point_count(transform);
    if (points == 1)
        return 1;
    double sum = 0;
    for (int i = 0; i <= pair_count(points); i++) {
        sum += infinity_weight(points, i) * infinity_weight(points, i);
        sum += points % 2 ? 0 : zero_weight(points, i) * zero_weight(points, i);
    }
    for (int pair = 0; pair < pair_count(points); pair++) {
        double squares = 0;
        for (int i = 0; i < points - 1; i++)
            squares += pair_weight(points, pair, i) * pair_weight(points, pair, i);
        sum += 2 * squares * power_squares(points, pair, transform.outputs) *
               power_squares(points, pair, transform.taps);
    }
    return sum / (transform.outputs * transform.taps);
}

/* The longest serial sum that keeps the error in bounds. */
static int max_k(const Winograd transforms[AXES])
{
    double variance = ROUNDING * ROUNDING;
    for (int a = 0; a < AXES; a++)
        variance *= amplification(transforms[a]);
    return (int)fmin(MAX_K, MOST_ERROR * MOST_ERROR / variance - OTHER_ROUNDINGS);
}

static void make_transforms(const Problem *problem, const Config *config, Winograd transforms[AXES])
{
    for (int a = 0; a < AXES; a++)
        transforms[a] = make_transform(problem, a, config->values[OUTPUTS + a]);
}

static Method make_method(const Problem *problem, const Device *device, const Config *config)
{
    Winograd transforms[AXES];
    make_transforms(problem, config, transforms);
    Method method =
        fal_dense_method(device, ALONG_TARGETS, config->values[AHEAD], config->values[CACHE]);
    method.max_k = max_k(transforms);
    const Shape shape = fal_dense_shape(*problem);
    for (int a = 0; a < GRID; a++)
        if (shape.axes[a].taps > 1)
            method.transforms[a] = transforms[shape.axes[a].axis];
    return method;
}

/* For a first guess, in multiply-adds: transforming a value of an image, and one of the filter. */
FITTED(IMAGE_VALUE_FMAS, 130);
FITTED(FILTER_VALUE_FMAS, 12);
FITTED(CACHED_VALUES, 8192); /* the channels times the points for which a block has room */

/* The multiply-adds for each pair of channels, roughly; infinite if there are no such transforms.
 */
static double rough_cost(const Problem *problem, const Config *config)
{
    Winograd transforms[AXES];
    make_transforms(problem, config, transforms);
    double points = 1;
    double subfilters = 1;
    double tiles = (double)problem->batch;
    double strides = 1;
    int transformed_axes = 0;
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        if (transforms[a].taps == 0 || (transforms[a].outputs > 1 && axis->output == 1))
            return INFINITY;
        const int64_t cycle = transforms[a].outputs > 1 ? axis->stride : 1;
        const int64_t length =
            problem->pass == FAL_INPUT_GRAD
                ? ceil_div(axis->input + modulo(axis->before - axis->taps, cycle), axis->stride)
                : axis->output;
        const int64_t unit = transforms[a].outputs > 1 ? transforms[a].outputs * axis->dilation : 1;
        points *= point_count(transforms[a]);
        subfilters *= (double)(ceil_div(axis->taps, transforms[a].taps * cycle) * cycle);
        strides *= (double)axis->stride;
        tiles *= (double)round_up(length, unit) / transforms[a].outputs;
        transformed_axes += transforms[a].outputs > 1;
    }
    if (transformed_axes == 0 || points > BUFFER_VECTORS || max_k(transforms) < MIN_K)
        return INFINITY;
    /* More points leave room in the cache for fewer channels, and transforms are repeated. */
    const double channels =
        fmin(fmax(1, (double)min64(problem->in_channels, problem->out_channels)),
             CACHED_VALUES / points);
    return points * (tiles * (subfilters + IMAGE_VALUE_FMAS * (1 + strides) / 2 *
                                               (1 + transformed_axes) / 3 / channels) +
                     subfilters * FILTER_VALUE_FMAS);
}

typedef struct {
    Config config;
    double cost;
} Guess;

/* Returns how many there are, best first. */
static int guess_transforms(const Problem *problem, Guess best[SHORTLISTED])
{
    int count = 0;
    for (int number = 0; number < MOST_OUTPUTS * MOST_OUTPUTS * MOST_OUTPUTS; number++) {
        Guess guess = {0};
        for (int a = 0, rest = number; a < AXES; a++, rest /= MOST_OUTPUTS)
            guess.config.values[OUTPUTS + a] = 1 + rest % MOST_OUTPUTS;
        guess.cost = rough_cost(problem, &guess.config);
        if (isinf(guess.cost) || (count == SHORTLISTED && guess.cost >= best[count - 1].cost))
            continue;
        int place = count < SHORTLISTED ? count++ : count - 1;
        for (; place > 0 && best[place - 1].cost > guess.cost; place--)
            best[place] = best[place - 1];
        best[place] = guess;
    }
    return count;
}

static const char *check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    for (int a = 0; a < AXES; a++) {
        if (problem->axes[a].output > 1 && make_transform(problem, a, 3).taps > 0)
            return NULL;
    }
    return "it needs an axis with several outputs, more taps than its stride, and either stride 1 "
           "and a dilation up to 1024, or no dilation";
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    Guess guesses[SHORTLISTED];
    const int count = guess_transforms(problem, guesses);
    for (int i = 0; i < count; i++) {
        Config config = guesses[i].config;
        for (int ahead = 0; ahead <= (result_role(problem) != WEIGHT); ahead++) {
            double known = 0;
            for (int size = 0; size < COUNT_OF(CACHE_PERCENTS); size++) {
                config.values[AHEAD] = ahead;
                config.values[CACHE] = CACHE_PERCENTS[size];
                const Method method = make_method(problem, device, &config);
                known = fal_dense_propose(problem, device, &method, &config, known, shortlist);
            }
        }
    }
}

CONFIG_NAMES("depth", "height", "width", "ahead", "cache")

static fal_status prepare(const Prepared *plan)
{
    const Method method = make_method(plan->problem, plan->device, &plan->candidate->config);
    fal_dense_prepare(plan, &method);
    return FAL_OK;
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_EMPTY_SUM},
    .state_size = sizeof(Dense),
    .check_limits = check_limits,
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .pack = fal_dense_pack,
    .run = fal_dense_run,
};

const Engine fal_cpu_winograd = {
    .name = "winograd",
    .passes = {&implementation, &implementation, &implementation},
    .nonlocal = true,
};
