/* The state of a running block, and what the files that implement instructions share. */
#ifndef SIMULATOR_MACHINE_H
#define SIMULATOR_MACHINE_H

#include "program.h"

#include <string.h>

enum { WARP = 32, MAX_THREADS = 1024, MAX_SHARED = 227 << 10, BARRIERS = 16, MAX_CLUSTER = 8 };
enum { PIECE = 16 };          /* the bytes that a swizzle keeps together */
enum { RANK_SHIFT = 24 };     /* the bits above hold 1 + the rank of a block that mapa has named */
enum { TF32_DROPS = 0x1FFF }; /* of a float's bits */

typedef u64 Lanes[WARP];
typedef struct Copy Copy;
typedef struct Transfer Transfer;

struct Warp {
    Lanes *registers;
    u8 *local;
    int index;
    int next[WARP]; /* each lane's next instruction */
    u32 live;       /* the lanes that have not exited */
    u32 active;     /* those that run this instruction */
    u32 early;      /* those that have yet to wait for the kernel before this one */
    enum { GOES_ON, JUMPED, BLOCKED } outcome;
    bool at_barrier;
    u32 barrier_round;
    int cluster_rounds; /* the cluster's barriers that it has reached */
    Copy *copies;       /* of cp.async, the oldest first */
    u32 copy_groups[WARP], store_groups[WARP];
};

typedef struct {
    _Alignas(128) u8 shared[SHARED_START + MAX_SHARED];
    size_t shared_end;
    Program *program;
    Warp warps[MAX_THREADS / WARP];
    int index, warp_count, live_warps;
    struct {
        u32 arrived, round;
    } barriers[BARRIERS];
    Transfer *transfers; /* of TMA */
    bool progressed;
    const Warp *warp;
    const Instruction *instruction;
    Counters *counters; /* for each instruction, or NULL */
} Block;

typedef struct {
    Block blocks[MAX_CLUSTER];
    int count;
    int arrived;         /* warps, at all its barriers so far */
    bool starts_early;   /* by programmatic dependent launch */
    bool follows_caller; /* and so have all launches since the library took the context */
} Cluster;

/* Clusters run one after another. Without any, each block is one. */
extern Cluster cluster;
extern Block *block; /* the one that runs */

/* Each ends with an empty entry. */
extern const Operation real_operations[], integer_operations[], memory_operations[],
    control_operations[], matrix_operations[], bulk_operations[];

/* Registers are the same or apart, so no lane depends on another. */
#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define EACH_LANE(lane) INDEPENDENT for (u64 lane = 0; (lane) < WARP; (lane)++)
#define EACH_ACTIVE(lane, warp)                                                                    \
    for (u32 rest = (warp)->active, lane; rest && ((lane) = __builtin_ctz(rest), 1);               \
         rest &= rest - 1)

/* Gives each active lane of `to` a value, which is computed for the others too. Only as many bits
 * of a register as its type has mean anything. */
#define SET_LANES(warp, to, value)                                                                 \
    do {                                                                                           \
        u64 *const target = (to);                                                                  \
        const u64 mask = (warp)->active;                                                           \
        EACH_LANE (lane) {                                                                         \
            const u64 keep = (mask >> lane & 1) - 1;                                               \
            target[lane] = (target[lane] & keep) | ((u64)(value) & ~keep);                         \
        }                                                                                          \
    } while (0)

static inline int width(const Instruction *in, int operand)
{
    return in->starts[operand + 1] - in->starts[operand];
}

static inline u64 *element(const Warp *warp, const Instruction *in, int operand, int index)
{
    return warp->registers[in->operands[in->starts[operand] + index].reg];
}

/* An operand that is not there is 0. */
static inline u64 *operand(const Warp *warp, const Instruction *in, int index)
{
    return element(warp, in, index, 0);
}

static inline u64 address_of(const Warp *warp, const Instruction *in, int index, u32 lane)
{
    return operand(warp, in, index)[lane] + in->operands[in->starts[index]].offset;
}

/* The value of an operand that all lanes agree on. */
static inline u64 uniform(const Warp *warp, const Instruction *in, int index)
{
    return operand(warp, in, index)[__builtin_ctz(warp->active)];
}

static inline u64 low_bits(int count)
{
    return count < 64 ? ((u64)1 << count) - 1 : UINT64_MAX;
}

static inline u64 sign_bit(Type type)
{
    return (u64)(type.kind == SIGNED) << (type.bits - 1);
}

static inline u64 extend(u64 bits, Type type)
{
    return ((bits & low_bits(type.bits)) ^ sign_bit(type)) - sign_bit(type);
}

/* A span of one piece leaves an address as it is. */
static inline u32 swizzled(u32 address, u32 span)
{
    return address ^ (address >> 3 & (span - PIECE));
}

static inline u32 lanes_where(const Warp *warp, Operand predicate)
{
    u64 mask = 0;
    EACH_LANE (lane)
        mask |= (warp->registers[predicate.reg][lane] & 1) << lane;
    return (u32)(predicate.negated ? ~mask : mask);
}

/* reals.c. `half` picks one value of a pair. */
u32 round_to_tf32(u32 bits, bool ties_away);
void read_reals(double values[WARP], const u64 *bits, Type type, int half);
void write_reals(u64 *bits, const double values[WARP], Type type);

/* memory.c. The first two give a checked pointer, or fault. */
u8 *shared_at(u64 address, size_t bytes, size_t alignment);
u8 *global_at(u64 address, size_t bytes, size_t alignment, bool writes);
Block *neighbour(u32 rank); /* in the cluster */
void add_span(const void *start, size_t bytes, bool writable);
void remove_span(const void *start);
void overlap_launches(bool early); /* before each launch */
void land_copies(Warp *warp, u32 lanes, int groups_left);

/* bulk.c */
void end_transfers(bool check);

/* counters.c. `places` has a pointer for each of `lanes`. */
void count_access(u8 *const places[WARP], u32 lanes, size_t bytes, bool may_merge);
void count_range(u64 address, size_t bytes); /* of global memory */
void count_reading(size_t bytes);            /* of shared memory, without conflicts */
void report_counters(int blocks, int threads);

/* schedule.c. Whether a launch succeeds or faults, end_launch must follow. */
void launch(Program *program, int blocks, int cluster_blocks, int threads, size_t dynamic_bytes,
            bool early);
void end_launch(void);

#endif
