/* Loads, stores and cp.async, with a check of every address. */
#include "machine.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_SPANS = 256, MAX_COPY = 16 };

/* From the first address of some to the last. It is empty if `end` is 0. */
typedef struct {
    u64 start, end;
} Hull;

/* Global memory that kernels may use. */
typedef struct {
    u64 start, end;
    bool writable;
    Hull used, contested; /* by this launch, and by those that it may overlap */
} Span;

/* One cp.async of a warp. Its destination holds poison until a wait lets the data land. */
struct Copy {
    Copy *next;
    u32 lanes, groups[WARP];
    size_t bytes;
    u8 *to[WARP];
    u8 data[WARP][MAX_COPY];
};

static Span spans[MAX_SPANS];
static int span_count;

void add_span(const void *start, size_t bytes, bool writable)
{
    if (span_count == MAX_SPANS)
        fault("there are too many blocks of global memory");
    spans[span_count++] = (Span){.start = (uintptr_t)start, (uintptr_t)start + bytes, writable};
}

void remove_span(const void *start)
{
    for (int i = span_count - 1; i >= 0; i--)
        if (spans[i].start == (uintptr_t)start) {
            spans[i] = spans[--span_count];
            return;
        }
}

static __attribute__((noreturn)) void stray(u64 address, size_t bytes, bool writes)
{
    const char *verb = writes ? "writes" : "reads";
    const Span *nearest = spans;
    i64 least = INT64_MAX;
    for (const Span *span = spans; span < spans + span_count; span++) {
        const i64 distance = max64((i64)(span->start - address), (i64)(address - span->end));
        if (distance < least) {
            least = distance;
            nearest = span;
        }
    }
    fault("%s %zu bytes out of bounds, at byte %" PRId64 " of a %s span of %" PRIu64, verb, bytes,
          (i64)(address - nearest->start), nearest->writable ? "writable" : "read-only",
          nearest->end - nearest->start);
}

static inline void check_alignment(u64 address, size_t alignment, const char *space)
{
    if (address & (alignment - 1))
        fault("the %s address %#" PRIx64 " is misaligned: it needs %zu bytes", space, address,
              alignment);
}

static Span *span_of(u64 address, size_t bytes, bool writes)
{
    for (Span *span = spans; span < spans + span_count; span++)
        if (address >= span->start && address < span->end && bytes <= span->end - address &&
            writes <= span->writable)
            return span;
    return NULL;
}

static Hull joined(Hull a, Hull b)
{
    if (!a.end || !b.end)
        return a.end ? a : b;
    return (Hull){a.start < b.start ? a.start : b.start, a.end > b.end ? a.end : b.end};
}

void overlap_launches(bool early)
{
    for (Span *span = spans; span < spans + span_count; span++) {
        span->contested = early ? joined(span->contested, span->used) : (Hull){0};
        span->used = (Hull){0};
    }
}

/* False if the bytes are not all in one span. */
static bool use(u64 address, size_t bytes, bool writes)
{
    Span *span = span_of(address, bytes, writes);
    if (span)
        span->used = joined(span->used, (Hull){address, address + bytes});
    return span;
}

/* The caller's kernels may be using anything, except the module's own tables. */
static bool is_contested(u64 address, size_t bytes)
{
    const Program *program = block->program;
    const Span *span = span_of(address, bytes, true);
    if (address - (uintptr_t)program->data < program->data_bytes)
        return false;
    return cluster.follows_caller ||
           (span && address < span->contested.end && address + bytes > span->contested.start);
}

static bool is_early(const Warp *warp)
{
    return warp->early & warp->active;
}

u8 *global_at(u64 address, size_t bytes, size_t alignment, bool writes)
{
    check_alignment(address, alignment, "global");
    if (!use(address, bytes, writes))
        stray(address, bytes, writes);
    if (is_early(block->warp) && is_contested(address, bytes))
        fault("uses what an earlier kernel may still use, before griddepcontrol.wait");
    return (u8 *)(uintptr_t)address;
}

Block *neighbour(u32 rank)
{
    if (rank >= (u32)cluster.count || !cluster.blocks[rank].live_warps)
        fault("the cluster has no block %u, or it has ended", rank);
    cluster.blocks[rank].warp = block->warp;
    cluster.blocks[rank].instruction = block->instruction;
    return &cluster.blocks[rank];
}

u8 *shared_at(u64 address, size_t bytes, size_t alignment)
{
    const u32 named = (u32)address >> RANK_SHIFT;
    Block *owner = named && named <= MAX_CLUSTER ? neighbour(named - 1) : block;
    address = named <= MAX_CLUSTER ? address & low_bits(RANK_SHIFT) : (u32)address;
    check_alignment(address, alignment, "shared");
    if (address < SHARED_START || address + bytes > block->shared_end)
        fault("uses %zu bytes of shared memory out of bounds, at byte %d of %zu", bytes,
              (int)(address - SHARED_START), block->shared_end - SHARED_START);
    return owner->shared + address;
}

static u8 *local_at(const Warp *warp, u32 lane, u32 offset, size_t bytes)
{
    const size_t frame = block->program->local_bytes;
    check_alignment(offset, bytes, "local");
    if (offset + bytes > frame)
        fault("uses local memory out of bounds, at byte %u of %zu", offset, frame);
    return warp->local + lane * frame + offset;
}

static u8 *generic_at(const Warp *warp, u32 lane, u64 address, size_t bytes, bool writes)
{
    if (address >> 32 == SHARED_WINDOW >> 32)
        return shared_at(address, bytes, bytes);
    if (address >> 32 == LOCAL_WINDOW >> 32)
        return local_at(warp, lane, address, bytes);
    return global_at(address, bytes, bytes, writes);
}

/* Mostly all lanes are aligned and in one span, and a check of the outermost two is enough. */
static void locate(u8 *places[WARP], const Warp *warp, const Instruction *in, int index,
                   size_t bytes, bool writes)
{
    const u64 *bases = operand(warp, in, index);
    const i64 offset = in->operands[in->starts[index]].offset;
    const bool shared = in->opcode->flags & SHARED;
    const u64 kept = low_bits(shared ? 32 : 64);
    const u64 origin = shared ? (uintptr_t)block->shared : 0;
    const u64 active = warp->active;
    u64 lowest = UINT64_MAX;
    u64 highest = 0;
    u64 any = 0;
    EACH_LANE (lane) {
        const u64 address = (bases[lane] + offset) & kept;
        const u64 counts = -(active >> lane & 1);
        lowest = (address | ~counts) < lowest ? address | ~counts : lowest;
        highest = (address & counts) > highest ? address & counts : highest;
        any |= address & counts;
        places[lane] = (u8 *)(uintptr_t)(origin + address);
    }
    if (shared) {
        shared_at(lowest, bytes, 1);
        shared_at(highest, bytes, 1);
    }
    if (any % bytes || highest + bytes < highest ||
        (shared ? highest >> RANK_SHIFT
                : is_early(warp) || !use(lowest, highest + bytes - lowest, writes)))
        EACH_ACTIVE (lane, warp) {
            const u64 address = ((bases[lane] + offset) & kept) + (shared ? SHARED_WINDOW : 0);
            places[lane] = generic_at(warp, lane, address, bytes, writes);
        }
    count_access(places, warp->active, bytes, !writes);
}

/* With a constant size in each branch, the copies become single moves. */
static inline void copy_value(void *to, const void *from, size_t bytes)
{
    if (bytes == 4)
        memcpy(to, from, 4);
    else if (bytes == 2)
        memcpy(to, from, 2);
    else if (bytes == 8)
        memcpy(to, from, 8);
    else
        memcpy(to, from, 1);
}

/* ld.global.nc is for memory that is constant from the kernel's start on. After an early start, the
 * library's earlier kernels may be writing a writable span, and the caller's any. Nobody writes the
 * module's own tables. */
static void check_constant(u8 *const places[WARP], const Warp *warp)
{
    const Program *program = block->program;
    EACH_ACTIVE (lane, warp)
        if ((uintptr_t)places[lane] - (uintptr_t)program->data >= program->data_bytes &&
            (cluster.follows_caller || span_of((uintptr_t)places[lane], 1, true)))
            fault("takes for constant what an earlier kernel may still be writing");
}

static void load(Warp *warp, const Instruction *in)
{
    const Type type = in->opcode->types[0];
    const size_t bytes = type.bits / 8;
    u8 *places[WARP];
    locate(places, warp, in, 1, bytes * width(in, 0), false);
    if (cluster.starts_early && strstr(in->opcode->name, ".nc."))
        check_constant(places, warp);
    for (int i = 0; i < width(in, 0); i++) {
        u64 *to = element(warp, in, 0, i);
        EACH_ACTIVE (lane, warp)
            copy_value(&to[lane], places[lane] + i * bytes, bytes);
        SET_LANES(warp, to, extend(to[lane], type));
    }
}

static void store(Warp *warp, const Instruction *in)
{
    const size_t bytes = in->opcode->types[0].bits / 8;
    u8 *places[WARP];
    locate(places, warp, in, 0, bytes * width(in, 1), true);
    for (int i = 0; i < width(in, 1); i++) {
        const u64 *from = element(warp, in, 1, i);
        EACH_ACTIVE (lane, warp)
            copy_value(places[lane] + i * bytes, &from[lane], bytes);
    }
}

static void add_atomically(Warp *warp, const Instruction *in)
{
    const size_t bytes = in->opcode->types[0].bits / 8;
    const bool returns = in->count == 3;
    u8 *places[WARP];
    if (in->opcode->types[0].kind >= IEEE)
        fault("atomic sums of reals depend on their order, and are not simulated");
    locate(places, warp, in, returns, bytes, true);
    EACH_ACTIVE (lane, warp) {
        u64 old = 0;
        copy_value(&old, places[lane], bytes);
        copy_value(places[lane], &(u64){old + operand(warp, in, returns + 1)[lane]}, bytes);
        if (returns)
            operand(warp, in, 0)[lane] = old;
    }
}

static void start_copy(Warp *warp, const Instruction *in)
{
    const size_t bytes = uniform(warp, in, 2);
    const bool partial = in->count - (strstr(in->opcode->name, "cache_hint") != NULL) > 3;
    Copy **last = &warp->copies;
    while (*last)
        last = &(*last)->next;
    Copy *copy = *last = allocate(sizeof *copy);
    u8 *from[WARP];
    u32 readers = 0;
    copy->bytes = bytes;
    EACH_ACTIVE (lane, warp) {
        const u32 present = partial ? operand(warp, in, 3)[lane] : bytes;
        if (present > bytes || bytes > MAX_COPY)
            fault("reads %u bytes for a copy of %zu", present, bytes);
        check_alignment(address_of(warp, in, 1, lane), bytes, "global");
        if (present) {
            from[lane] = global_at(address_of(warp, in, 1, lane), present, 1, false);
            memcpy(copy->data[lane], from[lane], present);
            readers |= 1U << lane;
        }
        copy->to[lane] = shared_at(address_of(warp, in, 0, lane), bytes, bytes);
        memset(copy->to[lane], (u8)POISON, bytes);
        copy->groups[lane] = warp->copy_groups[lane];
        copy->lanes |= 1U << lane;
    }
    count_access(from, readers, bytes, false);
    count_access(copy->to, warp->active, bytes, false);
}

/* With -1 groups left, it also lands the copies that are in no group yet. */
void land_copies(Warp *warp, u32 lanes, int groups_left)
{
    for (Copy **link = &warp->copies, *copy; (copy = *link);) {
        for (u32 rest = copy->lanes & lanes; rest; rest &= rest - 1) {
            const int lane = __builtin_ctz(rest);
            if ((int)(warp->copy_groups[lane] - copy->groups[lane]) > groups_left) {
                memcpy(copy->to[lane], copy->data[lane], copy->bytes);
                copy->lanes &= ~(1U << lane);
            }
        }
        if (copy->lanes) {
            link = &copy->next;
        } else {
            *link = copy->next;
            free(copy);
        }
    }
}

static void commit_copies(Warp *warp, const Instruction *in)
{
    (void)in;
    EACH_ACTIVE (lane, warp)
        warp->copy_groups[lane]++;
}

static void wait_for_copies(Warp *warp, const Instruction *in)
{
    land_copies(warp, warp->active, in->count ? (int)uniform(warp, in, 0) : -1);
}

const Operation memory_operations[] = {
    {"ld", load, ANY_LANES},
    {"ldu", load, ANY_LANES},
    {"st", store, ANY_LANES},
    {"atom.add", add_atomically, ANY_LANES},
    {"red.add", add_atomically, ANY_LANES},
    {"cp.async.commit_group", commit_copies, ANY_LANES},
    {"cp.async.wait_group", wait_for_copies, ANY_LANES},
    {"cp.async.wait_all", wait_for_copies, ANY_LANES},
    {"cp.async", start_copy, ANY_LANES},
    {0},
};
