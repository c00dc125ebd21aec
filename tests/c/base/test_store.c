/* The cache on disk, sound and damaged. */
#include "base/store.h"
#include "support/testing.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOBODY = 65534 };

static const Shelf shelf = {"shelf", 1000};
static char root[64];
static char folder[128];

static int make_root(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "/tmp/faltung-store-XXXXXX");
    assert_non_null(mkdtemp(root));
    snprintf(folder, sizeof folder, "%s/new/cache", root);
    setenv("FALTUNG_CACHE_DIR", folder, 1);
    snprintf(folder, sizeof folder, "%s/new/cache/shelf", root);
    return 0;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *key, const char *value)
{
    fal_store_write(&shelf, key, value, strlen(value));
}

static bool holds(const char *key, const char *expected)
{
    size_t bytes = 0;
    char *value = fal_store_read(&shelf, key, &bytes);
    const bool same = value && bytes == strlen(expected) && memcmp(value, expected, bytes) == 0;
    free(value);
    return same;
}

static bool misses(const char *key)
{
    size_t bytes = 0;
    void *value = fal_store_read(&shelf, key, &bytes);
    const bool missed = !value;
    free(value);
    return missed;
}

static glob_t list_files(void)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t files = {0};
    glob(pattern, 0, NULL, &files);
    return files;
}

static void find_only_file(char path[PATH_MAX])
{
    glob_t files = list_files();
    assert_int_equal(files.gl_pathc, 1);
    snprintf(path, PATH_MAX, "%s", files.gl_pathv[0]);
    globfree(&files);
}

static void age_files(void)
{
    glob_t files = list_files();
    for (size_t i = 0; i < files.gl_pathc; i++) {
        struct stat status;
        assert_int_equal(stat(files.gl_pathv[i], &status), 0);
        const struct timespec earlier = {status.st_mtim.tv_sec - 100, 0};
        utimensat(AT_FDCWD, files.gl_pathv[i], (struct timespec[]){earlier, earlier}, 0);
    }
    globfree(&files);
}

TEST(values_come_back)
{
    assert_true(misses("key"));
    put("key", "first");
    put("empty", "");
    assert_true(holds("key", "first") && holds("empty", "") && misses("other"));
    put("key", "second");
    assert_true(holds("key", "second"));
}

TEST(any_damage_is_a_miss)
{
    char path[PATH_MAX];
    put("key", "a value of some length");
    find_only_file(path);
    const int file = open(path, O_RDWR);
    const off_t size = lseek(file, 0, SEEK_END);
    for (off_t bit = 0; bit < 8 * size; bit++) {
        unsigned char byte = 0;
        assert_int_equal(pread(file, &byte, 1, bit / 8), 1);
        const unsigned char flipped = byte ^ (1U << bit % 8);
        assert_int_equal(pwrite(file, &flipped, 1, bit / 8), 1);
        assert_true(misses("key"));
        assert_int_equal(pwrite(file, &byte, 1, bit / 8), 1);
    }
    assert_false(misses("key"));
    for (off_t length = size + 1; length >= 0; length--) {
        assert_int_equal(ftruncate(file, length), 0);
        assert_int_equal(misses("key"), length != size);
    }
    close(file);
    put("key", "mended");
    assert_true(holds("key", "mended"));
}

TEST(something_else_under_an_entrys_name_is_a_miss)
{
    char first[PATH_MAX];
    char second[PATH_MAX];
    put("one", "value");
    find_only_file(first);
    unlink(first);
    put("two", "value");
    find_only_file(second);
    assert_int_equal(rename(second, first), 0);
    assert_true(misses("one"));

    unlink(first);
    assert_int_equal(mkfifo(first, 0600), 0);
    assert_true(misses("one"));
    unlink(first);
    assert_int_equal(mkdir(first, 0700), 0);
    put("one", "value");
    assert_true(misses("one"));
    find_only_file(first); /* the draft is gone */
}

TEST(a_read_only_cache_still_serves)
{
    umask(022);
    put("old", "value");
    chmod(root, 0755);
    chmod(folder, 0555);
    const uid_t user = geteuid();
    const bool bound = user != 0 || seteuid(NOBODY) == 0; /* permissions don't bind root */
    put("new", "value");
    const bool served = holds("old", "value") && misses("new");
    assert_int_equal(seteuid(user), 0);
    chmod(folder, 0755);
    if (!bound)
        skip();
    assert_true(served);
}

TEST(a_cache_that_cannot_be_made_is_empty)
{
    setenv("FALTUNG_CACHE_DIR", "/dev/null/cache", 1);
    put("key", "value");
    assert_true(misses("key"));
}

TEST(the_least_recently_used_entries_go)
{
    char value[1001] = {0};
    memset(value, 'v', 280); /* three fit */
    char notes[PATH_MAX];
    snprintf(notes, sizeof notes, "%s/notes", folder);
    const char *const keys[] = {"a", "b", "c"};
    for (int i = 0; i < 3; i++) {
        put(keys[i], value);
        if (i == 0)
            close(creat(notes, 0600));
        age_files();
    }
    assert_true(holds("a", value));
    put("d", value);
    assert_true(misses("b") && holds("a", value) && holds("c", value) && holds("d", value));
    assert_int_equal(access(notes, F_OK), 0);

    memset(value, 'v', 1000);
    put("too large", value);
    assert_true(misses("too large") && !misses("a"));
}

/* A write that lists a full shelf leaves it within its capacity, and any other makes it larger. */
TEST(few_writes_list_a_shelf_and_yet_it_stays_bounded)
{
    enum { ENTRY_BYTES = 100, ROOM = 640, WRITES = 1000 };
    const Shelf large = {shelf.name, (size_t)ROOM * ENTRY_BYTES};
    const char value[60] = {0};
    size_t most = 0;
    int listings = 0;
    for (int i = 0; i < ROOM + WRITES; i++) {
        char key[16];
        snprintf(key, sizeof key, "%08d", i);
        fal_store_write(&large, key, value, sizeof value);
        if (i < ROOM)
            continue;
        glob_t files = list_files();
        assert_true(files.gl_pathc >= ROOM);
        listings += files.gl_pathc == ROOM;
        most = files.gl_pathc > most ? files.gl_pathc : most;
        globfree(&files);
    }
    assert_in_range(listings, WRITES / 40, WRITES / 10);
    assert_in_range(most, ROOM, ROOM + ROOM / 4);
}

TEST(a_batch_beyond_the_capacity_is_cut_back)
{
    const Shelf large = {shelf.name, 10000};
    int keys[400];
    StoreEntry entries[COUNT_OF(keys)];
    for (int i = 0; i < COUNT_OF(keys); i++) {
        keys[i] = i;
        entries[i] = (StoreEntry){(const char *)&keys[i], sizeof keys[i], "four", 4};
    }
    assert_int_equal(fal_store_write_all(&large, entries, COUNT_OF(entries)), 0);
    size_t bytes = 0;
    assert_int_equal(fal_store_count(&large, &bytes), 250);
    assert_int_equal(bytes, large.capacity);
}

TEST(racing_processes_see_whole_entries)
{
    pid_t children[4];
    for (int i = 0; i < COUNT_OF(children); i++) {
        children[i] = fork();
        if (children[i] != 0)
            continue;
        for (int round = 0; round < 100; round++) {
            put("key", i % 2 ? "short" : "somewhat longer");
            if (misses("key"))
                _exit(1);
        }
        _exit(0);
    }
    for (int i = 0; i < COUNT_OF(children); i++) {
        int status = -1;
        waitpid(children[i], &status, 0);
        assert_int_equal(status, 0);
    }
}

TEST(the_root_follows_the_environment)
{
    char path[32];
    const char *const steps[][3] = {{"HOME", "/home", "/home/.cache/faltung"},
                                    {"XDG_CACHE_HOME", "/xdg", "/xdg/faltung"},
                                    {"FALTUNG_CACHE_DIR", "/own", "/own"}};
    for (int i = 0; i < COUNT_OF(steps); i++)
        setenv(steps[i][0], "", 1);
    assert_false(fal_store_root(path, sizeof path));
    for (int i = 0; i < COUNT_OF(steps); i++) {
        setenv(steps[i][0], steps[i][1], 1);
        assert_true(fal_store_root(path, sizeof path));
        assert_string_equal(path, steps[i][2]);
    }
    assert_false(fal_store_root(path, 4));
}

#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, make_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(values_come_back),
        STORE_TEST(any_damage_is_a_miss),
        STORE_TEST(something_else_under_an_entrys_name_is_a_miss),
        STORE_TEST(a_read_only_cache_still_serves),
        STORE_TEST(a_cache_that_cannot_be_made_is_empty),
        STORE_TEST(the_least_recently_used_entries_go),
        STORE_TEST(few_writes_list_a_shelf_and_yet_it_stays_bounded),
        STORE_TEST(a_batch_beyond_the_capacity_is_cut_back),
        STORE_TEST(racing_processes_see_whole_entries),
        STORE_TEST(the_root_follows_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
