/* Which pages are mapped ahead of a run, and that their bytes stay as they are. */
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/pages.h"
#include "support/testing.h"

#include <sys/mman.h>
#include <unistd.h>

/* The result is ROWS rows of floats, in the middle of the arena and at no page's start. */
enum { ARENA_BYTES = 32 << 20, START = (3 << 20) + 12, ROWS = 9, ROW = 1 << 18, THREADS = 3 };
enum { END = START + ROWS * ROW * (int)sizeof(float), POPULATE_WRITE = 23 };

static char *arena;
static Device *device;
static int64_t page;

static bool is_mapped(int64_t offset)
{
    unsigned char resident = 0;
    assert_int_equal(mincore(arena + offset, 1, &resident), 0);
    return resident & 1;
}

static int set_up(__attribute__((unused)) void **state)
{
    page = sysconf(_SC_PAGESIZE);
    arena = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (arena == MAP_FAILED)
        return -1;
    return fal_device_open("cpu", &(fal_context_options)FAL_CONTEXT_OPTIONS_INIT, &device) == FAL_OK
               ? 0
               : -1;
}

static int tear_down(__attribute__((unused)) void **state)
{
    device->ops->close(device);
    return munmap(arena, ARENA_BYTES);
}

/* Advice outlasts the pages, so that which an earlier result got is taken back too. */
static void renew_arena(void)
{
    madvise(arena, ARENA_BYTES, MADV_NOHUGEPAGE);
    const bool can_map = madvise(arena, (size_t)page, POPULATE_WRITE) == 0;
    assert_int_equal(madvise(arena, ARENA_BYTES, MADV_DONTNEED), 0);
    if (!can_map || is_mapped(0))
        skip(); /* this kernel cannot map ahead, or does not say what is mapped */
}

static void map_rows(int64_t rows, int64_t row_stride, int64_t items)
{
    const Axis point = {.output = 1};
    const Problem problem = {
        .pass = FAL_FORWARD,
        .threads = THREADS,
        .batch = rows,
        .groups = 1,
        .out_channels = ROW,
        .axes = {point, point, point},
        .layouts[OUTPUT] = {.type = FAL_FLOAT32, .strides = {row_stride, 1}},
    };
    float *first = (float *)(arena + START) - min64((rows - 1) * row_stride, 0);
    fal_cpu_map_result(&(Prepared){.problem = &problem, .device = device},
                       &(Operands){.data[OUTPUT] = first}, (Work){items, 1});
}

static void assert_only_mapped(int64_t begin, int64_t end)
{
    for (int64_t offset = 0; offset < ARENA_BYTES; offset += page)
        assert_int_equal(is_mapped(offset), offset >= begin && offset + page <= end);
}

TEST(the_whole_pages_of_a_new_result_are_mapped)
{
    for (int64_t items = 1; items <= ROWS; items++) {
        renew_arena();
        map_rows(ROWS, items % 2 ? ROW : -ROW, items);
        assert_only_mapped(START, END);
    }
}

TEST(what_a_result_holds_is_kept)
{
    renew_arena();
    arena[END / 2] = 7;
    map_rows(ROWS, ROW, THREADS);
    assert_only_mapped(START, END);
    assert_int_equal(arena[END / 2], 7);
}

TEST(small_results_and_those_with_gaps_are_left)
{
    renew_arena();
    map_rows(1, 0, THREADS);
    map_rows(ROWS, (int64_t)2 * ROW, THREADS);
    assert_only_mapped(0, 0);
}

TEST(a_result_whose_end_is_in_use_is_left)
{
    renew_arena();
    const int64_t last = END / page * page - page;
    arena[last] = 7;
    map_rows(ROWS, ROW, THREADS);
    assert_only_mapped(last, last + page);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_whole_pages_of_a_new_result_are_mapped),
        cmocka_unit_test(what_a_result_holds_is_kept),
        cmocka_unit_test(small_results_and_those_with_gaps_are_left),
        cmocka_unit_test(a_result_whose_end_is_in_use_is_left),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
