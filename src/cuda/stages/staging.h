/* Lets an engine that reads only some layouts take any: it may work on channels-last copies of the
 * input and the output's gradient, which are made in the workspace and added to its costs. In a
 * float32 weight gradient, the copy of the output's gradient has dense planes instead.
 *
 * The engine's first config field is "staged", a bit for each Role that is copied. Its own
 * functions form the `inner` engine, which leaves that field 0 and sees the copies as ordinary
 * tensors. */
#ifndef FAL_CUDA_STAGES_STAGING_H
#define FAL_CUDA_STAGES_STAGING_H

#include "cuda/runtime/kernel.h"
#include "cuda/stages/staging_params.h"

typedef struct {
    Kernel *kernel; /* NULL if the tensor is read in place */
    StageParams params;
    Grid grid;
    size_t offset; /* in the workspace */
} Copy;

/* The state of the outer engine's plans. */
typedef struct {
    const Implementation *inner;
    Prepared plan; /* the inner engine's, over the next two */
    Problem problem;
    Candidate candidate;
    Copy copies[OUTPUT + 1];
    size_t bytes; /* of all copies */
} Staged;

/* Whether copies of so many bytes are worth an estimate, where the engine could do without them. */
typedef bool WorthCopying(const Problem *problem, const Device *device, size_t bytes);

/* Says so if they stay in L2. */
WorthCopying fal_copies_stay_cached;

const char *fal_staged_check_limits(const Implementation *inner, const Problem *problem,
                                    const Device *device);
void fal_staged_propose(const Implementation *inner, WorthCopying *worth, const Problem *problem,
                        const Device *device, Shortlist *shortlist);
fal_status fal_staged_prepare(const Implementation *inner, const Prepared *plan);

void fal_staged_release(const Prepared *plan);
fal_status fal_staged_pack(const Prepared *plan, const void *weight, void *packed,
                           fal_stream stream);
fal_status fal_staged_run(const Prepared *plan, const Operands *operands);

/* Defines the outer implementation `name` around `inner`. The last arguments are its `can`. */
#define STAGED_IMPLEMENTATION(name, inner, limits, worth, ...)                                     \
    static void name##_propose(const Problem *problem, const Device *device, Shortlist *shortlist) \
    {                                                                                              \
        fal_staged_propose(&(inner), worth, problem, device, shortlist);                           \
    }                                                                                              \
    static const char *const *name##_config_names(const Problem *problem)                          \
    {                                                                                              \
        return (inner).config_names(problem);                                                      \
    }                                                                                              \
    static fal_status name##_prepare(const Prepared *plan)                                         \
    {                                                                                              \
        return fal_staged_prepare(&(inner), plan);                                                 \
    }                                                                                              \
    static const Implementation name = {                                                           \
        .can = {__VA_ARGS__},                                                                      \
        .state_size = sizeof(Staged),                                                              \
        .check_limits = (limits),                                                                  \
        .propose = name##_propose,                                                                 \
        .config_names = name##_config_names,                                                       \
        .prepare = name##_prepare,                                                                 \
        .release = fal_staged_release,                                                             \
        .pack = fal_staged_pack,                                                                   \
        .run = fal_staged_run,                                                                     \
    }

#endif
