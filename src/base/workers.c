#include "base/workers.h"

#include "base/error.h"
#include "base/host.h"
#include "base/integers.h"

#include <signal.h>
#include <stdio.h>

/* New threads inherit the mask. A fault whose signal is blocked would bypass the program's crash
 * handler. */
int fal_threads_start(pthread_t *threads, int count, void *(*routine)(void *), void *argument)
{
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int started = 0;
    while (started < count && pthread_create(&threads[started], NULL, routine, argument) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return started;
}

typedef struct {
    fal_status (*task)(void *argument, size_t index);
    void *argument;
    pthread_mutex_t lock; /* guards the rest */
    size_t next;
    size_t end; /* the count, or the lowest index that failed */
    fal_status status;
    char message[ERROR_CAPACITY];
} Batch;

static void *work(void *argument)
{
    Batch *batch = argument;
    pthread_mutex_lock(&batch->lock);
    while (batch->next < batch->end) {
        const size_t index = batch->next++;
        pthread_mutex_unlock(&batch->lock);
        const fal_status status = batch->task(batch->argument, index);
        pthread_mutex_lock(&batch->lock);
        if (status != FAL_OK && index < batch->end) {
            batch->end = index;
            batch->status = status;
            snprintf(batch->message, sizeof batch->message, "%s", fal_last_error());
        }
    }
    pthread_mutex_unlock(&batch->lock);
    return NULL;
}

/* A thread without memory cannot even fail: the C library aborts if it cannot allocate the thread's
 * own variables (_Thread_local). */
size_t fal_workers_count(size_t tasks)
{
    size_t workers = (size_t)min64(min64((int64_t)tasks, fal_processor_count()), MAX_WORKERS);
    workers = (size_t)min64((int64_t)workers, (int64_t)(1 + fal_free_host_bytes("") / TASK_BYTES));
    while (workers > 1 && !fal_host_has_room(workers * TASK_BYTES))
        workers /= 2;
    return workers;
}

fal_status fal_workers_run(size_t count, fal_status (*task)(void *argument, size_t index),
                           void *argument)
{
    if (count <= 1)
        return count == 0 ? FAL_OK : task(argument, 0);

    Batch batch = {task, argument, PTHREAD_MUTEX_INITIALIZER, .end = count};
    pthread_t threads[MAX_WORKERS];
    const int started = fal_threads_start(threads, (int)fal_workers_count(count) - 1, work, &batch);
    work(&batch);
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    pthread_mutex_destroy(&batch.lock);
    return batch.status == FAL_OK ? FAL_OK : FAIL(batch.status, "%s", batch.message);
}
