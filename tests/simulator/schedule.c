/* Runs a launch. Each warp goes on for as long as it can, which makes the most of a missing
 * barrier. Every other launch of a kernel takes blocks and warps in reverse, so a race changes its
 * result. */
#include "machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* A block that takes more jumps than this is taken to loop for ever. */
static const u64 MAX_JUMPS = 200000000;

Cluster cluster;
Block *block = cluster.blocks;

static Lanes *registers; /* kept between launches, because fresh pages are slow */
static size_t register_capacity;
static u8 *local;
static u64 jumps;

static u32 lanes_at(const Warp *warp, int position)
{
    u32 lanes = 0;
    for (u32 lane = 0; lane < WARP; lane++)
        lanes |= (u32)(warp->next[lane] == position) << lane;
    return lanes & warp->live;
}

static int lowest_position(const Warp *warp, u32 lanes, int above)
{
    int lowest = INT_MAX;
    for (u32 lane = 0; lane < WARP; lane++) {
        const bool counts = (lanes >> lane & 1) & (warp->next[lane] > above);
        const int position = counts ? warp->next[lane] : INT_MAX;
        lowest = position < lowest ? position : lowest;
    }
    return lowest;
}

static void step(Warp *warp, const Instruction *in, u32 group)
{
    const Operation *operation = &in->opcode->operation;
    block->instruction = in;
    warp->outcome = GOES_ON;
    warp->active = in->guard.reg == ONE ? group : group & lanes_where(warp, in->guard);
    if (!warp->active)
        return;
    if (operation->company != ANY_LANES) {
        const u32 needed =
            operation->company == WHOLE_WARP ? UINT32_MAX : uniform(warp, in, in->count - 1);
        if (needed & warp->live & ~warp->active) {
            warp->outcome = BLOCKED;
            return;
        }
    }
    operation->run(warp, in);
}

/* Runs the lanes that are furthest behind, until they jump, must wait or catch up with others.
 * Returns those that wait. */
static u32 run_group(Warp *warp, u32 candidates)
{
    int position = lowest_position(warp, candidates, -1);
    u32 group = lanes_at(warp, position);
    const int others = lowest_position(warp, warp->live, position);
    do {
        step(warp, &block->program->code[position], group);
        if (warp->outcome == BLOCKED)
            break;
        if (block->counters)
            block->counters[position].runs++;
        block->progressed = true;
    } while (++position != others && warp->outcome == GOES_ON);

    if (warp->outcome == JUMPED)
        group &= ~warp->active;
    if (++jumps > MAX_JUMPS)
        fault("the block does not end");
    for (u32 lane = 0; lane < WARP; lane++)
        warp->next[lane] = group >> lane & 1 ? position : warp->next[lane];
    return warp->outcome == BLOCKED ? group : 0;
}

static __attribute__((noreturn)) void deadlock(void)
{
    char places[256] = "";
    int last = -1;
    for (const Warp *warp = block->warps; warp < block->warps + block->warp_count; warp++)
        for (int at = -1; (at = lowest_position(warp, warp->live, at)) != INT_MAX; last = at)
            if (at != last)
                snprintf(places + strlen(places), sizeof places - strlen(places),
                         " warp %d at line %d,", warp->index, block->program->code[at].line);
    fault("deadlock:%s and the others like the one before", places);
}

static void start_block(int index, int threads)
{
    block->index = index;
    block->live_warps = block->warp_count;
    jumps = 0;
    memset(block->barriers, 0, sizeof block->barriers);
    memset(block->shared, (u8)POISON, block->shared_end);
    const size_t first = (size_t)(block - cluster.blocks) * block->warp_count;
    const size_t frames = block->program->local_bytes * WARP;
    memset(local + first * frames, (u8)POISON, block->warp_count * frames);
    for (int i = 0; i < block->warp_count; i++) {
        Warp *warp = &block->warps[i];
        *warp = (Warp){.registers = registers + (first + i) * block->program->registers,
                       .local = local + (first + i) * frames,
                       .index = i,
                       .live = low_bits(threads - i * WARP),
                       .early = cluster.starts_early ? UINT32_MAX : 0};
        for (int lane = 0; lane < WARP; lane++) {
            warp->next[lane] = block->program->kernel->start;
            warp->registers[CTAID][lane] = index;
            warp->registers[TID][lane] = i * WARP + lane;
            warp->registers[LANEID][lane] = lane;
        }
    }
}

static void drop_copies(bool check)
{
    end_transfers(check);
    for (int i = 0; i < block->warp_count; i++)
        land_copies(&block->warps[i], UINT32_MAX, -1);
}

/* Gives each warp a turn. */
static void run_block(bool reversed)
{
    block->progressed = false;
    for (int i = 0; i < block->warp_count; i++) {
        Warp *warp = &block->warps[reversed ? block->warp_count - 1 - i : i];
        if (warp->live)
            block->warp = warp;
        for (u32 waiting = 0; warp->live & ~waiting;)
            waiting |= run_group(warp, warp->live & ~waiting);
    }
    if (!block->live_warps)
        drop_copies(true);
}

static void run_cluster(int first, int threads, bool reversed)
{
    cluster.arrived = 0;
    for (int rank = 0; rank < cluster.count; rank++) {
        block = &cluster.blocks[rank];
        start_block(first + rank, threads);
    }
    for (Block *live = block; live;) {
        bool progressed = false;
        live = NULL;
        for (int i = 0; i < cluster.count; i++) {
            block = &cluster.blocks[reversed ? cluster.count - 1 - i : i];
            run_block(reversed);
            progressed |= block->progressed;
            live = block->live_warps ? block : live;
        }
        if (live && !progressed) {
            block = live;
            deadlock();
        }
    }
}

void launch(Program *program, int blocks, int cluster_blocks, int threads, size_t dynamic_bytes,
            bool early)
{
    cluster.starts_early = early;
    cluster.follows_caller &= early;
    overlap_launches(early);
    const int size = cluster_blocks;
    if (size > MAX_CLUSTER || blocks % size)
        fault("%d blocks make no clusters of %d", blocks, size);
    const char *counting = getenv("FALTUNG_SIM_COUNTERS");
    Counters *counters = counting && strcmp(counting, "1") == 0
                             ? allocate(program->length * sizeof(Counters))
                             : NULL;
    for (cluster.count = 0; cluster.count < size; cluster.count++) {
        block = &cluster.blocks[cluster.count];
        block->program = program;
        block->shared_end = program->shared_end + dynamic_bytes;
        block->warp_count = (int)ceil_div(threads, WARP);
        block->counters = counters;
    }
    add_span(program->data, program->data_bytes, false);
    const size_t warps = (size_t)size * block->warp_count;
    local = allocate(program->local_bytes * warps * WARP + 1);

    const size_t count = warps * program->registers;
    if (count > register_capacity) {
        free(registers);
        registers = aligned_alloc(sizeof(Lanes), count * sizeof(Lanes));
        register_capacity = registers ? count : 0;
    }
    if (!registers)
        fault("the host has no memory for the registers");
    program->initial[NTID] = threads;
    program->initial[NCTAID] = blocks;
    for (size_t i = 0; i < count; i++)
        EACH_LANE (lane)
            registers[i][lane] = program->initial[i % program->registers];

    const bool reversed = program->launches++ % 2;
    for (int i = 0; i < blocks; i += size)
        run_cluster(reversed ? blocks - size - i : i, threads, reversed);
    if (block->counters)
        report_counters(blocks, threads);
}

void end_launch(void)
{
    if (!block->program)
        return;
    remove_span(block->program->data);
    free(block->counters);
    for (int rank = 0; rank < cluster.count; rank++) {
        block = &cluster.blocks[rank];
        drop_copies(false);
        block->counters = NULL;
        block->instruction = NULL;
        block->program = NULL;
    }
    free(local);
    local = NULL;
}
