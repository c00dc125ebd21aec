/* The direct engine: the blocked implicit GEMM of stages/dense, for every problem. One that
 * upsamples gets plain loops instead. */
#include "cpu/engines/direct/upsampled.h"
#include "cpu/stages/dense/driver.h"

enum { ALONG, AHEAD, CACHE };

static const int CACHE_PERCENTS[] = {0, 25, 60};

static Method make_method(const Device *device, const Config *config)
{
    return fal_dense_method(device, config->values[ALONG], config->values[AHEAD],
                            config->values[CACHE]);
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    if (has_upsampling(problem)) {
        fal_shortlist_add(shortlist, &(Candidate){.seconds = fal_upsampled_seconds(problem)});
        return;
    }
    const bool writes_filter = result_role(problem) == WEIGHT;
    const Along alongs[] = {ALONG_TARGETS, writes_filter ? ALONG_SOURCES : ALONG_POSITIONS};
    for (int i = 0; i < COUNT_OF(alongs); i++) {
        for (int ahead = 0; ahead <= !writes_filter; ahead++) {
            double known = 0;
            for (int size = ahead; size < COUNT_OF(CACHE_PERCENTS); size++) {
                const Config config = {{(int32_t)alongs[i], ahead, CACHE_PERCENTS[size]}};
                const Method method = make_method(device, &config);
                known = fal_dense_propose(problem, device, &method, &config, known, shortlist);
            }
        }
    }
}

CONFIG_NAMES("along", "ahead", "cache")

static fal_status prepare(const Prepared *plan)
{
    const Method method = make_method(plan->device, &plan->candidate->config);
    if (has_upsampling(plan->problem))
        fal_upsampled_prepare(plan);
    else
        fal_dense_prepare(plan, &method);
    return FAL_OK;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    return (has_upsampling(plan->problem) ? fal_upsampled_run : fal_dense_run)(plan, operands);
}

static const Implementation implementation = {
    .can = {.features = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_STRICT | CAN_EMPTY_SUM |
                        CAN_WIDE_PADDING | CAN_PADDING_VALUE | CAN_SKIP_ZERO_TAPS | CAN_UPSAMPLE |
                        CAN_WIDE_RESULT},
    .state_size = sizeof(Dense),
    .propose = propose,
    .config_names = config_names,
    .prepare = prepare,
    .pack = fal_dense_pack,
    .run = run,
};

const Engine fal_cpu_direct = {
    .name = "direct",
    .passes = {&implementation, &implementation, &implementation, &implementation},
};
