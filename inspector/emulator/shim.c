/* Stands in for libcuda.so.1, and makes each call as uninterruptible as a real driver's. It follows relay.c.

Python raises wherever it happens to be when a signal comes or the stack runs out. In the middle of an emulated call
that would leave the device half changed, so signals wait until the call is over, and the call gets stack of its own. */
#include <signal.h>
#include <unistd.h>

int Py_IsInitialized(void), PyGILState_Ensure(void), Py_GetRecursionLimit(void), PyCallable_Check(void *);
int PyDict_DelItem(void *, void *), PyErr_SetInterruptEx(int);
void PyGILState_Release(int), PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);
void Py_SetRecursionLimit(int), Py_DecRef(void *), PyErr_Clear(void);
void *PyObject_CallFunction(void *, const char *, ...), *PyLong_FromLong(long), *PyDict_GetItem(void *, void *);
void *PyGILState_GetThisThreadState(void);
unsigned long PyThread_get_thread_ident(void);

enum { SPARE_FRAMES = 200, HELD_SIGNALS = 2, RESOLVE = 0 };
static const int held_signals[HELD_SIGNALS] = {SIGINT, SIGALRM};

static int (*targets[4096])(PARAMETERS);
/* _signal.getsignal and _signal.signal; a dictionary, and its __setitem__ as a handler that runs no Python. */
static void *get_handler, *set_handler, *arrived, *note_arrival;
static unsigned long main_thread;
static int depth_in_main_thread;

void emulator_connect(int index, int (*target)(PARAMETERS)) { targets[index] = target; }

void emulator_guard(void *get, void *set, void *dictionary, void *handler, unsigned long thread) {
    get_handler = get, set_handler = set, arrived = dictionary, note_arrival = handler, main_thread = thread;
}

/* Returns the handler that was there. Setting one first runs those that are due, and any of them may raise. */
static void *replace_handler(int number, void *handler, int *was_raised) {
    void *previous = 0;
    for (int tries = 0; !previous && tries < 100; tries++) {
        previous = PyObject_CallFunction(set_handler, "iO", number, handler);
        if (!previous) PyErr_Clear(), *was_raised = 1;
    }
    return previous;
}

static void hold_signals(void **handlers, int *was_raised) {
    for (int i = 0; i < HELD_SIGNALS; i++) {
        void *handler = PyObject_CallFunction(get_handler, "i", held_signals[i]);
        if (handler && PyCallable_Check(handler)) {
            handlers[i] = handler;
            Py_DecRef(replace_handler(held_signals[i], note_arrival, was_raised));
        } else {
            Py_DecRef(handler);
        }
    }
}

static void release_signals(void **handlers, int was_raised) {
    int has_arrived[HELD_SIGNALS] = {0}, first = -1;
    for (int i = 0; i < HELD_SIGNALS; i++) {
        if (!handlers[i]) continue;
        Py_DecRef(replace_handler(held_signals[i], handlers[i], &was_raised));
        Py_DecRef(handlers[i]);
        void *key = PyLong_FromLong(held_signals[i]);
        if (PyDict_GetItem(arrived, key)) has_arrived[i] = !PyDict_DelItem(arrived, key);
        Py_DecRef(key);
        first = first < 0 ? i : first;
    }
    for (int i = 0; i < HELD_SIGNALS; i++)
        if (has_arrived[i] || (was_raised && i == first)) PyErr_SetInterruptEx(held_signals[i]);
}

/* A thread of C++, such as NCCL's watchdog in torch, aborts the process if it waits for the GIL as Python stops. */
static _Atomic int is_closed, foreign_calls;

void emulator_close(void) {
    is_closed = 1;
    for (int tries = 0; foreign_calls && tries < 1000; tries++) usleep(1000);
}

static int call_python(int index, PARAMETERS) {
    /* torch's guards call the runtime while an exception is on its way up, and no Python can run beside one. */
    void *type, *value, *traceback, *handlers[HELD_SIGNALS] = {0};
    int state = PyGILState_Ensure(), was_raised = 0, is_main = PyThread_get_thread_ident() == main_thread;
    PyErr_Fetch(&type, &value, &traceback);
    Py_SetRecursionLimit(Py_GetRecursionLimit() + SPARE_FRAMES);
    if (is_main && !depth_in_main_thread++) hold_signals(handlers, &was_raised);
    int code = targets[index](ARGUMENTS);
    if (is_main && !--depth_in_main_thread) release_signals(handlers, was_raised);
    Py_SetRecursionLimit(Py_GetRecursionLimit() - SPARE_FRAMES);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    return code;
}

int emulator_relay(int index, PARAMETERS) {
    if (!Py_IsInitialized()) return 0;
    if (PyGILState_GetThisThreadState()) return call_python(index, ARGUMENTS);
    foreign_calls++;
    int code = is_closed ? 0 : call_python(index, ARGUMENTS);
    foreign_calls--;
    return code;
}

/* cuda.bindings finds every driver function through this one symbol. */
RELAY(cuGetProcAddress_v2, RESOLVE)
