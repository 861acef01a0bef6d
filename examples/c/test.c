/* A producer posts to eight workers until the 1,000th task terminates the pool. */

#undef NDEBUG
#include <assert.h>
#include <stdatomic.h>
#include <stdio.h>

#include "thrdpool.h"

static atomic_long ran;

static void count(void *pool) {
    if (atomic_fetch_add(&ran, 1) + 1 == 1000) {
        thrdpool_terminate(pool);
    }
}

int main(void) {
    assert(thrdpool_create(0) == NULL);
    assert(thrdpool_create(-1) == NULL);
    assert(thrdpool_post(NULL, count, NULL) == -1);

    thrdpool_t *pool = thrdpool_create(8);
    assert(pool != NULL);
    assert(thrdpool_post(pool, NULL, NULL) == -1);

    long accepted = 0;
    while (thrdpool_post(pool, count, pool) == 0) {
        accepted++;
    }
    thrdpool_waitdone(pool);

    assert(accepted >= 1000);
    assert(ran == accepted);
    printf("ok: all %ld accepted tasks ran\n", accepted);
    return 0;
}
