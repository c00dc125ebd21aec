/* The cache as the caller sees it. docs/tuning.md defines the text of an export. */
#include "core/arguments.h"
#include "core/results.h"
#include "core/store.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TITLE "faltung tuning results, format "
static const char first_line[] = TITLE "1\n";
static const char problem_word[] = "problem ";

const char *fal_cache_folder(void)
{
    static _Thread_local char folder[PATH_MAX];
    return fal_store_root(folder, sizeof folder) ? folder : NULL;
}

fal_status fal_cache_count(size_t *results, size_t *kernels, size_t *bytes)
{
    REQUIRE(results);
    REQUIRE(kernels);
    REQUIRE(bytes);
    *bytes = 0;
    *results = fal_store_count(&fal_result_shelf, bytes);
    *kernels = fal_store_count(&fal_kernel_shelf, bytes);
    return FAL_OK;
}

static fal_status cannot(const char *verb, int error)
{
    const char *folder = fal_cache_folder();
    if (!folder)
        return FAIL(FAL_UNAVAILABLE, "there is no cache to %s; set FALTUNG_CACHE_DIR", verb);
    char reason[128];
    return FAIL(FAL_UNAVAILABLE, "cannot %s the cache in %.1024s: %s", verb, folder,
                strerror_r(error, reason, sizeof reason));
}

fal_status fal_cache_clear(void)
{
    const int results = fal_store_clear(&fal_result_shelf);
    const int kernels = fal_store_clear(&fal_kernel_shelf);
    fal_results_forget();
    return results || kernels ? cannot("clear", results ? results : kernels) : FAL_OK;
}

/* ---- Export ---------------------------------------------------------------------------------- */

typedef struct {
    void (*write)(void *user, const char *text, size_t bytes);
    void *user;
    size_t count;
} Export;

static void export_entry(void *argument, const StoreEntry *entry)
{
    Export *export = argument;
    if (!fal_is_key(entry->key, entry->key_bytes) || !fal_is_record(entry->value, entry->bytes))
        return;
    export->write(export->user, problem_word, strlen(problem_word));
    export->write(export->user, entry->key, entry->key_bytes);
    export->write(export->user, "\n", 1);
    export->write(export->user, entry->value, entry->bytes);
    export->count++;
}

fal_status fal_cache_export(void (*write)(void *user, const char *text, size_t bytes), void *user)
{
    REQUIRE(write);
    Export export = {write, user, 0};
    write(user, first_line, strlen(first_line));
    const int error = fal_store_visit(&fal_result_shelf, export_entry, &export);
    if (error)
        return cannot("read", error);
    char last[32];
    write(user, last, (size_t)snprintf(last, sizeof last, "end %zu\n", export.count));
    return FAL_OK;
}

/* ---- Import ---------------------------------------------------------------------------------- */

typedef struct {
    const char *next, *end;
    size_t line; /* the number of the line at `next` */
} Reader;

static bool starts_with(const Reader *reader, const char *word)
{
    return (size_t)(reader->end - reader->next) >= strlen(word) &&
           memcmp(reader->next, word, strlen(word)) == 0;
}

static void pass_line(Reader *reader, const char *next)
{
    reader->next = next;
    reader->line++;
}

static fal_status expected(const Reader *reader, const char *what)
{
    char shown[41];
    size_t length = 0;
    for (const char *at = reader->next;
         at < reader->end && *at != '\n' && length + 1 < sizeof shown; at++)
        shown[length++] = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    shown[length] = '\0';
    if (reader->next == reader->end)
        return FAIL(FAL_INVALID_VALUE, "line %zu is missing, but must be %s", reader->line, what);
    return FAIL(FAL_INVALID_VALUE, "line %zu starts with \"%s\", but must be %s", reader->line,
                shown, what);
}

static fal_status read_result(Reader *reader, StoreEntry *entry)
{
    const char *key = reader->next + strlen(problem_word);
    const char *newline = memchr(key, '\n', (size_t)(reader->end - key));
    if (!newline || !fal_is_key(key, (size_t)(newline - key)))
        return expected(reader, "\"problem\" and a key of printable ASCII");
    pass_line(reader, newline + 1);
    *entry = (StoreEntry){key, (size_t)(newline - key), reader->next, 0};
    do {
        Timing timing;
        const char *next = fal_timing_read(reader->next, reader->end, &timing);
        if (!next)
            return expected(reader, "a timing, such as \"52000 engine:config\"");
        entry->bytes += (size_t)(next - reader->next);
        if (entry->bytes >= RECORD_CAPACITY)
            return expected(reader, "a new problem, since this one has too many timings");
        pass_line(reader, next);
    } while (reader->next < reader->end && *reader->next >= '0' && *reader->next <= '9');
    return FAL_OK;
}

/* Checks the whole text, and fills `entries` unless that is NULL. */
static fal_status read_export(Reader reader, StoreEntry *entries, size_t *count)
{
    if (!starts_with(&reader, first_line))
        return expected(&reader, "\"" TITLE "1\", the only format of Faltung " FAL_VERSION);
    pass_line(&reader, reader.next + strlen(first_line));
    for (*count = 0; starts_with(&reader, problem_word); ++*count) {
        StoreEntry entry;
        TRY(read_result(&reader, entries ? &entries[*count] : &entry));
    }
    char line[64];
    snprintf(line, sizeof line, "end %zu\n", *count);
    if (!starts_with(&reader, line)) {
        snprintf(line, sizeof line, "a problem, a timing or \"end %zu\"", *count);
        return expected(&reader, line);
    }
    pass_line(&reader, reader.next + strlen(line));
    return reader.next == reader.end ? FAL_OK
                                     : expected(&reader, "left out, as it follows the end");
}

fal_status fal_cache_import(const char *text, size_t bytes, size_t *results)
{
    REQUIRE(text);
    const Reader reader = {text, text + bytes, 1};
    size_t count = 0;
    TRY(read_export(reader, NULL, &count));
    StoreEntry *entries = calloc(count + 1, sizeof *entries);
    if (!entries)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for %zu tuning results", count);
    read_export(reader, entries, &count);
    const int error = count > 0 ? fal_store_write_all(&fal_result_shelf, entries, count) : 0;
    free(entries);
    fal_results_forget();
    if (error)
        return cannot("write to", error);
    if (results)
        *results = count;
    return FAL_OK;
}
