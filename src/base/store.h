/* The cache on disk: one file per entry, holding its whole key and a checksum, published by rename.
 * Processes share it without locks. It is disposable, so nothing here fails: a bad entry is a miss,
 * and an entry that cannot be written is dropped. */
#ifndef FAL_BASE_STORE_H
#define FAL_BASE_STORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A folder of the cache. Now and then a write cuts it back to `capacity` bytes, and the least
 * recently used entries go. In between it grows by a few percent. */
typedef struct {
    const char *name;
    size_t capacity;
} Shelf;

extern const Shelf fal_kernel_shelf, fal_result_shelf;

/* Gives $FALTUNG_CACHE_DIR, $XDG_CACHE_HOME/faltung or ~/.cache/faltung; false if there is none. */
bool fal_store_root(char *path, size_t capacity);

/* Returns the value in memory that the caller frees, or NULL. */
void *fal_store_read(const Shelf *shelf, const char *key, size_t *bytes);

void fal_store_write(const Shelf *shelf, const char *key, const void *value, size_t bytes);

/* ---- Whole shelves. An int is 0, or the errno of the first failure. -------------------------- */

typedef struct {
    const char *key;
    size_t key_bytes;
    const char *value;
    size_t bytes;
} StoreEntry;

/* Visits the sound entries, in the order of their files' names. */
int fal_store_visit(const Shelf *shelf, void (*visit)(void *user, const StoreEntry *entry),
                    void *user);

int fal_store_write_all(const Shelf *shelf, const StoreEntry *entries, size_t count);

/* Returns the number of entries, and adds the size of the shelf's files to `bytes`. */
size_t fal_store_count(const Shelf *shelf, size_t *bytes);

int fal_store_clear(const Shelf *shelf);

#endif
