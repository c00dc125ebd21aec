/* A set-associative cache. Each set is in the order of use, the latest first. */
#include "tune/memo.h"

#include "base/gate.h"

#include <string.h>

/* About a mebibyte holds a large model's layers at dozens of sizes, with all their configs. */
enum { SETS = 2048, WAYS = 8 };

typedef struct {
    uint64_t tag; /* 0 while it is empty */
    char value[MEMO_BYTES];
} Entry;

static Entry sets[SETS][WAYS];

static uint64_t tag_of(uint64_t hash)
{
    return hash | 1; /* the set tells the lowest bit */
}

/* The way that holds the hash, or else the last. */
static int find_way(const Entry *set, uint64_t hash)
{
    int way = 0;
    while (way < WAYS - 1 && set[way].tag != tag_of(hash))
        way++;
    return way;
}

static void move_to_front(Entry *set, int way)
{
    const Entry entry = set[way];
    memmove(set + 1, set, (size_t)way * sizeof entry);
    set[0] = entry;
}

bool fal_memo_recall(uint64_t hash, void *value, size_t bytes)
{
    Entry *set = sets[hash % SETS];
    fal_lock_process();
    const int way = find_way(set, hash);
    const bool found = set[way].tag == tag_of(hash);
    if (found) {
        memcpy(value, set[way].value, bytes);
        move_to_front(set, way);
    }
    fal_unlock_process();
    return found;
}

void fal_memo_keep(uint64_t hash, const void *value, size_t bytes)
{
#ifdef FALTUNG_FITTING /* the models change from call to call */
    return;
#endif
    Entry *set = sets[hash % SETS];
    fal_lock_process();
    move_to_front(set, find_way(set, hash));
    set->tag = tag_of(hash);
    memcpy(set->value, value, bytes);
    fal_unlock_process();
}
