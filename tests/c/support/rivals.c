#include "support/rivals.h"

#include "base/error.h"
#include "plan/plan.h"
#include "support/testing.h"
#include "tune/results.h"

#include <ftw.h>
#include <stdio.h>

Rivals rivals;

static const double UNIT = 0.03; /* seconds; long enough for a first run to count */

static const char *const *config_names(const Problem *problem)
{
    static const char *const names[] = {"tile", NULL};
    (void)problem;
    return names;
}

static fal_status prepare(const Prepared *plan)
{
    fake.prepares++;
    if (!plan->shared && rivals.broken)
        return FAIL(FAL_DEVICE_ERROR, "it does not compile");
    if (!plan->shared && rivals.unprepared >> plan->candidate->config.values[0] & 1)
        return FAIL(FAL_UNSUPPORTED, "it spills");
    return FAL_OK;
}

static void release(const Prepared *plan)
{
    (void)plan;
    fake.releases++;
}

static fal_status pass_time(const char *engine, double seconds, const Prepared *plan,
                            const Operands *operands)
{
    fake.runs++;
    fake.clock += seconds;
    trace.engine = engine;
    trace.config = plan->candidate->config;
    if (plan->candidate->workspace > 0)
        memset(operands->workspace, 1, plan->candidate->workspace);
    if (rivals.on_run)
        rivals.on_run(plan, operands);
    return fake.failing ? FAIL(FAL_DEVICE_ERROR, "the launch failed") : FAL_OK;
}

static void propose_tiled(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)problem, (void)device;
    for (int tile = 0; tile < TILES; tile++)
        if (!(rivals.unproposed >> tile & 1))
            fal_shortlist_add(shortlist,
                              &(Candidate){{{tile}}, .seconds = UNIT * (1 + 0.01 * tile)});
}

/* The next tile is a close second. */
static fal_status run_tiled(const Prepared *plan, const Operands *operands)
{
    const int tile = plan->candidate->config.values[0];
    rivals.runs_of_tile[tile]++;
    return pass_time("tiled",
                     UNIT * (tile == BEST_TILE       ? 1
                             : tile == BEST_TILE + 1 ? 1.1
                                                     : 2),
                     plan, operands);
}

static fal_status open_vendor(Device *device, Opened *opened)
{
    (void)device;
    if (rivals.starved)
        return FAIL(FAL_OUT_OF_MEMORY, "no memory for libvendor");
    rivals.vendor_opens++;
    *opened = (Opened){&rivals.vendor_opens, "version 3"};
    return rivals.vendor_missing ? FAIL(FAL_UNAVAILABLE, "libvendor is missing") : FAL_OK;
}

static void propose_vendor(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)problem, (void)device;
    fal_shortlist_add(shortlist, &(Candidate){.seconds = 3 * UNIT, .workspace = VENDOR_WORKSPACE});
}

static fal_status run_vendor(const Prepared *plan, const Operands *operands)
{
    assert_ptr_equal(plan->shared, &rivals.vendor_opens);
    return pass_time("vendor", rivals.vendor_seconds, plan, operands);
}

static fal_status open_extra(Device *device, Opened *opened)
{
    (void)device;
    if (rivals.starved)
        return FAIL(FAL_OUT_OF_MEMORY, "no memory for libextra");
    rivals.extra_opens++;
    *opened = (Opened){&rivals.extra_opens, "version 9"};
    return FAL_OK;
}

static void propose_extra(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)problem, (void)device;
    if (fal_shortlist_shared(shortlist) == &rivals.extra_opens)
        fal_shortlist_add(shortlist, &(Candidate){.seconds = 50 * UNIT});
}

static fal_status run_extra(const Prepared *plan, const Operands *operands)
{
    return pass_time("extra", 0.8 * UNIT, plan, operands);
}

static fal_status open_sluggish(Device *device, Opened *opened)
{
    (void)device;
    rivals.sluggish_opens++;
    opened->shared = &rivals.sluggish_opens;
    return FAL_OK;
}

static void propose_sluggish(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)problem, (void)device;
    fal_shortlist_add(shortlist, &(Candidate){.seconds = 100 * UNIT});
}

static fal_status run_sluggish(const Prepared *plan, const Operands *operands)
{
    return pass_time("sluggish", 100 * UNIT, plan, operands);
}

static void close_engine(Device *device, void *shared)
{
    (void)device;
    assert_non_null(shared);
    rivals.closes++;
}

#define IMPLEMENTATION(called)                                                                     \
    {                                                                                              \
        .can = {.features = ~0U}, .propose = propose_##called, .config_names = config_names,       \
        .prepare = prepare, .release = release, .run = run_##called                                \
    }
#define RIVAL(called) .name = #called, ALL_PASSES(by_##called)

static const Implementation by_tiled = IMPLEMENTATION(tiled);
static const Implementation by_vendor = IMPLEMENTATION(vendor);
static const Implementation by_extra = IMPLEMENTATION(extra);
static const Implementation by_sluggish = IMPLEMENTATION(sluggish);

static const Engine *const engines[] = {
    &(const Engine){RIVAL(tiled)},
    &(const Engine){RIVAL(vendor), .open = open_vendor, .close = close_engine},
    &(const Engine){RIVAL(extra), .open = open_extra, .close = close_engine, .opt_in = true},
    &(const Engine){RIVAL(sluggish), .open = open_sluggish, .close = close_engine},
    NULL,
};

int open_rivals(void **state)
{
    (void)state;
    rivals = (Rivals){.vendor_seconds = 3 * UNIT, .cache = "/tmp/faltung-test-XXXXXX"};
    assert_non_null(mkdtemp(rivals.cache));
    setenv("FALTUNG_CACHE_DIR", rivals.cache, 1);
    unsetenv("FALTUNG_TUNE");
    unsetenv("FALTUNG_EXTRA");
    return open_fake_with(engines);
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int close_rivals(void **state)
{
    close_fake(state);
    assert_int_equal(rivals.closes, (rivals.vendor_missing ? 0 : rivals.vendor_opens) +
                                        rivals.extra_opens + rivals.sluggish_opens);
    return nftw(rivals.cache, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

void restart_rivals(void)
{
    close_fake(NULL);
    fal_results_forget();
    assert_int_equal(open_fake_with(engines), 0);
}

void describe_signal(Signal *signal, int64_t channels, int64_t length, bool tune)
{
    *signal = (Signal){
        .conv = FAL_CONV_INIT,
        .options = FAL_OPTIONS_INIT,
        .input = TENSOR(1, channels, length),
        .weight = TENSOR(2, channels, 3),
        .output = TENSOR(1, 2, length - 2),
        .request = FAL_REQUEST_INIT,
    };
    signal->options.tune = tune;
    signal->request.conv = &signal->conv;
    signal->request.options = &signal->options;
    signal->request.input = &signal->input;
    signal->request.weight = &signal->weight;
    signal->request.output = &signal->output;
}

const char *planned(const fal_request *request)
{
    static _Thread_local char name[ALGORITHM_CAPACITY];
    fal_plan *plan = NULL;
    if (fal_plan_create(fake.context, request, &plan) != FAL_OK)
        return fal_last_error();
    fal_choice_name(&plan->choice, &plan->call.goal.problem, name, sizeof name);
    fal_plan_destroy(plan);
    return name;
}

size_t stored_results(void)
{
    size_t results = 0;
    size_t kernels = 0;
    size_t bytes = 0;
    assert_ok(fal_cache_count(&results, &kernels, &bytes));
    return results;
}
