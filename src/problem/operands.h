/* From the caller's pointers to an engine's operands, with the checks that need pointers. */
#ifndef FAL_PROBLEM_OPERANDS_H
#define FAL_PROBLEM_OPERANDS_H

#include "problem/call.h"

/* Memory beside the tensors: the workspace, or packed weights. It may have no bytes. */
typedef struct {
    const char *name;
    const void *start;
    size_t bytes;
} Block;

/* Checks the caller's pointer to one tensor, and gives the engine's, which is NULL if the tensor is
 * absent or empty. */
fal_status fal_bind_tensor(const Call *call, Role role, const void *pointer, void **data);

/* The call's scalars, with all pointers NULL. */
Operands fal_unbound_operands(const Call *call);

/* Binds the caller's pointers, by the names of fal_buffers, or for NULL those of the request. No
 * result may overlap another tensor. With `packed`, the weight is left out. The workspace and
 * stream are left NULL. */
fal_status fal_bind(const Call *call, void *const pointers[ROLES], const void *packed,
                    Operands *operands);

/* Refuses a block that is NULL or not aligned to MAX_ALIGNMENT. */
fal_status fal_check_block(Block block);

/* Refuse a block that overlaps a bound tensor, or another block. */
fal_status fal_check_block_apart(Block block, const Call *call, Role role, const void *data);
fal_status fal_check_blocks_apart(Block a, Block b);

#endif
