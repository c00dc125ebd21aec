// An exchange through global memory, for a tile with more parts than a cluster has blocks.
#pragma once
#include "cuda/engines/norm/merge.cuh"
#include "cuda/engines/norm/sweep.cuh"

// The batches that the first blocks ask L2 for while clear.cu runs.
constexpr int CLEARING_LEAD = BACKWARD || IN_FLIGHT > 2 ? 1 : 2;

// A channel's sums on their way through global memory. Each number shows by itself whether it has
// arrived, since none has all bits set. So it takes no flag, and no fence.
struct alignas(16) Letter {
    using Bits = Choose<TYPE == TYPE_FLOAT64, u64, u32>::Type;
    static constexpr Bits EMPTY = ~Bits(0);
    Bits bits[4];

    template <class Value>
    INLINE void send(const Value &value)
    {
        Bits sent[3];
        memcpy(sent, &value, sizeof sent);
        UNROLL
        for (Bits &number : sent)
            number = min(number, EMPTY - 1); // both are NaNs
        if constexpr (sizeof(Bits) == sizeof(u32)) {
            asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %3};" ::"l"(bits),
                         "r"(u32(sent[0])), "r"(u32(sent[1])), "r"(u32(sent[2]))
                         : "memory");
        } else {
            UNROLL
            for (int i = 0; i < 3; i++)
                static_cast<volatile Bits *>(bits)[i] = sent[i];
        }
    }

    template <class Value>
    INLINE void receive(Value &value) const
    {
        Bits got[4];
        if constexpr (sizeof(Bits) == sizeof(u32)) {
            uint4 words;
            asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                         : "l"(bits)
                         : "memory");
            memcpy(got, &words, sizeof words);
        } else {
            UNROLL
            for (int i = 0; i < 3; i++)
                got[i] = static_cast<const volatile Bits *>(bits)[i];
        }
        memcpy(&value, got, sizeof value);
    }

    template <class Value>
    static INLINE bool has_arrived(const Value &value)
    {
        Bits got[3];
        memcpy(got, &value, sizeof got);
        return max(max(got[0], got[1]), got[2]) != EMPTY;
    }
};

// The parts are any blocks. Each leaves a row of letters in the tile's mailbox, and waits for those
// of the others. Where they are many, they form the branches of a tree: the last to arrive in each
// merges its rows into one more. Counters decide only who works out a sum, and never its order.
//
// Nothing promises that all those blocks run at once. So a block claims its part as it starts, and
// one that has waited too long takes over the first sweep of each part that is still unclaimed. It
// then waits only for blocks that are running.
//
// A mailbox holds the count of attempts to take over, one of claims for each part, one of arrivals
// for each branch, and then the rows.
class GlobalExchange
{
    static constexpr u32 POLLS = 128, FOR_EVER = ~0U; // a poll takes about a microsecond
    static constexpr u32 POLL_NANOSECONDS = 100;

    u32 *counters;
    u32 own_claim; // the first thread's

    static INLINE u32 from_first_thread(u32 value)
    {
        __shared__ u32 shared;
        __syncthreads();
        if (threadIdx.x == 0)
            shared = value;
        __syncthreads();
        return shared;
    }

    // Gives the first thread the count before, less 1, as counters start with all bits set.
    INLINE u32 start_count(int counter) const
    {
        return threadIdx.x == 0 ? atomicAdd(counters + counter, 1) : 0;
    }

    INLINE bool is_granted() const
    {
        return __syncthreads_or(own_claim == ~0U);
    }

    INLINE u32 count(int counter) const
    {
        return from_first_thread(start_count(counter)) + 1;
    }

    INLINE Letter *row(const NormTiling &tiling, int number) const
    {
        return reinterpret_cast<Letter *>(counters + tiling.mailbox_counters) +
               number * Tile::width(tiling);
    }

    // Merges rows as they arrive. False if some had not after that many polls.
    template <class Value>
    INLINE bool collect(const NormTiling &tiling, int first, int rows, u32 polls,
                        Value &total) const
    {
        constexpr int ROWS = 4;
        bool is_late = false;
        total = merge_rows<Value, ROWS>(tiling, rows, [&](int from, int channel) {
            const int apart = tiling.mergers.value;
            Fetched<Value, ROWS> fetched;
            NO_UNROLL
            for (;; polls -= polls != FOR_EVER) {
                UNROLL
                for (int i = 0; i < ROWS; i++)
                    if (from + i * apart < rows)
                        row(tiling, first + from + i * apart)[channel].receive(fetched.values[i]);
                bool arrived = true;
                UNROLL
                for (const Value &value : fetched.values)
                    arrived &= Letter::has_arrived(value);
                if (arrived || polls == 0) {
                    is_late |= !arrived;
                    return fetched.total();
                }
                __nanosleep(POLL_NANOSECONDS);
            }
        });
        return !__syncthreads_or(is_late);
    }

    template <class Value>
    INLINE void send(const NormTiling &tiling, int number, const Value &own) const
    {
        if (threadIdx.x < Tile::width(tiling))
            row(tiling, number)[threadIdx.x].send(own);
    }

    template <class Value>
    INLINE void publish(const NormTiling &tiling, u32 part, Value own) const
    {
        send(tiling, part, own);
        if (tiling.branch_parts.value == 1)
            return;
        u32 branch = part;
        const int parts = tiling.parts.value, first = part - take(branch, tiling.branch_parts);
        const int size = min(int(tiling.branch_parts.value), parts - first);
        if (count(1 + parts + branch) == size - 1) {
            collect(tiling, first, size, FOR_EVER, own);
            if constexpr (READS_G) // passes on what a block that took over has written
                __threadfence();
            send(tiling, parts + branch, own);
        }
    }

    // Orders a first sweep that was taken over before the second, which may read what that one has
    // written, and overwrite what it has read. Both blocks call it.
    static INLINE void hand_over()
    {
        __threadfence();
        __syncthreads();
    }

    // Claims a part for `tile`, from the last on. False if all are claimed.
    INLINE bool take_over(const NormTiling &tiling, Tile &tile) const
    {
        NO_UNROLL
        for (u32 attempt; (attempt = count(0)) < tiling.parts.value;) {
            tile.part = tiling.parts.value - 1 - attempt;
            if (count(1 + tile.part) == 0)
                return true;
        }
        return false;
    }

  public:
    INLINE GlobalExchange(const NormParams &p, const NormTiling &tiling, const Tile &tile)
    {
        u32 index = blockIdx.x;
        take(index, tiling.parts);
        counters =
            static_cast<u32 *>(p.mailboxes) + i64(index) * (tiling.mailbox_bytes / sizeof(u32));
        own_claim = start_count(1 + tile.part);
        fill_ring<FORWARDS>(p, tiling, tile);
    }

    template <class Value, class Sum>
    INLINE Totals<Value> totals(const NormParams &p, const NormTiling &tiling, const Tile &tile,
                                const Sum &sum) const
    {
        const int first = tiling.branch_parts.value > 1 ? tiling.parts.value : 0;
        Tile summed = tile;
        // A sweep that writes nothing can go ahead before the claim is granted.
        bool has_claim = !READS_G || is_granted(), holds_own = has_claim;
        Value total;
        NO_UNROLL
        for (u32 polls = POLLS;; polls = has_claim ? 0 : FOR_EVER) {
            if (has_claim) {
                const Value own = sum(summed);
                if (!READS_G && polls == POLLS)
                    has_claim = holds_own = is_granted();
                if (!holds_own)
                    hand_over();
                if (has_claim)
                    publish(tiling, summed.part, own);
            }
            if (collect(tiling, first, tiling.branches, polls, total))
                break;
            has_claim = take_over(tiling, summed);
            if (has_claim) {
                holds_own = false;
                refill_ring<FORWARDS>(p, tiling, summed);
            }
        }
        if (!holds_own) {
            hand_over();
            refill_ring<BACKWARDS>(p, tiling, tile);
        }
        return {total, total};
    }

    INLINE void leave() const
    {
    }
};
