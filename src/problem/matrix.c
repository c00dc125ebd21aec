/* A product c = a * b is a pass of a pointwise layer with one spatial axis.
 *
 * If only one operand has a batch axis, that is the layer's batch, and the other is the weight. If
 * both have, the products are the layer's groups. But a group's stride is tied to its channels', so
 * each tensor's matrices must follow each other along the axis that becomes the channels. Three
 * passes and transposition give six ways to achieve that. Failing all, the call repeats the problem
 * of one product. */
#include "base/integers.h"
#include "problem/arguments.h"
#include "problem/channels.h"
#include "problem/lower.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { A, B, C, EXTRA, MATRICES }; /* the last is the addend */
enum { STACK, ROW, COLUMN, STACK_RANK };

static const Role sources[MATRICES] = {INPUT, WEIGHT, OUTPUT, ADDEND};

static const char *const names[][MATRICES] = {
    [FAL_GEMM] = {"a", "b", "c", "addend"},
    [FAL_GEMV] = {"a", "x", "y", "addend"},
    [FAL_GER] = {"x", "y", "a", "addend"},
};

/* A matrix or a batch of them, as (stack, row, column). */
typedef struct {
    fal_tensor tensor;
    const char *name;
    Role source;
} Stack;

/* ---- Checks ---------------------------------------------------------------------------------- */

static fal_status check_rank(Named named, int least, int most)
{
    const int rank = named.tensor->rank;
    if (rank >= least && rank <= most)
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE, "%s has shape %s of rank %d, but must be %s", named.name,
                SHAPE_TEXT(named.tensor), rank,
                most == 1   ? "a vector"
                : most == 2 ? "a matrix"
                            : "a matrix, or a batch of them with rank 3");
}

/* A vector becomes a column, or with `as_row` a row. */
static fal_tensor as_stack(const fal_tensor *tensor, bool as_row)
{
    fal_tensor stack = {
        .data = tensor->data, .type = tensor->type, .rank = STACK_RANK, .shape = {1, 1, 1}};
    const int first = tensor->rank == 1 && !as_row ? ROW : STACK_RANK - tensor->rank;
    for (int d = 0; d < tensor->rank; d++) {
        stack.shape[first + d] = tensor->shape[d];
        const bool steps = tensor->shape[d] > 1 && fal_tensor_elements(tensor) > 0;
        stack.strides[first + d] = steps ? tensor->strides[d] : 0;
    }
    return stack;
}

static fal_status check_operands(fal_pass pass, Named a, Named b)
{
    TRY(fal_tensor_check(a));
    TRY(fal_tensor_check(b));
    TRY(fal_tensor_check_type(b, a, false));
    TRY(check_rank(a, pass == FAL_GER ? 1 : 2, pass == FAL_GEMM ? 3 : pass == FAL_GEMV ? 2 : 1));
    TRY(check_rank(b, pass == FAL_GEMM ? 2 : 1, pass == FAL_GEMM ? 3 : 1));
    const fal_tensor left = as_stack(a.tensor, false);
    const fal_tensor right = as_stack(b.tensor, pass == FAL_GER);
    if (left.shape[COLUMN] != right.shape[ROW])
        return FAIL(FAL_INVALID_VALUE,
                    "%s has shape %s, but must have %" PRId64
                    " %s, one for each column of %s with shape %s",
                    b.name, SHAPE_TEXT(b.tensor), left.shape[COLUMN],
                    pass == FAL_GEMM ? "rows" : "elements", a.name, SHAPE_TEXT(a.tensor));
    if (a.tensor->rank == 3 && b.tensor->rank == 3 && left.shape[STACK] != right.shape[STACK])
        return FAIL(FAL_INVALID_VALUE,
                    "%s has shape %s, but must have the batch size of %s with shape %s, or no "
                    "batch axis",
                    b.name, SHAPE_TEXT(b.tensor), a.name, SHAPE_TEXT(a.tensor));
    return FAL_OK;
}

static fal_tensor result_shape(fal_pass pass, const fal_tensor *a, const fal_tensor *b)
{
    fal_tensor result = {.type = a->type};
    if (a->rank == 3 || b->rank == 3)
        result.shape[result.rank++] = (a->rank == 3 ? a : b)->shape[0];
    result.shape[result.rank++] = as_stack(a, false).shape[ROW];
    if (pass != FAL_GEMV)
        result.shape[result.rank++] = b->shape[b->rank - 1];
    return result;
}

static fal_status check_result(fal_pass pass, const Named tensors[MATRICES])
{
    const fal_tensor *c = tensors[C].tensor;
    const fal_tensor wanted = result_shape(pass, tensors[A].tensor, tensors[B].tensor);
    TRY(fal_tensor_check(tensors[C]));
    TRY(fal_tensor_check_type(tensors[C], tensors[A], false));
    if (!fal_tensor_same_shape(c, &wanted))
        return FAIL(FAL_INVALID_VALUE, "%s has shape %s, but the product of %s and %s has shape %s",
                    tensors[C].name, SHAPE_TEXT(c), tensors[A].name, tensors[B].name,
                    SHAPE_TEXT(&wanted));
    if (tensors[EXTRA].tensor) {
        TRY(fal_tensor_check(tensors[EXTRA]));
        TRY(fal_tensor_check_like(tensors[EXTRA], tensors[C]));
    }
    return fal_check_distinct(tensors[C]);
}

/* ---- Lowering -------------------------------------------------------------------------------- */

/* The roles that the matrices have in a pass, and the axis of each that the groups are part of. */
typedef struct {
    fal_pass pass;
    Role roles[MATRICES];
    int channels[MATRICES];
} Form;

static const Form forms[] = {
    {FAL_FORWARD, {WEIGHT, INPUT, OUTPUT, ADDEND}, {ROW, ROW, ROW, ROW}},
    {FAL_INPUT_GRAD, {WEIGHT, OUTPUT, INPUT, ADDEND}, {COLUMN, ROW, ROW, ROW}},
    {FAL_WEIGHT_GRAD, {OUTPUT, INPUT, WEIGHT, ADDEND}, {ROW, COLUMN, ROW, ROW}},
};

/* The transposed result is the product of the transposed operands, in the other order. */
static void transpose(Stack stacks[MATRICES])
{
    const Stack first = stacks[A];
    stacks[A] = stacks[B];
    stacks[B] = first;
    for (int i = 0; i < MATRICES; i++) {
        fal_tensor *tensor = &stacks[i].tensor;
        const fal_tensor old = *tensor;
        for (int d = ROW; d <= COLUMN; d++) {
            tensor->shape[d] = old.shape[ROW + COLUMN - d];
            tensor->strides[d] = old.strides[ROW + COLUMN - d];
        }
    }
}

static bool makes_groups(const Form *form, const Stack stacks[MATRICES])
{
    for (int i = 0; i < MATRICES; i++) {
        const fal_tensor *tensor = &stacks[i].tensor;
        const int64_t size = tensor->shape[form->channels[i]];
        if (size > 1 && tensor->strides[STACK] != size * tensor->strides[form->channels[i]])
            return false;
    }
    return true;
}

/* Transposes the stacks if that is what it takes. NULL if no form has the products as groups. */
static const Form *find_groups(Stack stacks[MATRICES])
{
    for (int transposed = 0; transposed < 2; transposed++) {
        for (int i = 0; i < COUNT_OF(forms); i++)
            if (makes_groups(&forms[i], stacks))
                return &forms[i];
        transpose(stacks);
    }
    return NULL;
}

static fal_tensor layer_tensor(const fal_tensor *stack, bool is_weight, int channel, int64_t groups)
{
    const int other = ROW + COLUMN - channel;
    const int first = is_weight ? 0 : CHANNEL;
    fal_tensor tensor = {.data = stack->data, .type = stack->type, .rank = 3, .shape = {1, 1, 1}};
    if (!is_weight && groups == 1) {
        tensor.shape[BATCH] = stack->shape[STACK];
        tensor.strides[BATCH] = stack->strides[STACK];
    }
    tensor.shape[first] = groups * stack->shape[channel];
    tensor.strides[first] = stack->strides[stack->shape[channel] > 1 ? channel : STACK];
    tensor.shape[first + 1] = stack->shape[other];
    tensor.strides[first + 1] = stack->strides[other];
    return tensor;
}

typedef struct {
    Stack stacks[MATRICES];
    const Form *form;
    int64_t groups, repeats;
} Product;

static void choose_form(Product *product)
{
    Stack *stacks = product->stacks;
    const int64_t batch = stacks[C].tensor.shape[STACK];
    product->form = &forms[0];
    product->groups = product->repeats = 1;
    if (stacks[A].tensor.strides[STACK] == 0 || stacks[B].tensor.strides[STACK] == 0) {
        if (stacks[A].tensor.strides[STACK] != 0)
            transpose(stacks);
        stacks[B].tensor.shape[STACK] = batch;
        return;
    }
    const Form *grouped = find_groups(stacks);
    if (grouped) {
        product->form = grouped;
        product->groups = batch;
        return;
    }
    product->repeats = batch;
    for (int i = 0; i < MATRICES; i++)
        stacks[i].tensor.shape[STACK] = 1;
}

/* Gives a lowered tensor back the caller's name and pointer, and the repeats. */
static void restore(const Stack *stack, Role role, Call *call)
{
    Argument *argument = &call->arguments[role];
    Layout *layout = &call->goal.problem.layouts[role];
    if (!argument->name)
        return;
    argument->name = stack->name;
    argument->source = stack->source;
    if (call->repeats == 1)
        return;
    argument->step = stack->tensor.strides[STACK] * (int64_t)fal_type_size(layout->type);
    argument->low += min64((call->repeats - 1) * argument->step, 0);
    argument->span += (call->repeats - 1) * llabs(argument->step);
    const int64_t bits = layout->alignment | llabs(argument->step);
    layout->alignment = (int32_t)(bits & -bits);
}

static fal_status lower_product(const Product *product, size_t alignment, fal_options options,
                                bool one_call, Call *call)
{
    const Form *form = product->form;
    fal_tensor tensors[ROLES];
    for (int i = 0; i < MATRICES; i++) {
        const Role role = form->roles[i];
        const bool is_weight = form->roles[i == EXTRA ? C : i] == WEIGHT;
        tensors[role] =
            layer_tensor(&product->stacks[i].tensor, is_weight, form->channels[i], product->groups);
    }
    fal_conv conv = FAL_CONV_INIT;
    conv.groups = product->groups;
    options.addend = &tensors[ADDEND];
    const fal_request request = {
        .pass = form->pass,
        .conv = &conv,
        .input = &tensors[INPUT],
        .weight = &tensors[WEIGHT],
        .output = &tensors[OUTPUT],
        .alignment = alignment,
    };
    TRY(fal_lower_layer(&request, &options, one_call, call));
    call->is_matrix = true;
    call->repeats = product->repeats;
    for (int i = 0; i < MATRICES; i++)
        restore(&product->stacks[i], form->roles[i], call);
    return FAL_OK;
}

fal_status fal_lower_matrices(const fal_request *request, const fal_options *options, bool one_call,
                              Call *call)
{
    const fal_pass pass = request->pass;
    const fal_tensor *given[] = {request->input, request->weight, request->output, options->addend};
    Named tensors[MATRICES];
    for (int i = 0; i < MATRICES; i++)
        tensors[i] = (Named){names[pass][i], given[i]};
    TRY(check_operands(pass, tensors[A], tensors[B]));
    TRY(check_result(pass, tensors));
    TRY(fal_refuse_forward_options(options, "a matrix product"));
    if (request->bias)
        return FAIL(FAL_INVALID_VALUE, "bias is given, but must be NULL in a matrix product");
    if (fal_tensor_elements(given[C]) == 0) {
        fal_call_start(options, call);
        return FAL_OK;
    }

    Product product;
    for (int i = 0; i < MATRICES; i++) {
        const int from = i == EXTRA && (!given[EXTRA] || options->beta == 0) ? C : i;
        product.stacks[i] = (Stack){as_stack(given[from], pass == FAL_GER && i == B),
                                    tensors[from].name, sources[from]};
    }
    choose_form(&product);
    return lower_product(&product, request->alignment, *options, one_call, call);
}

fal_status fal_matrix_result_shape(fal_pass pass, const fal_tensor *first, const fal_tensor *second,
                                   fal_tensor *result)
{
    if (pass < FAL_GEMM || pass > FAL_GER)
        return FAIL(FAL_INVALID_VALUE, "pass is %d, but must be FAL_GEMM, FAL_GEMV or FAL_GER",
                    (int)pass);
    REQUIRE(result);
    TRY(check_operands(pass, (Named){names[pass][A], first}, (Named){names[pass][B], second}));
    fal_tensor shaped = result_shape(pass, first, second);
    TRY(fal_tensor_dense(&shaped, NULL));
    *result = shaped;
    return FAL_OK;
}
