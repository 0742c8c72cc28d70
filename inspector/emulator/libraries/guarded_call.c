/* Calls code that was built for the host, and comes back if it touches memory that is not there. */
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>

static __thread sigjmp_buf *way_back;
static __thread void *touched;
static struct sigaction before[2];
static const int signals[2] = {SIGSEGV, SIGFPE};

static void on_signal(int number, siginfo_t *info, void *context) {
    touched = info->si_addr;
    if (way_back) siglongjmp(*way_back, number);
    /* It is another thread's. Its instruction runs again, under the handler that was there. */
    sigaction(number, &before[number == SIGFPE], NULL);
}

/* Returns 0, or the signal with its address. One call runs at a time. */
int guarded_call(void (*function)(void *, void *, void *), void *first, void *second, void *third, void **address) {
    sigjmp_buf here;
    struct sigaction ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    for (int i = 0; i < 2; i++) sigaction(signals[i], &ours, &before[i]);
    int number = sigsetjmp(here, 1);
    if (!number) {
        way_back = &here;
        function(first, second, third);
    }
    way_back = NULL;
    *address = touched;
    for (int i = 0; i < 2; i++) sigaction(signals[i], &before[i], NULL);
    return number;
}
