/* What a config stands for: the kernels of a run, in their order, and how each divides the work. */
#ifndef FAL_CUDA_ENGINES_NORM_SCHEDULE_H
#define FAL_CUDA_ENGINES_NORM_SCHEDULE_H

#include "cuda/engines/norm/access.h"
#include "cuda/runtime/kernel.h"

enum { MAX_STEPS = 3 };

/* The kernels count items and blocks in 32 bits, and run a little past their ends. */
enum { MAX_ITEMS = INT32_MAX - (1 << 24) };

typedef enum { STEP_MAIN, STEP_CLEAR, STEP_MERGE_MOMENTS, STEP_GRAD_SUMS } StepKind;

typedef struct {
    StepKind kind;
    bool sums, applies; /* the constants of a main kernel */
    int64_t blocks;
    NormTiling tiling;
} Step;

typedef struct {
    Config config;
    Access access;
    int count;
    Step steps[MAX_STEPS];
    Ring ring;
    int exchange;
    int cluster;           /* the blocks of a fused kernel's clusters, or 0 */
    int64_t mailbox_bytes; /* of all tiles in a global exchange */
    int64_t parts;         /* of the partials in the workspace, or 0 */
    double seconds;
} Schedule;

static inline Step *add_step(Schedule *schedule, Step step)
{
    schedule->steps[schedule->count] = step;
    return &schedule->steps[schedule->count++];
}

static inline PartialPlanes partials_of(const Schedule *schedule)
{
    const NormParams *params = &schedule->access.params;
    return (PartialPlanes){NULL, params->samples, schedule->parts, params->channels};
}

/* The instructions that all lanes of the GPU can start in a second. */
static inline double lane_rate(const Chip *chip)
{
    return chip->multiprocessors * chip->clock * 4 * WARP;
}

typedef void ConfigVisitor(void *user, const Config *config);

/* A family of main kernels. The config whose fields are all 0 stands for direct.cu. */
typedef struct {
    const char *const *config_names;

    /* Shows `visit` the configs that may suit the problem. */
    void (*list)(const Access *access, const Problem *problem, const Chip *chip,
                 ConfigVisitor *visit, void *user);

    /* Completes a schedule that has only its config and its access. False if the problem is too
     * large. */
    bool (*schedule)(const Problem *problem, const Chip *chip, Schedule *schedule);

    Source (*source)(const Problem *problem, const Schedule *schedule, const Step *step);
} Family;

extern const Family fal_tiles_family, fal_pixels_family, fal_direct_family;

#endif
