/* GPUs, streams, kernels and the driver's failures, against the stand-in driver. */
#include "api/context.h"
#include "base/error.h"
#include "cuda/runtime/kernel.h"
#include "plan/device_calls.h"
#include "stand_in/stand_in.h"
#include "support/blank_compiler.h"
#include "support/testing.h"

#include <pthread.h>
#include <stdatomic.h>

/* A weight gradient whose sum is split, so that it has a workspace and two kernels. */
typedef struct {
    fal_context *context;
    fal_stream stream;
    fal_event event;
    fal_tensor input, output, weight;
} Job;

static fal_status place(Job *job, fal_tensor *tensor)
{
    size_t bytes = 0;
    TRY(fal_tensor_dense(tensor, &bytes));
    return tensor->data ? FAL_OK : fal_allocate(job->context, bytes, NULL, &tensor->data);
}

/* Makes what the job still lacks. */
static fal_status start(Job *job, const char *device)
{
    if (!job->context) {
        *job = (Job){
            .input = TENSOR(1, 2, 4096), .output = TENSOR(1, 2, 4094), .weight = TENSOR(2, 2, 3)};
        TRY(fal_context_create(device, NULL, &job->context));
    }
    if (!job->stream)
        TRY(fal_stream_create(job->context, &job->stream));
    if (!job->event)
        TRY(fal_event_create(job->context, &job->event));
    TRY(place(job, &job->input));
    TRY(place(job, &job->output));
    return place(job, &job->weight);
}

static fal_status compute(const Job *job, fal_stream stream)
{
    fal_options options = FAL_OPTIONS_INIT;
    options.algorithm = "direct";
    options.stream = stream;
    return fal_conv_weight_grad(job->context, NULL, &job->input, &job->output, &job->weight,
                                &options);
}

static fal_status work(Job *job)
{
    float host = 0;
    double seconds = 0;
    TRY(start(job, "cuda:1"));
    TRY(compute(job, job->stream));
    TRY(fal_event_record(job->context, job->event, job->stream));
    TRY(fal_stream_wait(job->context, NULL, job->event));
    TRY(fal_copy(job->context, &host, job->weight.data, sizeof host, NULL));
    TRY(fal_event_seconds(job->context, job->event, job->event, &seconds));
    return fal_stream_synchronize(job->context, NULL);
}

static void finish(Job *job)
{
    assert_ok(fal_release(job->context, job->input.data, NULL));
    assert_ok(fal_release(job->context, job->output.data, NULL));
    assert_ok(fal_release(job->context, job->weight.data, NULL));
    assert_ok(fal_event_destroy(job->context, job->event));
    assert_ok(fal_stream_destroy(job->context, job->stream));
    fal_context_destroy(job->context);
}

static void assert_clean(void)
{
    if (stand_in_complaint())
        fail_msg("%s; the call that failed: %s", stand_in_complaint(),
                 stand_in.failed ? stand_in.failed : "none");
}

static int reset(__attribute__((unused)) void **state)
{
    stand_in = (StandIn){.version = stand_in.version};
    return 0;
}

TEST(each_gpu_has_its_own_context_kernels_and_memory)
{
    Job jobs[STAND_IN_GPUS] = {0};
    fal_context *third = NULL;
    assert_ok(start(&jobs[0], "cuda:0"));
    assert_ok(start(&jobs[1], "cuda:1"));
    assert_fails(fal_context_create("cuda:2", NULL, &third), FAL_UNAVAILABLE, "finds 2 GPUs");
    for (int gpu = 0; gpu < STAND_IN_GPUS; gpu++) {
        assert_int_equal(stand_in.launches[gpu], 0);
        assert_ok(compute(&jobs[gpu], NULL));
        assert_int_equal(stand_in.launches[gpu], 2);
        assert_int_equal(stand_in.held[gpu][CONTEXT], 1);
        assert_int_equal(stand_in.held[gpu][MODULE], 2);
        assert_int_equal(stand_in.held[gpu][BLOCK], 3);
    }
    Job mixed = jobs[0];
    mixed.input = jobs[1].input;
    assert_refused(compute(&mixed, NULL), "cuda:0");
    assert_int_equal(stand_in.launches[0], 2);
    finish(&jobs[0]);
    finish(&jobs[1]);
    assert_clean();
}

TEST(the_callers_context_and_capture_mode_are_restored)
{
    CUcontext own = NULL;
    CUcontext popped = NULL;
    CUstreamCaptureMode mode = 1;
    cuDevicePrimaryCtxRetain(&own, 0);
    cuCtxPushCurrent_v2(own);
    cuThreadExchangeStreamCaptureMode(&mode);
    Job job = {0};
    assert_ok(work(&job));
    finish(&job);
    cuThreadExchangeStreamCaptureMode(&mode);
    cuCtxPopCurrent_v2(&popped);
    cuDevicePrimaryCtxRelease_v2(0);
    assert_int_equal(mode, 1);
    assert_ptr_equal(popped, own);
    assert_clean();
}

TEST(streams_share_no_workspace_and_nothing_waits)
{
    Job job = {0};
    assert_ok(start(&job, "cuda:0"));
    assert_ok(compute(&job, job.stream));
    const CUdeviceptr first = stand_in.last_block;
    assert_ptr_equal(stand_in.last_stream, job.stream);
    assert_ok(compute(&job, NULL));
    assert_null(stand_in.last_stream);
    assert_int_not_equal(stand_in.last_block, first);
    assert_ok(compute(&job, job.stream));
    assert_int_equal(stand_in.last_block, first);
    finish(&job);
    assert_int_equal(stand_in.hidden_waits, 0);
    assert_int_equal(stand_in.host_waits, 0);
    assert_clean();
}

TEST(a_gpu_without_pools_waits_before_it_frees)
{
    Job job = {0};
    stand_in.lacks_pools = true;
    assert_ok(start(&job, "cuda:0"));
    assert_ok(compute(&job, job.stream));
    assert_int_equal(stand_in.launches[0], 2);
    assert_int_equal(stand_in.host_waits, 1);
    assert_int_equal(stand_in.held[0][BLOCK], 3);

    /* A captured call takes the plan without workspace, which is one kernel. */
    stand_in.capturing = true;
    assert_ok(compute(&job, job.stream));
    assert_int_equal(stand_in.launches[0], 3);
    assert_fails(fal_release(job.context, job.input.data, job.stream), FAL_UNSUPPORTED, "capture");
    stand_in.capturing = false;
    assert_ok(fal_stream_synchronize(job.context, job.stream));
    finish(&job);
    assert_clean();
}

TEST(a_gpu_that_is_newer_than_nvrtc_gets_ptx)
{
    Job job = {0};
    stand_in.arch = 991;
    assert_ok(work(&job));
    assert_non_null(strstr(job.context->device->info, "sm_991, from the PTX of sm_90\n"));
    assert_int_equal(stand_in.ptx_loads, 2);
    finish(&job);
    assert_clean();
}

static atomic_int rejections;

/* A compiler that takes only the kernels of `direct`, and those that all engines share. */
static nvrtcResult create_direct_only(nvrtcProgram *program, const char *text, const char *name,
                                      int count, const char *const *texts, const char *const *names)
{
    enum { ERROR_COMPILATION = 6 };
    if (strstr(names[0], "direct") || strstr("stall.cu sum_partials.cu", names[0]))
        return create_nothing(program, text, name, count, texts, names);
    rejections++;
    return ERROR_COMPILATION;
}

static fal_status plan_dense(fal_context *context, const char *algorithm, bool tune)
{
    fal_tensor tensors[] = {TENSOR(8, 64, 18, 18), TENSOR(64, 64, 3, 3), TENSOR(8, 64, 16, 16)};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        tensors[i].type = FAL_BFLOAT16;
    fal_options options = FAL_OPTIONS_INIT;
    options.algorithm = algorithm;
    options.tune = tune;
    fal_request request = FAL_REQUEST_INIT;
    request.input = &tensors[0];
    request.weight = &tensors[1];
    request.output = &tensors[2];
    request.options = &options;
    fal_plan *plan = NULL;
    TRY(fal_plan_create(context, &request, &plan));
    assert_string_equal(fal_plan_algorithm(plan), "direct");
    fal_plan_destroy(plan);
    return FAL_OK;
}

TEST(engines_that_do_not_compile_give_way)
{
    fal_context *context = NULL;
    assert_ok(fal_cache_clear());
    assert_ok(fal_context_create("sm_90", NULL, &context));
    compile_blanks(context);
    ((Gpu *)context->device)->nvrtc.nvrtcCreateProgram = create_direct_only;
    assert_ok(plan_dense(context, "auto", false));
    const int first = rejections;
    assert_in_range(first, 3, 12); /* a kernel or two of each engine */
    assert_ok(plan_dense(context, "auto", false));
    assert_int_equal(rejections, first);
    for (int tune = 0; tune <= 1; tune++) {
        assert_ok(plan_dense(context, "auto", tune));
        assert_fails(plan_dense(context, "halo", tune), FAL_DEVICE_ERROR,
                     "could not compile the kernel");
    }
    fal_context_destroy(context);
}

/* The library does without the answers of these, or without the memory. */
static bool may_go_unreported(const char *function)
{
    return strstr("cuCtxPopCurrent_v2 cuThreadExchangeStreamCaptureMode cuPointerGetAttributes "
                  "cuStreamIsCapturing cuMemAllocFromPoolAsync cuCtxPushCurrent_v2",
                  function);
}

TEST(any_failure_of_the_driver_leaks_nothing_and_passes)
{
    int reported = 0;
    for (int call = 1; call == 1 || stand_in.failed; call++) {
        stand_in = (StandIn){.version = stand_in.version, .failing_call = call};
        Job job = {0};
        const fal_status status = work(&job);
        stand_in.failing_call = 0;
        if (status != FAL_OK) {
            assert_non_null(stand_in.failed);
            assert_non_null(strstr(fal_last_error(), "an injected failure"));
            reported++;
        } else if (stand_in.failed && !may_go_unreported(stand_in.failed)) {
            fail_msg("the failure of %s went unreported", stand_in.failed);
        }
        assert_ok(work(&job));
        finish(&job);
        assert_clean();
    }
    assert_true(reported > 30);
}

static void *acquire_stall(void *device)
{
    Kernel *kernel = NULL;
    const fal_status status = fal_kernels_acquire(device, 1, &(Source){.name = "stall"}, &kernel);
    fal_kernels_release(device, 1, &kernel);
    return status == FAL_OK ? kernel : NULL;
}

TEST(threads_that_ask_for_one_kernel_load_it_once)
{
    fal_context *context = NULL;
    pthread_t threads[8];
    void *kernels[8];
    assert_ok(fal_context_create("cuda", NULL, &context));
    for (int i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, acquire_stall, context->device), 0);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], &kernels[i]);
        assert_non_null(kernels[i]);
        assert_ptr_equal(kernels[i], kernels[0]);
    }
    assert_int_equal(stand_in.loads[0], 1);
    fal_context_destroy(context);
    assert_clean();
}

TEST(the_kernel_cache_is_bounded_and_spares_what_is_held)
{
    enum { CAPACITY = 1024 };
    fal_context *context = NULL;
    assert_ok(fal_context_create("cuda", NULL, &context));
    Device *device = context->device;
    compile_blanks(context);

    Kernel *held = NULL;
    for (int i = 0; i < CAPACITY + 20; i++) {
        Source source = {.name = "stall"};
        Kernel *kernel = NULL;
        fal_source_define(&source, "BLANK", i);
        assert_ok(fal_kernels_acquire(device, 1, &source, i == 0 ? &held : &kernel));
        fal_kernels_release(device, 1, &kernel);
    }
    assert_int_equal(stand_in.loads[0], CAPACITY + 20);
    assert_int_equal(stand_in.held[0][MODULE], CAPACITY);
    assert_ok(device->ops->enter(device));
    assert_ok(fal_kernel_launch(held, (Grid){1, 1}, NULL, NULL));
    device->ops->leave(device);
    fal_kernels_release(device, 1, &held);
    fal_context_destroy(context);
    assert_clean();
}

/* Asks for two kernels, one of them twice, and keeps neither. */
static void load_in_batch(Device *device, Need need)
{
    const int loads = stand_in.loads[0];
    begin_batch(device);
    for (int i = 0; i < 3; i++) {
        Source source = {.name = "stall"};
        Kernel *kernel = NULL;
        fal_source_define(&source, "BLANK", 2 * need + i % 2);
        assert_ok(fal_kernels_acquire(device, 1, &source, &kernel));
        fal_kernels_release(device, 1, &kernel);
    }
    assert_int_equal(stand_in.loads[0], loads);
    assert_ok(end_batch(device, need, FAL_OK));
}

TEST(a_batch_builds_its_kernels_at_its_end)
{
    fal_context *context = NULL;
    assert_ok(fal_context_create("cuda", NULL, &context));
    compile_blanks(context);
    const unsigned known = count_new_kernels(context->device);
    load_in_batch(context->device, NOT_NEEDED);
    assert_int_equal(stand_in.loads[0], 0);
    load_in_batch(context->device, NEEDED_NOW);
    assert_int_equal(stand_in.loads[0], 2);
    load_in_batch(context->device, NEEDED_LATER);
    load_in_batch(context->device, NEEDED_LATER);
    assert_int_equal(stand_in.loads[0], 4);
    assert_int_equal(count_new_kernels(context->device) - known, 6);
    fal_context_destroy(context);
    assert_clean();
}

int main(void)
{
    if (!device_opens("sm_90"))
        return 77;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(each_gpu_has_its_own_context_kernels_and_memory, reset),
        cmocka_unit_test_setup(the_callers_context_and_capture_mode_are_restored, reset),
        cmocka_unit_test_setup(streams_share_no_workspace_and_nothing_waits, reset),
        cmocka_unit_test_setup(a_gpu_without_pools_waits_before_it_frees, reset),
        cmocka_unit_test_setup(a_gpu_that_is_newer_than_nvrtc_gets_ptx, reset),
        cmocka_unit_test_setup(engines_that_do_not_compile_give_way, reset),
        cmocka_unit_test_setup(any_failure_of_the_driver_leaks_nothing_and_passes, reset),
        cmocka_unit_test_setup(threads_that_ask_for_one_kernel_load_it_once, reset),
        cmocka_unit_test_setup(the_kernel_cache_is_bounded_and_spares_what_is_held, reset),
        cmocka_unit_test_setup(a_batch_builds_its_kernels_at_its_end, reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
