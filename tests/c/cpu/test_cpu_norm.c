/* The CPU's norms against the definition, in every config and instruction set. The conformance
 * suite asks far more, but this one runs under the sanitizers and under an emulator. */
#include "cpu/runtime/isa.h"
#include "cpu/simd/elements.h"
#include "support/testing.h"

#include <math.h>

enum { CASES = 60, MOST_ELEMENTS = 60000 };
enum { X, Y, Y_GRAD, X_GRAD, WEIGHT, WEIGHT_GRAD, STATISTICS, TENSORS };

static const double EPSILON = 0.25;

/* `values` has the order of the tensor's memory, which ends with its last element. */
typedef struct {
    fal_tensor tensor;
    Strip memory;
    double *values;
} Filled;

typedef struct {
    fal_norm norm;
    fal_options options;
    int64_t samples, channels, pixels;
    Filled of[TENSORS];
} Case;

static Filled fill(fal_tensor tensor, fal_type type, bool random)
{
    int64_t count = 1;
    for (int d = 0; d < tensor.rank; d++)
        count *= tensor.shape[d];
    tensor.type = type;
    tensor.data = malloc((size_t)count * fal_type_size(type));
    Filled filled = {
        tensor, {tensor.data, type, 0, 1, (int)count}, calloc((size_t)count, sizeof(double))};
    for (int64_t i = 0; i < count && random; i++)
        filled.values[i] = (double)draw(-32, 32) / 16;
    fal_store_doubles(&filled.memory, filled.values);
    return filled;
}

static Case draw_case(int number)
{
    static const int64_t widths[] = {2, 6, 16, 34, 96, 600};
    Case c = {FAL_NORM_INIT, FAL_OPTIONS_INIT, .samples = draw(1, 3)};
    c.channels = widths[draw(0, COUNT_OF(widths) - 1)];
    c.pixels = draw(2, draw(0, 1) ? 30 : MOST_ELEMENTS / c.samples / c.channels);
    c.norm.kind = (fal_norm_kind[]){FAL_NORM_BATCH, FAL_NORM_GROUP, FAL_NORM_LAYER}[number % 3];
    c.norm.groups = c.norm.kind == FAL_NORM_GROUP ? draw(1, 2) : 1;
    c.norm.epsilon = EPSILON;
    c.options.activation = number % 2 ? FAL_ACTIVATION_SILU : FAL_ACTIVATION_NONE;

    const fal_type type =
        (fal_type[]){FAL_FLOAT64, FAL_FLOAT32, FAL_FLOAT32, FAL_FLOAT16}[draw(0, 3)];
    const fal_type wide = type == FAL_FLOAT64 ? type : FAL_FLOAT32;
    const bool last = draw(0, 1);
    for (int t = X; t <= X_GRAD; t++) {
        fal_tensor image = TENSOR(c.samples, c.channels, c.pixels);
        if (last != (draw(0, 9) == 0)) {
            image.strides[1] = 1;
            image.strides[2] = c.channels;
        }
        c.of[t] = fill(image, type, t == X || t == Y_GRAD);
    }
    c.of[WEIGHT] = fill(TENSOR(c.channels), wide, true);
    c.of[WEIGHT_GRAD] = fill(TENSOR(c.channels), wide, false);
    const bool batch = c.norm.kind == FAL_NORM_BATCH;
    c.of[STATISTICS] =
        fill(batch ? TENSOR(2, c.channels) : TENSOR(2, c.samples, c.norm.groups), wide, false);
    return c;
}

/* Elements are numbered by sample, channel and pixel. */
static int64_t channel_of(const Case *c, int64_t i)
{
    return i / c->pixels % c->channels;
}

static int64_t set_of(const Case *c, int64_t i)
{
    if (c->norm.kind == FAL_NORM_LAYER)
        return i / c->pixels / c->channels * c->pixels + i % c->pixels;
    return c->norm.kind == FAL_NORM_BATCH ? channel_of(c, i)
                                          : i / c->pixels / (c->channels / c->norm.groups);
}

static double *at(const Case *c, int tensor, int64_t i)
{
    const int64_t *strides = c->of[tensor].tensor.strides;
    return c->of[tensor].values + i / c->pixels / c->channels * strides[0] +
           channel_of(c, i) * strides[1] + i % c->pixels * strides[2];
}

static void compute_reference(const Case *c)
{
    const int64_t count = c->of[X].memory.count;
    struct {
        double count, sum, squares, grads, products;
    } *sets = calloc((size_t)count, sizeof *sets);
    for (int64_t i = 0; i < count; i++) {
        sets[set_of(c, i)].count++;
        sets[set_of(c, i)].sum += *at(c, X, i);
        sets[set_of(c, i)].squares += *at(c, X, i) * *at(c, X, i);
    }
    for (int64_t step = 0; step < 2 * count; step++) {
        const int64_t i = step % count;
        const int64_t s = set_of(c, i);
        const double mean = sets[s].sum / sets[s].count;
        const double deviation = sqrt(sets[s].squares / sets[s].count - mean * mean + EPSILON);
        const double normal = (*at(c, X, i) - mean) / deviation;
        const double weight = c->of[WEIGHT].values[channel_of(c, i)];
        const double gate = c->options.activation ? 1 / (1 + exp(-normal * weight)) : 1;
        const double grad = *at(c, Y_GRAD, i) * gate * (1 + normal * weight * (1 - gate));
        if (step < count) {
            *at(c, Y, i) = normal * weight * gate;
            c->of[WEIGHT_GRAD].values[channel_of(c, i)] += grad * normal;
            sets[s].grads += grad * weight / sets[s].count;
            sets[s].products += grad * weight * normal / sets[s].count;
        } else {
            *at(c, X_GRAD, i) =
                (grad * weight - sets[s].grads - normal * sets[s].products) / deviation;
        }
    }
    free(sets);
}

/* Poisons the result for the next run. `typical` is the size of its terms. */
static void assert_close(const Filled *filled, double typical)
{
    const fal_type type = filled->tensor.type;
    const double bound = type == FAL_FLOAT64 ? 1e-12 : type == FAL_FLOAT32 ? 2e-5 : 1e-3;
    double *got = malloc((size_t)filled->memory.count * sizeof *got);
    fal_load_doubles(&filled->memory, got);
    int wrong = 0;
    for (int i = 0; i < filled->memory.count; i++)
        wrong += !(fabs(got[i] - filled->values[i]) <= bound * (typical + fabs(filled->values[i])));
    free(got);
    assert_int_equal(wrong, 0);
    memset(filled->tensor.data, 0xFF, (size_t)filled->memory.count * fal_type_size(type));
}

/* A config that is of no use for the case is refused. Gives the number of runs. */
static int check_configs(fal_context *context, Case c)
{
    static const char *const configs[] = {
        "norm:split=0,partial_grads=0", "norm:split=1,partial_grads=0",
        "norm:split=0,partial_grads=1", "norm:split=1,partial_grads=1"};
    const fal_tensor *x = &c.of[X].tensor;
    const fal_tensor *weight = &c.of[WEIGHT].tensor;
    fal_norm_grads grads = FAL_NORM_GRADS_INIT;
    grads.input = &c.of[X_GRAD].tensor;
    grads.weight = &c.of[WEIGHT_GRAD].tensor;
    c.norm.statistics = c.norm.kind == FAL_NORM_LAYER ? NULL : &c.of[STATISTICS].tensor;
    int runs = 0;
    for (int i = 0; i < COUNT_OF(configs); i++) {
        c.options.algorithm = configs[i];
        if (fal_norm_forward(context, &c.norm, x, weight, NULL, &c.of[Y].tensor, &c.options) ==
            FAL_OK) {
            assert_close(&c.of[Y], 1);
            runs++;
        }
        if (fal_norm_backward(context, &c.norm, x, weight, NULL, &c.of[Y_GRAD].tensor, &grads,
                              &c.options) == FAL_OK) {
            assert_close(&c.of[X_GRAD], 1);
            assert_close(&c.of[WEIGHT_GRAD], sqrt((double)(c.samples * c.pixels)));
            runs++;
        }
    }
    return runs;
}

TEST(norms_match_the_definition)
{
    fal_context *contexts[ISAS] = {0};
    for (Isa isa = 0; isa < ISAS; isa++) {
        if (!fal_isa_usable(isa))
            continue;
        setenv("FALTUNG_CPU_ISA", fal_isa_facts(isa)->name, 1);
        assert_ok(fal_context_create("cpu", NULL, &contexts[isa]));
        assert_ok(fal_context_set_threads(contexts[isa], 3));
    }
    for (int number = 0; number < CASES; number++) {
        const Case c = draw_case(number);
        compute_reference(&c);
        for (Isa isa = 0; isa < ISAS; isa++)
            if (contexts[isa])
                assert_in_range(check_configs(contexts[isa], c), 3, 6);
        for (int t = 0; t < TENSORS; t++) {
            free(c.of[t].tensor.data);
            free(c.of[t].values);
        }
    }
    for (Isa isa = 0; isa < ISAS; isa++)
        fal_context_destroy(contexts[isa]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(norms_match_the_definition)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
