#include "problem/operands.h"

#include "base/error.h"

#include <string.h>

fal_status fal_bind_tensor(const Call *call, Role role, const void *pointer, void **data)
{
    const Argument *argument = &call->arguments[role];
    *data = NULL;
    if (!argument->name)
        return FAL_OK;
    if (!pointer)
        return FAIL(FAL_INVALID_VALUE, "%s has a NULL pointer, which only an empty tensor may have",
                    argument->name);

    const uintptr_t address = (uintptr_t)pointer;
    const Layout *layout = &call->goal.problem.layouts[role];
    const size_t alignment = (size_t)layout->alignment;
    if ((address & (alignment - 1)) != 0)
        return FAIL(FAL_INVALID_VALUE, "%s is at %p, but must be aligned to %zu bytes, %s",
                    argument->name, pointer, alignment,
                    alignment == fal_type_size(layout->type) ? "the size of its elements"
                                                             : "as the plan's request said");
    const uintptr_t below = (uintptr_t)-argument->low;
    if (address <= below || address - below > UINTPTR_MAX - (uintptr_t)argument->span)
        return FAIL(FAL_INVALID_VALUE,
                    "%s is at %p, from where its strides overflow the address space; all its "
                    "elements must be in memory",
                    argument->name, pointer);
    *data = (char *)pointer + argument->shift;
    return FAL_OK;
}

static uintptr_t lowest_address(const Call *call, Role role, const void *data)
{
    const Argument *argument = &call->arguments[role];
    return (uintptr_t)data + (uintptr_t)(argument->low - argument->shift);
}

static bool spans_meet(uintptr_t a, size_t a_bytes, uintptr_t b, size_t b_bytes)
{
    return a_bytes > 0 && b_bytes > 0 && (a < b ? b - a < a_bytes : a - b < b_bytes);
}

static fal_status refuse_overlap(Overlap overlap, const char *first, const char *second)
{
    if (overlap == DISJOINT)
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE,
                overlap == SHARED ? "%s overlaps %s, but they must not share an element"
                                  : "%s and %s interleave too intricately to rule out that they "
                                    "overlap; give one of them memory of its own",
                first, second);
}

/* The operand that a result may overwrite, if it is exactly that. */
static bool may_overwrite(const Problem *problem, Role result, Role role)
{
    if (problem->pass == FAL_NORM_BACKWARD)
        return role == OUTPUT && (result == INPUT_GRAD || result == ADDEND_GRAD);
    if (problem->pass == FAL_NORM_FORWARD)
        return result == OUTPUT && (role == INPUT || role == ADDEND);
    return role == ADDEND && result == result_role(problem);
}

static bool are_one_tensor(const Call *call, Role a, Role b, void *const data[ROLES])
{
    const Layout *layouts = call->goal.problem.layouts;
    return data[a] == data[b] && layouts[a].type == layouts[b].type &&
           call->arguments[a].step == call->arguments[b].step &&
           memcmp(layouts[a].strides, layouts[b].strides, sizeof layouts[a].strides) == 0;
}

static fal_status check_apart(const Call *call, Role result, Role role, void *const data[ROLES])
{
    const uintptr_t start = lowest_address(call, role, data[role]);
    const uintptr_t result_start = lowest_address(call, result, data[result]);
    if (!spans_meet(start, (size_t)call->arguments[role].span, result_start,
                    (size_t)call->arguments[result].span) ||
        (may_overwrite(&call->goal.problem, result, role) &&
         are_one_tensor(call, result, role, data)))
        return FAL_OK;

    const Region region = fal_call_region(call, role, start);
    const Region result_region = fal_call_region(call, result, result_start);
    return refuse_overlap(fal_overlap(&result_region, &region), call->arguments[result].name,
                          call->arguments[role].name);
}

Operands fal_unbound_operands(const Call *call)
{
    return (Operands){
        .alpha = call->alpha,
        .beta = call->beta,
        .negative_slope = call->negative_slope,
        .padding_value = call->padding_value,
        .epsilon = call->epsilon,
        .momentum = call->momentum,
        .input_slope = call->input_slope,
    };
}

fal_status fal_bind(const Call *call, void *const pointers[ROLES], const void *packed,
                    Operands *operands)
{
    *operands = fal_unbound_operands(call);
    operands->packed = packed;
    Roles tensors = call->tensors & ~(packed ? ROLE(WEIGHT) : 0);
    FOR_EACH_ROLE (role, tensors) {
        const Argument *argument = &call->arguments[role];
        TRY(fal_bind_tensor(call, role, pointers ? pointers[argument->source] : argument->requested,
                            &operands->data[role]));
    }
    FOR_EACH_ROLE (result, call->results & tensors) {
        tensors &= ~ROLE(result);
        FOR_EACH_ROLE (role, tensors)
            TRY(check_apart(call, result, role, operands->data));
    }
    return FAL_OK;
}

fal_status fal_check_block(Block block)
{
    if (block.bytes == 0)
        return FAL_OK;
    if (!block.start)
        return FAIL(FAL_INVALID_VALUE, "%s is NULL, but must point to %zu bytes", block.name,
                    block.bytes);
    if ((uintptr_t)block.start % MAX_ALIGNMENT != 0)
        return FAIL(FAL_INVALID_VALUE, "%s is at %p, but must be aligned to %d bytes", block.name,
                    block.start, MAX_ALIGNMENT);
    return FAL_OK;
}

fal_status fal_check_block_apart(Block block, const Call *call, Role role, const void *data)
{
    if (!data)
        return FAL_OK;
    const uintptr_t start = lowest_address(call, role, data);
    if (!spans_meet((uintptr_t)block.start, block.bytes, start, (size_t)call->arguments[role].span))
        return FAL_OK;
    const Region bytes = {(uintptr_t)block.start, 1, 1, {(int64_t)block.bytes}, {1}};
    const Region region = fal_call_region(call, role, start);
    return refuse_overlap(fal_overlap(&bytes, &region), block.name, call->arguments[role].name);
}

fal_status fal_check_blocks_apart(Block a, Block b)
{
    const bool shared = spans_meet((uintptr_t)a.start, a.bytes, (uintptr_t)b.start, b.bytes);
    return refuse_overlap(shared ? SHARED : DISJOINT, a.name, b.name);
}
