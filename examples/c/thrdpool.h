/* A thread pool with an unbounded first-in, first-out queue. Link with -lthrdpool. */

#ifndef THRDPOOL_H
#define THRDPOOL_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct thrdpool thrdpool_t;

/* A task. It must return: no exception, longjmp or pthread_exit may leave it. */
typedef void (*thrdpool_handler_t)(void *arg);

/* Starts `threads` workers. Returns NULL, and leaves no thread behind, if `threads` is less than
 * one or a worker cannot be started. */
thrdpool_t *thrdpool_create(int threads);

/* Queues fn(arg), from any thread or task. Returns 0 if the task is accepted, and then it runs
 * exactly once. Returns -1 if the pool is terminated or `pool` or `fn` is NULL, and then `arg` is
 * still the caller's. */
int thrdpool_post(thrdpool_t *pool, thrdpool_handler_t fn, void *arg);

/* Refuses all later posts. Tasks that are already queued still run. It returns at once, and may be
 * called any number of times, from any thread or task. NULL is ignored. */
void thrdpool_terminate(thrdpool_t *pool);

/* Blocks until the pool has been terminated and its tasks have run, joins the workers, and frees
 * the pool. Call it once, and not from a task, which aborts the process. Meanwhile the pool may be
 * used by its own tasks, and by the one call that terminates it. NULL is ignored. */
void thrdpool_waitdone(thrdpool_t *pool);

#ifdef __cplusplus
}
#endif

#endif
