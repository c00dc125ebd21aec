#include "base/store.h"

#include "base/hash.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* An entry is this header, the key and the value. It is named by its key's hash in hexadecimal,
 * and while it is being written, by that, a dot and another such number. */
typedef struct {
    char magic[8];
    uint64_t key_bytes, value_bytes, checksum;
} Header;

enum { DIGITS = 16, NAME_CAPACITY = 2 * DIGITS + 2 };

/* How often a shelf is listed, on average, while its capacity is written to it. */
enum { EVICTIONS_PER_CAPACITY = 32 };

/* Each has room for some ten thousand entries. */
const Shelf fal_kernel_shelf = {"kernels", (size_t)512 << 20};
const Shelf fal_result_shelf = {"results", (size_t)12 << 20};

static Header make_header(const StoreEntry *entry)
{
    Header header = {{'f', 'a', 'l', 't', 'u', 'n', 'g', 1}, entry->key_bytes, entry->bytes, 0};
    header.checksum =
        fal_hash(fal_hash(0, entry->key, entry->key_bytes), entry->value, entry->bytes);
    return header;
}

static void name_entry(const char *key, size_t key_bytes, char name[NAME_CAPACITY])
{
    snprintf(name, NAME_CAPACITY, "%016" PRIx64, fal_hash(0, key, key_bytes));
}

/* ---- Folders --------------------------------------------------------------------------------- */

bool fal_store_root(char *path, size_t capacity)
{
    static const char *const places[][2] = {
        {"FALTUNG_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/faltung"}, {"HOME", "/.cache/faltung"}};
    for (size_t i = 0; i < sizeof places / sizeof places[0]; i++) {
        const char *base = secure_getenv(places[i][0]);
        if (base && *base)
            return (size_t)snprintf(path, capacity, "%s%s", base, places[i][1]) < capacity;
    }
    return false;
}

/* Returns the errno of the first folder that is missing and cannot be made, or 0. */
static int make_folders(char *path)
{
    int error = 0;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST && !error)
            error = errno;
        *slash = '/';
    }
    return error;
}

/* Returns a descriptor of the shelf's folder, or -1 with errno set. */
static int open_shelf(const Shelf *shelf, bool create)
{
    char root[PATH_MAX];
    char path[PATH_MAX];
    errno = ENOENT;
    if (!fal_store_root(root, sizeof root) ||
        (size_t)snprintf(path, sizeof path, "%s/%s/", root, shelf->name) >= sizeof path)
        return -1;
    const int error = create ? make_folders(path) : 0;
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 && error)
        errno = error;
    return folder;
}

/* ---- Reading --------------------------------------------------------------------------------- */

typedef enum { READ, WRITE } Direction;

static bool transfer_all(Direction direction, int file, const void *data, size_t bytes)
{
    for (char *next = (char *)data; bytes > 0;) {
        const ssize_t count =
            direction == READ ? read(file, next, bytes) : write(file, next, bytes);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return false;
        next += count;
        bytes -= (size_t)count;
    }
    return true;
}

/* Returns the contents of a sound file, which `entry` points into and the caller frees, or NULL. */
static char *read_entry(int folder, const char *name, const Shelf *shelf, StoreEntry *entry)
{
    const int file = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return NULL;
    struct stat status;
    const size_t size =
        fstat(file, &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    char *contents = size >= sizeof(Header) && size <= shelf->capacity ? malloc(size) : NULL;
    const bool read = contents && transfer_all(READ, file, contents, size);
    close(file);

    Header header;
    if (read)
        memcpy(&header, contents, sizeof header);
    if (read && header.key_bytes <= size - sizeof header) {
        const char *key = contents + sizeof header;
        *entry = (StoreEntry){key, header.key_bytes, key + header.key_bytes,
                              size - sizeof header - header.key_bytes};
        const Header expected = make_header(entry);
        if (memcmp(&header, &expected, sizeof header) == 0)
            return contents;
    }
    free(contents);
    return NULL;
}

void *fal_store_read(const Shelf *shelf, const char *key, size_t *bytes)
{
    const int folder = open_shelf(shelf, false);
    if (folder < 0)
        return NULL;
    char name[NAME_CAPACITY];
    name_entry(key, strlen(key), name);
    StoreEntry entry;
    char *contents = read_entry(folder, name, shelf, &entry);
    if (contents && entry.key_bytes == strlen(key) &&
        memcmp(entry.key, key, entry.key_bytes) == 0) {
        utimensat(folder, name, NULL, 0); /* the time of last change stands for that of last use */
        *bytes = entry.bytes;
        memmove(contents, entry.value, entry.bytes);
    } else {
        free(contents);
        contents = NULL;
    }
    close(folder);
    return contents;
}

/* ---- Evicting -------------------------------------------------------------------------------- */

typedef struct {
    char name[NAME_CAPACITY];
    size_t bytes;
    double used; /* seconds */
} Item;

/* Drafts count too, so that those of killed processes go in time. Other files are left alone. */
static int is_ours(const struct dirent *file)
{
    static const char hexadecimal[] = "0123456789abcdef";
    const char *name = file->d_name;
    if (strspn(name, hexadecimal) != DIGITS)
        return false;
    return name[DIGITS] == '\0' || (name[DIGITS] == '.' && strlen(name) == NAME_CAPACITY - 1 &&
                                    strspn(name + DIGITS + 1, hexadecimal) == DIGITS);
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int compare_use(const void *first, const void *second)
{
    const Item *a = first;
    const Item *b = second;
    return (a->used > b->used) - (a->used < b->used);
}

/* A shelf's files. */
typedef struct {
    int folder;
    Item *items; /* for the caller to free */
    size_t count;
    int error; /* why some may be missing, or 0 */
} Listing;

static Listing list_items(int folder)
{
    Listing listing = {.folder = folder};
    struct dirent **files = NULL;
    const int count = scandirat(folder, ".", &files, is_ours, compare_names);
    listing.items = count > 0 ? calloc((size_t)count, sizeof(Item)) : NULL;
    listing.error = count < 0 ? errno : count > 0 && !listing.items ? ENOMEM : 0;
    for (int i = 0; i < count; i++) {
        struct stat status;
        if (listing.items && fstatat(folder, files[i]->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            Item *item = &listing.items[listing.count++];
            memcpy(item->name, files[i]->d_name, strlen(files[i]->d_name));
            item->bytes = (size_t)status.st_size;
            item->used = (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec;
        }
        free(files[i]);
    }
    free((void *)files);
    return listing;
}

/* Listing a folder is slow on a shared disk, so only a sample of the writes evict. An entry's hash
 * draws it with a chance in proportion to its size, which needs no count that processes share. The
 * chance that a shelf outgrows its capacity by a share s is exp(-s * EVICTIONS_PER_CAPACITY). */
static bool starts_eviction(const Shelf *shelf, const StoreEntry *entry)
{
    const size_t interval = shelf->capacity / EVICTIONS_PER_CAPACITY + 1;
    return fal_hash(0, entry->key, entry->key_bytes) % interval <
           sizeof(Header) + entry->key_bytes + entry->bytes;
}

static void evict(int folder, size_t capacity, const char *newest)
{
    const Listing listing = list_items(folder);
    Item *items = listing.items;
    size_t total = 0;
    for (size_t i = 0; i < listing.count; i++)
        total += items[i].bytes;
    if (total > capacity)
        qsort(items, listing.count, sizeof *items, compare_use);
    for (size_t i = 0; i < listing.count && total > capacity; i++) {
        if (strcmp(items[i].name, newest) != 0) {
            unlinkat(folder, items[i].name, 0);
            total -= items[i].bytes;
        }
    }
    free(items);
}

/* ---- Writing --------------------------------------------------------------------------------- */

/* A name that no other thread, on this machine or another, is likely to pick. */
static void name_draft(const char *name, char draft[NAME_CAPACITY])
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const int64_t facts[] = {now.tv_sec, now.tv_nsec, getpid(), (int64_t)(intptr_t)&now};
    snprintf(draft, NAME_CAPACITY, "%.16s.%016" PRIx64, name, fal_hash(0, facts, sizeof facts));
}

static int publish(int folder, const char *name, const StoreEntry *entry)
{
    char draft[NAME_CAPACITY];
    name_draft(name, draft);
    const int file = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0)
        return errno;
    const Header header = make_header(entry);
    errno = EIO;
    const bool written = transfer_all(WRITE, file, &header, sizeof header) &&
                         transfer_all(WRITE, file, entry->key, entry->key_bytes) &&
                         transfer_all(WRITE, file, entry->value, entry->bytes);
    if (close(file) == 0 && written && renameat(folder, draft, folder, name) == 0)
        return 0;
    const int error = errno;
    unlinkat(folder, draft, 0);
    return error;
}

int fal_store_write_all(const Shelf *shelf, const StoreEntry *entries, size_t count)
{
    const int folder = open_shelf(shelf, true);
    if (folder < 0)
        return errno;
    char name[NAME_CAPACITY] = "";
    int error = 0;
    bool evicts = false;
    for (size_t i = 0; i < count && !error; i++) {
        name_entry(entries[i].key, entries[i].key_bytes, name);
        error = publish(folder, name, &entries[i]);
        evicts = evicts || starts_eviction(shelf, &entries[i]);
    }
    if (evicts)
        evict(folder, shelf->capacity, name);
    close(folder);
    return error;
}

void fal_store_write(const Shelf *shelf, const char *key, const void *value, size_t bytes)
{
    if (bytes <= shelf->capacity && sizeof(Header) + strlen(key) <= shelf->capacity - bytes)
        fal_store_write_all(shelf, &(StoreEntry){key, strlen(key), value, bytes}, 1);
}

/* ---- Whole shelves --------------------------------------------------------------------------- */

/* A shelf that does not exist is empty. */
static Listing open_listing(const Shelf *shelf)
{
    const int folder = open_shelf(shelf, false);
    if (folder >= 0)
        return list_items(folder);
    return (Listing){.folder = -1, .error = errno == ENOENT || errno == ENOTDIR ? 0 : errno};
}

static void close_listing(const Listing *listing)
{
    free(listing->items);
    if (listing->folder >= 0)
        close(listing->folder);
}

static bool is_draft(const Item *item)
{
    return item->name[DIGITS] != '\0';
}

int fal_store_visit(const Shelf *shelf, void (*visit)(void *user, const StoreEntry *entry),
                    void *user)
{
    const Listing listing = open_listing(shelf);
    for (size_t i = 0; i < listing.count; i++) {
        const Item *item = &listing.items[i];
        StoreEntry entry;
        char *contents =
            is_draft(item) ? NULL : read_entry(listing.folder, item->name, shelf, &entry);
        if (contents)
            visit(user, &entry);
        free(contents);
    }
    close_listing(&listing);
    return listing.error;
}

size_t fal_store_count(const Shelf *shelf, size_t *bytes)
{
    const Listing listing = open_listing(shelf);
    size_t count = 0;
    for (size_t i = 0; i < listing.count; i++) {
        count += !is_draft(&listing.items[i]);
        *bytes += listing.items[i].bytes;
    }
    close_listing(&listing);
    return count;
}

int fal_store_clear(const Shelf *shelf)
{
    const Listing listing = open_listing(shelf);
    int error = listing.error;
    for (size_t i = 0; i < listing.count; i++)
        if (unlinkat(listing.folder, listing.items[i].name, 0) != 0 && errno != ENOENT && !error)
            error = errno;
    close_listing(&listing);
    return error;
}
