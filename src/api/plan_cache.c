#include "api/plan_cache.h"

#include "base/error.h"
#include "base/gate.h"
#include "base/hash.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { BUCKETS = 2 * CACHED_PLANS };

typedef struct Entry Entry;
struct Entry {
    LIST_ENTRY(Entry) bucket;
    TAILQ_ENTRY(Entry) by_use; /* once it has its plan */
    fal_plan *plan;            /* NULL while a thread builds it */
    unsigned generation;       /* of the process that that thread lives in */
    uint64_t hash;
    Goal goal; /* its algorithm is the text below */
    char algorithm[];
};

struct PlanCache {
    LIST_HEAD(, Entry) buckets[BUCKETS];
    TAILQ_HEAD(, Entry) by_use; /* the oldest first */
    int count;                  /* of entries with plans */
};

PlanCache *fal_plan_cache_create(void)
{
    PlanCache *cache = calloc(1, sizeof *cache);
    if (cache)
        TAILQ_INIT(&cache->by_use);
    return cache;
}

static void destroy_entry(Entry *entry)
{
    if (entry)
        fal_plan_drop(entry->plan);
    free(entry);
}

void fal_plan_cache_destroy(PlanCache *cache)
{
    for (int i = 0; i < BUCKETS; i++) {
        Entry *next = NULL;
        for (Entry *entry = LIST_FIRST(&cache->buckets[i]); entry; entry = next) {
            next = LIST_NEXT(entry, bucket);
            destroy_entry(entry);
        }
    }
    free(cache);
}

/* ---- With the process's lock held ------------------------------------------------------------ */

static Entry *find(const PlanCache *cache, const Goal *goal, uint64_t hash)
{
    for (Entry *entry = LIST_FIRST(&cache->buckets[hash % BUCKETS]); entry;
         entry = LIST_NEXT(entry, bucket))
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow LIST_REMOVE */
        if (entry->hash == hash && is_same_goal(&entry->goal, goal))
            return entry;
    return NULL;
}

static Entry *add_to_bucket(PlanCache *cache, const Goal *goal, uint64_t hash)
{
    const size_t text_bytes = strlen(goal->algorithm) + 1;
    Entry *entry = calloc(1, sizeof *entry + text_bytes);
    if (!entry)
        return NULL;
    entry->hash = hash;
    entry->goal = *goal;
    entry->goal.algorithm = memcpy(entry->algorithm, goal->algorithm, text_bytes);
    LIST_INSERT_HEAD(&cache->buckets[hash % BUCKETS], entry, bucket);
    return entry;
}

/* Takes the entry out of the cache, and gives it. */
static Entry *take_out(PlanCache *cache, Entry *entry)
{
    LIST_REMOVE(entry, bucket);
    if (entry->plan) {
        TAILQ_REMOVE(&cache->by_use, entry, by_use);
        cache->count--;
    }
    return entry;
}

/* Gives the goal's entry. If that has no plan, it is the caller's to build. NULL without memory. */
static Entry *claim(PlanCache *cache, const Goal *goal, uint64_t hash)
{
    Entry *entry = find(cache, goal, hash);
    while (entry && !entry->plan && entry->generation == fal_process_generation()) {
        fal_await_change();
        entry = find(cache, goal, hash);
    }
    if (!entry)
        entry = add_to_bucket(cache, goal, hash);
    if (entry && entry->plan) {
        TAILQ_REMOVE(&cache->by_use, entry, by_use);
        TAILQ_INSERT_TAIL(&cache->by_use, entry, by_use);
    } else if (entry) {
        entry->generation = fal_process_generation();
    }
    return entry;
}

/* Ends a claim with its plan, or NULL. Gives the entry that has left the cache, if one has. */
static Entry *settle(PlanCache *cache, Entry *entry, fal_plan *plan)
{
    fal_announce_change();
    if (!plan)
        return take_out(cache, entry);
    entry->plan = share_plan(plan);
    TAILQ_INSERT_TAIL(&cache->by_use, entry, by_use);
    return ++cache->count > CACHED_PLANS ? take_out(cache, TAILQ_FIRST(&cache->by_use)) : NULL;
}

/* Takes the goal's entry out of the cache and gives it, if it still has this plan. */
static Entry *retire(PlanCache *cache, const Goal *goal, uint64_t hash, const fal_plan *plan)
{
    Entry *entry = find(cache, goal, hash);
    return entry && entry->plan == plan ? take_out(cache, entry) : NULL;
}

/* ---- Without it ------------------------------------------------------------------------------ */

fal_status fal_plan_cache_get(PlanCache *cache, Device *device, const Call *call,
                              const Tuning *tuning, fal_plan **plan)
{
    const Goal *goal = &call->goal;
    const uint64_t seed = fal_hash(goal->limit, goal->algorithm, strlen(goal->algorithm));
    /* Most problems have only the first few roles, and hashing the rest would take as long again.
     */
    const size_t roles = CHAR_BIT * sizeof(Roles) - (size_t)__builtin_clz(call->tensors);
    const uint64_t hash =
        fal_hash(seed, &goal->problem, offsetof(Problem, layouts) + roles * sizeof(Layout));

    Entry *entry = NULL;
    for (fal_plan *stale = NULL;; stale = *plan) {
        fal_lock_process();
        Entry *retired = stale ? retire(cache, goal, hash, stale) : NULL;
        entry = claim(cache, goal, hash);
        *plan = entry && entry->plan ? share_plan(entry->plan) : NULL;
        fal_unlock_process();
        destroy_entry(retired);
        fal_plan_drop(stale);
        if (!*plan)
            break;
        if (!fal_plan_is_stale(*plan, call, tuning))
            return FAL_OK;
    }
    if (!entry)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for a plan");

    const fal_status status = fal_plan_build(device, call, tuning, plan);
    fal_lock_process();
    Entry *removed = settle(cache, entry, *plan);
    fal_unlock_process();
    destroy_entry(removed);
    return status;
}
