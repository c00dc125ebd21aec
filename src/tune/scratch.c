#include "tune/scratch.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "problem/operands.h"

#include <string.h>

enum {
    BLOCK_ALIGNMENT = 256, /* as allocators for GPUs give it */
    PATTERN_BYTES = 8192,
};

/* Values of either sign between 1/4 and 1/2, since zeros would draw less power and run faster.
 * A variance must be `positive`. */
static void make_pattern(fal_type type, bool positive, uint64_t pattern[PATTERN_BYTES / 8])
{
    static const struct {
        uint64_t sign, fraction, exponent;
    } bits[] = {
        [FAL_FLOAT64] = {0x8000000000000000, 0x000fffffffffffff, 0x3fd0000000000000},
        [FAL_FLOAT32] = {0x8000000080000000, 0x007fffff007fffff, 0x3e8000003e800000},
        [FAL_FLOAT16] = {0x8000800080008000, 0x03ff03ff03ff03ff, 0x3400340034003400},
        [FAL_BFLOAT16] = {0x8000800080008000, 0x007f007f007f007f, 0x3e803e803e803e80},
    };
    const uint64_t drawn = bits[type].fraction | (positive ? 0 : bits[type].sign);
    for (int i = 0; i < PATTERN_BYTES / 8; i++)
        pattern[i] = (fal_hash(0, &i, sizeof i) & drawn) | bits[type].exponent;
}

static fal_status fill(Device *device, const Problem *problem, Role role, char *start,
                       int64_t bytes, fal_stream stream)
{
    uint64_t pattern[PATTERN_BYTES / 8];
    make_pattern(problem->layouts[role].type, role == INPUT_MOMENTS, pattern);
    int64_t filled = min64(bytes, PATTERN_BYTES);
    TRY(ON_DEVICE(device, copy, start, pattern, (size_t)filled, stream));
    TRY(ON_DEVICE(device, stream_synchronize, stream));
    for (; filled < bytes; filled *= 2)
        TRY(ON_DEVICE(device, copy, start + filled, start, (size_t)min64(filled, bytes - filled),
                      stream));
    return FAL_OK;
}

/* An engine may be quicker where the addend is the result, so that has to stay so. */
static bool adds_in_place(const Call *call, const Tuning *tuning)
{
    const Role result = result_role(&call->goal.problem);
    if (!call->arguments[ADDEND].name)
        return false;
    return tuning->operands ? tuning->operands->data[ADDEND] == tuning->operands->data[result]
                            : call->arguments[ADDEND].source == call->arguments[result].source;
}

/* The bytes of scratch that a tensor takes, with room to align it. */
static int64_t room_for(const Call *call, const Tuning *tuning, Role role)
{
    const bool is_result = call->results & ROLE(role);
    if (!call->arguments[role].name || (tuning->operands && !is_result) ||
        (role == ADDEND && adds_in_place(call, tuning)))
        return 0;
    return round_up(call->arguments[role].span + MAX_ALIGNMENT, BLOCK_ALIGNMENT);
}

/* The first element, as well aligned as the problem says and no better. */
static void *place(const Call *call, Role role, char *room)
{
    const int64_t lead = call->arguments[role].shift - call->arguments[role].low;
    return room + lead + modulo(call->goal.problem.layouts[role].alignment - lead, MAX_ALIGNMENT);
}

static fal_status check_reach(Device *device, const Call *call, const Operands *operands)
{
    TRY(enter_device(device));
    fal_status status = FAL_OK;
    for (Role role = 0; role < ROLES && status == FAL_OK; role++)
        status = fal_check_reach(device, call->arguments[role].name, operands->data[role]);
    return leave_device(device, status);
}

/* A host grants more than it has, and ends the process that then uses it. */
static fal_status check_room(Device *device, int64_t bytes)
{
    if (device->ops->free_bytes && (size_t)bytes > device->ops->free_bytes(device) / 2)
        return FAIL(FAL_OUT_OF_MEMORY, "%zu bytes are over half of the free memory", (size_t)bytes);
    return FAL_OK;
}

fal_status fal_scratch_open(Device *device, const Call *call, const Tuning *tuning,
                            size_t workspace, Scratch *scratch)
{
    *scratch = (Scratch){.operands = fal_unbound_operands(call)};
    Operands *operands = &scratch->operands;
    operands->stream = tuning->stream;
    if (tuning->operands) {
        TRY(check_reach(device, call, tuning->operands));
        memcpy((void *)operands->data, (const void *)tuning->operands->data, sizeof operands->data);
    }
    const int64_t ballast = round_up((int64_t)device->ballast_bytes, BLOCK_ALIGNMENT);
    int64_t bytes = ballast + (int64_t)workspace;
    for (Role role = 0; role < ROLES; role++)
        bytes += room_for(call, tuning, role);
    TRY(check_room(device, bytes));
    TRY(fal_allocate_with(device, &tuning->allocator, (size_t)bytes, tuning->stream,
                          &scratch->block));

    scratch->ballast = scratch->block;
    char *next = (char *)scratch->block + ballast;
    for (Role role = 0; role < ROLES; role++) {
        const int64_t room = room_for(call, tuning, role);
        if (room == 0)
            continue;
        TRY(fill(device, &call->goal.problem, role, next, room, tuning->stream));
        operands->data[role] = place(call, role, next);
        next += room;
    }
    if (adds_in_place(call, tuning))
        operands->data[ADDEND] = operands->data[result_role(&call->goal.problem)];
    operands->workspace = workspace > 0 ? next : NULL;
    return ON_DEVICE(device, stream_synchronize, tuning->stream);
}

void fal_scratch_close(Device *device, const Tuning *tuning, Scratch *scratch)
{
    if (!scratch->block)
        return;
    ON_DEVICE(device, stream_synchronize, tuning->stream);
    fal_release_with(device, &tuning->allocator, scratch->block, tuning->stream);
    /* A pool hands back what it does not keep when a stream is next waited for. */
    ON_DEVICE(device, stream_synchronize, tuning->stream);
    scratch->block = NULL;
}
