/* Calls code that was built for the host, and returns instead of crashing if the code touches unmapped memory. */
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
    /* The signal is another thread's. Restore the previous handler, under which its instruction runs again. */
    sigaction(number, &before[number == SIGFPE], NULL);
}

/* Returns 0, or the signal's number with the faulting address in `address`. Only one call runs at a time. */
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
