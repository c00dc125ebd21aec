/* A device that computes nothing and records what the core asks of it. Its engines, best first:
 *
 *     packing   FAKE_CONFIGS configs, FAKE_PACKED bytes packed and FAKE_WORKSPACE of workspace
 *     modest    FAKE_MODEST bytes of workspace
 *     plain     no workspace, like `twin`, which has the same estimate and comes after it
 *     picky     declines everything
 */
#ifndef FAL_TESTS_FAKE_H
#define FAL_TESTS_FAKE_H

#include "plan/device.h"

#include <stdatomic.h>

enum { FAKE_CONFIGS = 40, FAKE_PACKED = 100, FAKE_WORKSPACE = 1000, FAKE_MODEST = 64 };
enum { FAKE_PACKED_ROOM = 112, FAKE_TOTAL = FAKE_PACKED_ROOM + FAKE_WORKSPACE };

typedef struct {
    const char *engine;
    Config config;
    Problem problem;
    Operands operands;
    const void *packed_from;
    void *packed_to;
} Trace;

/* The latest run and packing on this thread. */
extern _Thread_local Trace trace;

typedef struct {
    Device device;
    fal_context *context;

    /* For tests to set. */
    size_t largest_block; /* that can be allocated */
    const void *foreign;  /* a pointer that the device does not reach */
    bool absent, capturing, failing;
    fal_status (*on_prepare)(const Problem *problem);

    double clock; /* that events read; an engine's run may advance it */
    atomic_int prepares, releases, packs, runs, allocations, blocks, synchronizations;
} Fake;

extern Fake fake;

/* cmocka fixtures. The second checks that no plan or block is left, and that the device was always
 * entered when it had to be, and only then. */
int open_fake(void **state);
int open_fake_with(const Engine *const *engines);

#define ALL_PASSES(by)                                                                             \
    .passes = {&(by), &(by), &(by), &(by), [FAL_NORM_FORWARD] = &(by), &(by), &(by)}
int close_fake(void **state);

#define FAKE_TEST(name) cmocka_unit_test_setup_teardown(name, open_fake, close_fake)

/* A 2D layer with all its tensors, at disjoint places of `arena`. */
typedef struct {
    fal_conv conv;
    fal_options options;
    fal_tensor input, weight, bias, output;
} Sample;

enum { ARENA_FLOATS = 8192, SPARE = 4096 }; /* no tensor lies at or past arena[SPARE] */
extern float arena[ARENA_FLOATS];

/* (2, 4, 6, 8) with weights (6, 4, 3, 3) gives (2, 6, 4, 6). */
Sample make_sample(void);
fal_request request_for(const Sample *sample, fal_pass pass);
fal_buffers buffers_for(const Sample *sample); /* with FAKE_TOTAL bytes at arena[SPARE] */

/* Makes the pass's one call on the fake device. */
fal_status call_pass(const Sample *sample, fal_pass pass);

#endif
