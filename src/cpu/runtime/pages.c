#include "cpu/runtime/pages.h"

#include "base/integers.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* the headers may be older than the kernel */
#endif

/* One thread maps a piece, which is what one page table covers, so threads seldom meet at its lock.
 * A smaller result is mostly recycled memory, and not worth a question to the system. */
enum { PIECE_BYTES = 2 << 20 };

/* From this size on a result gets huge pages, as NumPy's arrays do. It holds at least one. */
enum { HUGE_BYTES = 2 * PIECE_BYTES };

typedef struct {
    int64_t begin, end; /* addresses */
} Pages;

/* The whole pages within the result. None if it has gaps, which may be meant to stay unmapped. */
static Pages result_pages(const Problem *problem, const Operands *operands, Role role, int64_t page)
{
    const Layout *layout = &problem->layouts[role];
    const int64_t element = (int64_t)fal_type_size(layout->type);
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    int64_t begin = (int64_t)(uintptr_t)operands->data[role];
    int64_t bytes = element;
    int64_t span = element;
    for (int d = 0; d < DIMS; d++) {
        const int64_t to_last = (shape[d] - 1) * layout->strides[d] * element;
        begin += min64(to_last, 0);
        span += llabs(to_last);
        bytes *= shape[d];
    }
    if (span != bytes)
        return (Pages){0, 0};
    return (Pages){round_up(begin, page), floor_div(begin + bytes, page) * page};
}

static bool is_new(int64_t address)
{
    unsigned char resident = 0;
    return mincore((void *)(uintptr_t)address, 1, &resident) == 0 && !(resident & 1);
}

/* They take half the time to map, and a tenth to free. Only whole ones within the result are asked
 * for, so no more memory is used. */
static void ask_for_huge_pages(Pages pages)
{
    const int64_t begin = round_up(pages.begin, PIECE_BYTES);
    const int64_t end = floor_div(pages.end, PIECE_BYTES) * PIECE_BYTES;
    madvise((void *)(uintptr_t)begin, (size_t)(end - begin), MADV_HUGEPAGE);
}

/* The pieces are dealt to the items in turn. */
typedef struct {
    Pages pages;
    int64_t items;
} Mapping;

/* Where this fails, as before Linux 5.14, the pages are mapped as they are written. */
static void map_pieces(const void *argument, int64_t item, int slot)
{
    (void)slot;
    const Mapping *mapping = argument;
    const Pages pages = mapping->pages;
    const int64_t first = (floor_div(pages.begin, PIECE_BYTES) + item) * PIECE_BYTES;
    for (int64_t piece = first; piece < pages.end; piece += mapping->items * PIECE_BYTES) {
        const int64_t begin = max64(piece, pages.begin);
        const int64_t end = min64(piece + PIECE_BYTES, pages.end);
        madvise((void *)(uintptr_t)begin, (size_t)(end - begin), MADV_POPULATE_WRITE);
    }
}

void fal_cpu_map_tensor(const Prepared *plan, const Operands *operands, Role role, Work work)
{
    if (!plan->problem->layouts[role].type)
        return;
    const int64_t page = sysconf(_SC_PAGESIZE);
    const Pages pages = result_pages(plan->problem, operands, role, page);
    const int64_t pieces = (pages.end - pages.begin) / PIECE_BYTES;

    /* A heap grows at its end, so the last page tells most. */
    if (pieces < 1 || !is_new(pages.end - page))
        return;
    if (pages.end - pages.begin >= HUGE_BYTES)
        ask_for_huge_pages(pages);
    work.items = min64(work.items, pieces);
    fal_cpu_spread(plan, work, map_pieces, &(Mapping){pages, work.items});
}
