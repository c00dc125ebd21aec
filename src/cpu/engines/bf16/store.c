/* Stores sums through the epilogue. */
#include "cpu/engines/bf16/worker.h"

static bool is_plain(const Rect *rect, fal_activation activation)
{
    const Access *tensors = rect->tensors;
    return tensors[MOVED].type == FAL_BFLOAT16 && (rect->transposed || tensors[MOVED].along == 1) &&
           (!tensors[MOVED_BIAS].type || tensors[MOVED_BIAS].along == 1) &&
           !tensors[MOVED_ADDEND].type && !tensors[MOVED_SCALE].type && !activation;
}

void fal_bf16_store(const Worker *worker, const Lines *lines)
{
    const Shape *shape = worker->tiling->shape;
    const int roles[MOVED_TENSORS] = {shape->writes_filter ? FILTER : TARGET, BIAS, ADDEND, SCALE,
                                      ACTIVATION_WEIGHT};
    Rect rect = {.tile = (void *)lines->sums,
                 .length = lines->length,
                 .lines = lines->lines,
                 .pitch = lines->pitch};
    for (int i = 0; i < MOVED_TENSORS; i++) {
        const View *view = &shape->views[roles[i]];
        if (!view->type)
            continue;
        int64_t offset = view->origin + lines->group * view->group_stride;
        for (int dim = 0; dim < BOX_DIMS; dim++)
            offset += lines->first[dim] * view->strides[dim];
        rect.tensors[i] = (Access){worker->operands->data[view->role], view->type, offset,
                                   view->strides[lines->along], view->strides[lines->across]};
    }
    rect.transposed = rect.tensors[MOVED].across == 1 && rect.tensors[MOVED].along != 1;
    if (is_plain(&rect, shape->activation))
        worker->plan->move->store(&rect, worker->operands);
    else
        worker->plan->mover->store(&rect, worker->operands, shape->activation);
}
