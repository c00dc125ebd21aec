#include "tune/key.h"

#include "base/integers.h"
#include "base/kernel_types.h"
#include "plan/planner.h"
#include "plan/registry.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const passes[] = {
    "forward",       "input_grad", "weight_grad", "bias_grad", [FAL_NORM_FORWARD] = "norm_forward",
    "norm_backward", "moments"};
static const char *const types[] = {"none", "float64", "float32", "float16", "bfloat16"};
static const char *const modes[] = {"zeros", "reflect", "replicate", "circular", "symmetric"};
static const char *const activations[] = {"none", ACTIVATION_NAMES};
static const char *const precisions[] = {"default", "tf32", "strict"};
_Static_assert(COUNT_OF(activations) == ACTIVATION_COUNT, "an activation has no name");

__attribute__((format(printf, 2, 3))) static void print(Key *key, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(key->text + key->length, sizeof key->text - key->length, format, arguments);
    va_end(arguments);
    key->length += strlen(key->text + key->length);
}

int64_t fal_bucket_end(int64_t size)
{
    int64_t end = size > 0;
    while (end < size)
        end *= end < FINE_BUCKETS_END ? 2 : COARSE_GROWTH;
    return end;
}

/* The start of every key, up to its thread count. */
static void print_origin(const Device *device, Key *key)
{
    print(key, "version=" FAL_VERSION " hardware=");
    const size_t start = key->length;
    print(key, "%s", device->hardware);
    for (char *letter = key->text + start; *letter; letter++)
        if (*letter <= ' ' || *letter > '~')
            *letter = '_';
    print(key, " threads=");
}

bool fal_key_suits(const Device *device, const char *text, size_t bytes)
{
    Key own = {.length = 0};
    print_origin(device, &own);
    if (bytes <= own.length || memcmp(text, own.text, own.length) != 0)
        return false;
    char threads[16];
    snprintf(threads, sizeof threads, "%.*s", (int)(bytes - own.length), text + own.length);
    return strtol(threads, NULL, 10) <= device->ops->threads(device);
}

static void print_machine(const Device *device, const Goal *goal, Key *key)
{
    print_origin(device, key);
    print(key, "%" PRId32 " algorithm=%.*s", goal->problem.threads,
          (int)strcspn(goal->algorithm, ":"), goal->algorithm);
    if (strcmp(goal->algorithm, "auto") != 0)
        return;
    for (const Engine *const *row = device->engines; *row; row++)
        if ((*row)->passes[FAL_FORWARD] && !fal_registry_off(device, *row) &&
            !fal_planner_bars(*row, goal))
            print(key, ",%s", (*row)->name);
}

/* An axis has the size of the image that the pass reads. Its padding counts only where it makes the
 * other image much larger or smaller, as a power of two. */
static void print_geometry(const Problem *problem, Key *key)
{
    print(key, " batch=%" PRId64 " groups=%" PRId64 " channels=%" PRId64 ",%" PRId64,
          fal_bucket_end(problem->batch), problem->groups, problem->in_channels,
          problem->out_channels);
    static const char *const names[AXES] = {"depth", "height", "width"};
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &problem->axes[a];
        if (upsampled_size(problem, a) == 1 && axis->output == 1 && axis->taps == 1)
            continue;
        const double growth =
            (double)axis->output * (double)axis->stride / (double)upsampled_size(problem, a);
        print(key, " %s=%" PRId64 ",t%" PRId64 ",s%" PRId64 ",d%" PRId64 ",g%ld", names[a],
              fal_bucket_end(problem->pass == FAL_INPUT_GRAD ? axis->output : axis->input),
              axis->taps, axis->stride, axis->dilation, lround(log2(growth)));
        if (problem->upsample[a] > 1)
            print(key, ",u%" PRId32, problem->upsample[a]);
    }
}

/* Prints the order of the dimensions and what is unusual about their strides. Returns whether every
 * row starts on MAX_ALIGNMENT. */
static bool print_layout(const Problem *problem, Role role, const char *name, Key *key)
{
    const Layout *layout = &problem->layouts[role];
    if (!layout->type)
        return true;
    const Role like = role == ADDEND ? result_role(problem) : role;
    int64_t shape[DIMS];
    int order[DIMS];
    fal_problem_shape(problem, like, shape);
    const int count = fal_sort_dims(shape, layout->strides, order);

    char letters[DIMS + 1] = "";
    bool aligned = layout->alignment == MAX_ALIGNMENT;
    bool reversed = false;
    for (int i = 0; i < count; i++) {
        const int64_t stride = layout->strides[order[i]];
        letters[count - 1 - i] = (like == WEIGHT ? "kcdhw" : "ncdhw")[order[i]];
        reversed = reversed || stride < 0;
        if (i > 0 && like != WEIGHT)
            aligned = aligned && stride * (int64_t)fal_type_size(layout->type) % MAX_ALIGNMENT == 0;
    }
    const int64_t step = count > 0 ? llabs(layout->strides[order[0]]) : 1;
    const char *spacing = step == 0 ? ",broadcast" : step > 1 ? ",spaced" : "";
    print(key, " %s=%s,%s%s%s", name, types[layout->type], letters, spacing,
          reversed ? ",reversed" : "");
    return aligned;
}

/* Alignment rules engines out by what they read, and only slows them by what they write. */
static void print_layouts(const Problem *problem, Key *key)
{
    static const char *const names[] = {"input", "weight", "output"};
    bool operands = true;
    bool result = true;
    for (Role role = INPUT; role <= OUTPUT; role++) {
        const bool aligned = print_layout(problem, role, names[role], key);
        if (role == result_role(problem))
            result = aligned;
        else if (role != WEIGHT)
            operands = operands && aligned;
        else if (!aligned)
            print(key, ",unaligned");
    }
    result = print_layout(problem, ADDEND, "addend", key) && result;
    print(key, " aligned=%s", !operands ? "no" : result ? "yes" : "operands");
}

/* The options that most problems lack. */
static void print_extras(const Problem *problem, Key *key)
{
    const Layout *layouts = problem->layouts;
    if (problem->scaled)
        print(key, " scaled=yes");
    if (layouts[SCALE].type)
        print(key, " scale=%s", types[layouts[SCALE].type]);
    if (layouts[MOMENTS].type)
        print(key, " moments=%s", problem->batch_moments ? "batch" : "sample");
    if (has_input_norm(problem))
        print(key, " input_norm=%" PRId64 ",%s", problem->input_group,
              activations[problem->input_activation]);
    if (fal_has_wide_padding(problem))
        print(key, " wide_padding=yes");
    if (problem->padding_filled)
        print(key, " padding_value=yes");
    if (problem->skips_zero_taps)
        print(key, " skip_zero_taps=yes");
}

void fal_key_of(const Device *device, const Goal *goal, Key *key)
{
    const Problem *problem = &goal->problem;
    key->length = 0;
    print_machine(device, goal, key);
    print(key, " pass=%s", passes[problem->pass]);
    print_geometry(problem, key);
    print_layouts(problem, key);
    print(key, " bias=%s padding=%s activation=%s precision=%s", types[problem->layouts[BIAS].type],
          modes[problem->padding_mode], activations[problem->activation],
          precisions[problem->precision]);
    print_extras(problem, key);
    if (!goal->default_limit)
        print(key, " workspace=%zu", goal->limit);
}
