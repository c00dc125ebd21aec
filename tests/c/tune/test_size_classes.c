/* Volumes of random sizes share their kernels, in each kind of layer. They are channels first,
 * where kernels also follow the alignment of rows. */
#include "plan/device_calls.h"
#include "support/blank_compiler.h"
#include "support/testing.h"

enum { VOLUMES = 25, MOST_COMPILING = 4, SMALLEST = 64, LARGEST = 192 };

typedef struct {
    int64_t in, out, groups, taps, stride;
    bool transposed;
} Layer;

static fal_tensor in_bfloat16(fal_tensor tensor)
{
    tensor.type = FAL_BFLOAT16;
    return tensor;
}

static void plan_a_volume(fal_context *context, const Layer *layer, fal_pass pass)
{
    fal_conv conv = FAL_CONV_INIT;
    conv.groups = layer->groups;
    conv.transposed = layer->transposed;
    int64_t x[AXES];
    int64_t y[AXES];
    for (int a = 0; a < AXES; a++) {
        conv.stride[a] = layer->stride;
        conv.before[a] = conv.after[a] = (layer->taps - 1) / 2;
        x[a] = draw(SMALLEST, LARGEST);
        y[a] = layer->transposed ? x[a] * layer->stride : ceil_div(x[a], layer->stride);
    }
    const int64_t outer = layer->transposed ? layer->in : layer->out;
    const int64_t inner = (layer->transposed ? layer->out : layer->in) / layer->groups;
    const fal_tensor input = in_bfloat16(TENSOR(1, layer->in, x[0], x[1], x[2]));
    const fal_tensor output = in_bfloat16(TENSOR(1, layer->out, y[0], y[1], y[2]));
    const fal_tensor weight =
        in_bfloat16(TENSOR(outer, inner, layer->taps, layer->taps, layer->taps));
    fal_request request = FAL_REQUEST_INIT;
    request.pass = pass;
    request.conv = &conv;
    request.input = &input;
    request.weight = &weight;
    request.output = &output;
    fal_plan *plan = NULL;
    assert_ok(fal_plan_create(context, &request, &plan));
    fal_plan_destroy(plan);
}

static int count_compiling(const Layer *layer, fal_pass pass)
{
    fal_context *context = NULL;
    assert_ok(fal_context_create("sm_90", NULL, &context));
    compile_blanks(context);
    int compiling = 0;
    for (int i = 0; i < VOLUMES; i++) {
        const unsigned known = count_new_kernels(context->device);
        plan_a_volume(context, layer, pass);
        compiling += count_new_kernels(context->device) != known;
    }
    fal_context_destroy(context);
    return compiling;
}

TEST(few_volumes_compile_anything)
{
    static const Layer layers[] = {
        {1, 32, 1, 3, 1, false}, {32, 64, 1, 3, 2, false},  {64, 64, 1, 3, 1, false},
        {64, 32, 1, 2, 2, true}, {64, 64, 64, 5, 1, false},
    };
    for (int i = 0; i < COUNT_OF(layers); i++)
        for (fal_pass pass = FAL_FORWARD; pass <= FAL_WEIGHT_GRAD; pass++)
            assert_in_range(count_compiling(&layers[i], pass), 1, MOST_COMPILING);
}

int main(void)
{
    if (!device_opens("sm_90"))
        return 77;
    const struct CMUnitTest tests[] = {cmocka_unit_test(few_volumes_compile_anything)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
