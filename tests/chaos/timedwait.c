// libfaketime does not know C11's cnd_timedwait, which librdkafka calls with deadlines from the faked clock.
// The kernel would compare those with the real one, and wait for hours or not at all.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <threads.h>
#include <time.h>

#define GIGA 1000000000LL

static long long nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * GIGA + now.tv_nsec;
}

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *deadline) {
    long long left = deadline->tv_sec * GIGA + deadline->tv_nsec - nanoseconds(CLOCK_REALTIME);
    long long end = nanoseconds(CLOCK_MONOTONIC) + (left > 0 ? left : 0);
    struct timespec until = {end / GIGA, end % GIGA};
    int error = pthread_cond_clockwait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex, CLOCK_MONOTONIC, &until);
    return error == 0 ? thrd_success : error == ETIMEDOUT ? thrd_timedout : thrd_error;
}
