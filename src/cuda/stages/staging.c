#include "cuda/stages/staging.h"

#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/hopper.h"
#include "cuda/device/views.h"
#include "cuda/stages/arrange.h"

#include <stdlib.h>

enum {
    BOTH = 1 << INPUT | 1 << OUTPUT,
    MAX_PIXELS = INT32_MAX - STAGE_PIXELS,
    GAP_SHARE = 4, /* the gap after a pixel is at most one in this many of its elements */
};

static const double PADDED_BYTES = 80e6;

static const double CACHED_BYTES = 20e6; /* of a copy that stays in L2 */
FITTED(COPY_LAUNCH, 0.8);    /* the share of a launch that the main kernel does not hide */
FITTED(CACHED_SPEEDUP, 1.7); /* of such a copy over one through memory */

static const Role stageable[] = {INPUT, OUTPUT};

static int64_t count_pixels(const int64_t shape[DIMS])
{
    return shape[BATCH] * shape[SPATIAL + DEPTH] * shape[SPATIAL + HEIGHT] * shape[SPATIAL + WIDTH];
}

/* wgmma cannot transpose TF32, so there the pixels of B must be neighbours. */
static bool copies_planes(const Problem *problem, Role role)
{
    return problem->pass == FAL_WEIGHT_GRAD && problem->type == FAL_FLOAT32 && role == OUTPUT;
}

/* The elements from one pixel of a channels-last copy to the next. TMA reads a pixel again for each
 * tap, and more slowly if it straddles sectors or lines of L2. A large copy has no room for gaps in
 * the default workspace. */
static int64_t pixel_pitch(const Problem *problem, Role role)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    const int64_t dense = round_up(shape[CHANNEL], vector_of(problem));
    const double bytes = (double)count_pixels(shape) * (double)dense * element_bytes(problem);
    const bool may_pad = fal_problem_taps(problem) > 1 && bytes <= PADDED_BYTES;
    for (int unit = LINE_BYTES; may_pad && unit >= SECTOR_BYTES; unit /= 2) {
        const int64_t padded = round_up(dense, unit / element_bytes(problem));
        if (padded - dense <= dense / GAP_SHARE)
            return padded;
    }
    return dense;
}

static double copy_bytes(const Problem *problem, Role role)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    const bool planes = copies_planes(problem, role);
    const int64_t line =
        planes ? round_up(count_pixels(shape), vector_of(problem)) : pixel_pitch(problem, role);
    const int64_t lines = planes ? shape[CHANNEL] : count_pixels(shape);
    return (double)lines * (double)line * element_bytes(problem);
}

/* A channel's planes follow each other through all samples. */
static Layout planes_of(const Problem *problem, Role role)
{
    static const int inner_first[] = {SPATIAL + WIDTH, SPATIAL + HEIGHT, SPATIAL + DEPTH, BATCH};
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    Layout layout = {.type = problem->type, .alignment = MAX_ALIGNMENT};
    int64_t pixels = 1;
    for (int i = 0; i < COUNT_OF(inner_first); i++) {
        layout.strides[inner_first[i]] = shape[inner_first[i]] > 1 ? pixels : 0;
        pixels *= shape[inner_first[i]];
    }
    layout.strides[CHANNEL] = round_up(pixels, vector_of(problem));
    return layout;
}

/* The tensors that the pass reads, and that a copy would change. */
static int copyable(const Problem *problem)
{
    int roles = 0;
    for (int i = 0; i < COUNT_OF(stageable); i++) {
        const Role role = stageable[i];
        int64_t shape[DIMS];
        fal_problem_shape(problem, role, shape);
        if (role != result_role(problem) && shape[CHANNEL] > 1 &&
            count_pixels(shape) <= MAX_PIXELS &&
            copy_bytes(problem, role) <= (double)INT32_MAX * STAGE_PIXELS &&
            (copies_planes(problem, role) || fal_load_order(problem, role) != ORDER_LAST))
            roles |= 1 << role;
    }
    return roles;
}

/* Along an axis with one tap, a copy of the input leaves out what the stride skips. */
static Problem subsampled(const Problem *problem, int roles)
{
    Problem fewer = *problem;
    for (int a = 0; a < AXES && roles >> INPUT & 1; a++) {
        Axis *axis = &fewer.axes[a];
        if (axis->taps == 1 && axis->stride > 1 && !axis_is_padded(axis)) {
            fewer.layouts[INPUT].strides[SPATIAL + a] *= axis->stride;
            axis->input = axis->output;
            axis->stride = 1;
        }
    }
    return fewer;
}

/* The problem that the inner engine sees. */
static Problem with_copies(const Problem *problem, int roles)
{
    Problem staged = subsampled(problem, roles);
    Problem padded = staged;
    padded.in_channels = pixel_pitch(&staged, INPUT);
    padded.out_channels = pixel_pitch(&staged, OUTPUT);
    for (Role role = INPUT; role <= OUTPUT; role++) {
        if (roles >> role & 1) {
            fal_make_dense(&padded, role, problem->type, true);
            staged.layouts[role] =
                copies_planes(problem, role) ? planes_of(problem, role) : padded.layouts[role];
        }
    }
    return staged;
}

const char *fal_staged_check_limits(const Implementation *inner, const Problem *problem,
                                    const Device *device)
{
    if (!inner->check_limits(problem, device))
        return NULL;
    const Problem staged = with_copies(problem, copyable(problem));
    return inner->check_limits(&staged, device);
}

static Candidate cost_of_copies(const Problem *problem, const Chip *chip, int roles)
{
    const Problem fewer = subsampled(problem, roles);
    Candidate cost = {.config.values[0] = roles};
    for (int i = 0; i < COUNT_OF(stageable); i++) {
        if (!(roles >> stageable[i] & 1))
            continue;
        const double bytes = copy_bytes(&fewer, stageable[i]);
        const double read = stageable[i] == INPUT ? bytes * (double)problem->axes[WIDTH].stride /
                                                        (double)fewer.axes[WIDTH].stride
                                                  : bytes;
        cost.workspace += (size_t)round_up((int64_t)bytes, COPY_ALIGNMENT);
        cost.seconds +=
            COPY_LAUNCH * chip->launch_seconds +
            (read + bytes) / chip->bandwidth / (bytes < CACHED_BYTES ? CACHED_SPEEDUP : 1);
    }
    return cost;
}

bool fal_copies_stay_cached(const Problem *problem, const Device *device, size_t bytes)
{
    (void)problem;
    (void)device;
    return (double)bytes <= CACHED_BYTES;
}

void fal_staged_propose(const Implementation *inner, WorthCopying *worth, const Problem *problem,
                        const Device *device, Shortlist *shortlist)
{
    const int possible = copyable(problem);
    bool served = false;
    for (int roles = 0; roles <= BOTH; roles++) {
        if (roles & ~possible)
            continue;
        const Candidate cost = cost_of_copies(problem, chip_of(device), roles);
        const Problem staged = with_copies(problem, roles);
        if ((served && !worth(problem, device, cost.workspace)) ||
            inner->check_limits(&staged, device))
            continue;
        served = true;
        if (fal_shortlist_surcharge(shortlist, &cost))
            inner->propose(&staged, device, shortlist);
    }
}

/* Merges the axes that continue each other, and returns how many elements one load takes.
 * Widths between one and a vector would gain little, and compile anew for changing lengths. */
static int describe_source(const Problem *problem, Role role, StageParams *params)
{
    const Layout *layout = &problem->layouts[role];
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    int64_t sizes[AXES] = {1, 1, 1};
    int last = WIDTH;
    for (int a = WIDTH; a >= DEPTH; a--) {
        const int64_t stride = layout->strides[SPATIAL + a];
        if (shape[SPATIAL + a] == 1)
            continue;
        if (sizes[last] > 1 && stride != sizes[last] * params->source.strides[SPATIAL + last])
            last--;
        if (sizes[last] == 1)
            params->source.strides[SPATIAL + last] = stride;
        sizes[last] *= shape[SPATIAL + a];
    }
    params->source.strides[BATCH] = layout->strides[BATCH];
    params->source.strides[CHANNEL] = layout->strides[CHANNEL];
    params->channels = (unsigned)shape[CHANNEL];
    params->pitch = (unsigned)pixel_pitch(problem, role);
    params->pixels = (unsigned)count_pixels(shape);
    for (int a = 0; a < AXES; a++)
        params->sizes[a] = fal_divisor(sizes[a]);

    if (copies_planes(problem, role))
        return fal_dense_vector(layout, CHANNEL) == vector_of(problem) &&
                       shape[CHANNEL] % vector_of(problem) == 0
                   ? vector_of(problem)
                   : 1;
    int64_t width = gcd64(layout->alignment / element_bytes(problem), sizes[WIDTH]);
    for (int dim = 0; dim < SPATIAL + WIDTH; dim++)
        width = gcd64(width, llabs(params->source.strides[dim]));
    return params->source.strides[SPATIAL + WIDTH] == 1 && width == vector_of(problem) ? (int)width
                                                                                       : 1;
}

static fal_status prepare_copy(const Prepared *plan, Role role, Staged *staged)
{
    const Problem fewer = subsampled(plan->problem, 1 << role);
    Copy *copy = &staged->copies[role];
    Source source = {.name = copies_planes(plan->problem, role) ? "staging_planes" : "staging",
                     .awaits = true,
                     .prepares = true,
                     .reads_early = true};
    /* It only moves elements, so both 16-bit types share a kernel. */
    fal_source_define(&source, "TYPE",
                      plan->problem->type == FAL_FLOAT32 ? FAL_FLOAT32 : FAL_BFLOAT16);
    fal_source_define(&source, "WIDTH", describe_source(&fewer, role, &copy->params));
    copy->params.blocks = fal_divisor(ceil_div(copy->params.channels, STAGE_CHANNELS));
    const int64_t warps = copy->params.blocks.value * ceil_div(copy->params.pixels, STAGE_PIXELS);
    copy->grid = (Grid){ceil_div(warps, STAGE_WARPS), STAGE_WARPS * WARP};
    copy->offset = staged->bytes;
    staged->bytes += cost_of_copies(plan->problem, chip_of(plan->device), 1 << role).workspace;
    return fal_kernels_acquire(plan->device, 1, &source, &copy->kernel);
}

fal_status fal_staged_prepare(const Implementation *inner, const Prepared *plan)
{
    Staged *staged = plan->state;
    const int roles = plan->candidate->config.values[0];
    for (int i = 0; i < COUNT_OF(stageable); i++)
        if (roles >> stageable[i] & 1)
            TRY(prepare_copy(plan, stageable[i], staged));

    staged->problem = with_copies(plan->problem, roles);
    staged->candidate = *plan->candidate;
    staged->candidate.config.values[0] = 0;
    staged->candidate.workspace -= staged->bytes;
    staged->plan = (Prepared){.problem = &staged->problem,
                              .candidate = &staged->candidate,
                              .device = plan->device,
                              .state = calloc(1, inner->state_size)};
    if (!staged->plan.state)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for a plan");
    staged->inner = inner;
    return inner->prepare(&staged->plan);
}

void fal_staged_release(const Prepared *plan)
{
    Staged *staged = plan->state;
    if (staged->inner)
        staged->inner->release(&staged->plan);
    free(staged->plan.state);
    for (int i = 0; i < COUNT_OF(stageable); i++)
        fal_kernels_release(plan->device, 1, &staged->copies[stageable[i]].kernel);
}

fal_status fal_staged_pack(const Prepared *plan, const void *weight, void *packed,
                           fal_stream stream)
{
    const Staged *staged = plan->state;
    return staged->inner->pack(&staged->plan, weight, packed, stream);
}

fal_status fal_staged_run(const Prepared *plan, const Operands *operands)
{
    const Staged *staged = plan->state;
    Operands inner = *operands;
    for (int i = 0; i < COUNT_OF(stageable); i++) {
        const Role role = stageable[i];
        const Copy *copy = &staged->copies[role];
        if (!copy->kernel)
            continue;
        StageParams params = copy->params;
        params.source.data = operands->data[role];
        params.copy = inner.data[role] = (char *)operands->workspace + copy->offset;
        TRY(fal_kernel_launch(copy->kernel, copy->grid, (void *[]){&params}, operands->stream));
    }
    if (staged->bytes > 0)
        inner.workspace = (char *)operands->workspace + staged->bytes;
    return staged->inner->run(&staged->plan, &inner);
}
