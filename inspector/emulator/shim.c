/* Stands in for libcuda.so.1, and makes each call as uninterruptible as a real driver's. Compiled after relay.c.

Python raises wherever it happens to be when a signal comes or the stack runs out. In the middle of an emulated call
that would leave the device half changed, so signals wait until the call is over, and the call gets stack of its own. */
#include <signal.h>
#include <unistd.h>

int Py_IsInitialized(void), PyGILState_Ensure(void), Py_GetRecursionLimit(void), PyCallable_Check(void *);
int PyDict_DelItem(void *, void *), PyDict_Next(void *, long *, void **, void **);
int Py_AddPendingCall(int (*)(void *), void *);
long PyDict_Size(void *);
void PyGILState_Release(int), PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);
void Py_SetRecursionLimit(int), Py_DecRef(void *);
void *PyObject_CallFunctionObjArgs(void *, ...), *PyLong_FromLong(long), *PyEval_GetFrame(void);
void *PyGILState_GetThisThreadState(void);
unsigned long PyThread_get_thread_ident(void);
extern char _Py_NoneStruct;

enum { SPARE_FRAMES = 200, RESOLVE = 0 };

static int (*targets[4096])(PARAMETERS);
/* These are _signal.getsignal, _signal.signal, a dictionary, and its __setitem__ as a handler that runs no Python. */
static void *get_handler, *set_handler, *arrived, *note_arrival;
static unsigned long main_thread;
static int depth_in_main_thread, is_delivery_due;
/* This holds the program's handler for each signal while ours is in its place. */
static struct { void *number, *handler; struct sigaction action; } held[NSIG];
/* This holds the exception that one of the program's handlers raised while the handlers were being swapped. */
static struct { void *type, *value, *traceback; } raised;

void emulator_connect(int index, int (*target)(PARAMETERS)) { targets[index] = target; }

void emulator_guard(void *get, void *set, void *dictionary, void *handler, unsigned long thread) {
    get_handler = get, set_handler = set, arrived = dictionary, note_arrival = handler, main_thread = thread;
    for (int i = 1; i < NSIG; i++) held[i].number = PyLong_FromLong(i);
}

static void *handler_of(void *number) { return PyObject_CallFunctionObjArgs(get_handler, number, NULL); }

/* Returns the previous handler, or null on failure. Setting a handler first runs the pending ones, which may raise. */
static void *replace_handler(void *number, void *handler) {
    void *previous = PyObject_CallFunctionObjArgs(set_handler, number, handler, NULL);
    if (!previous) {
        Py_DecRef(raised.type), Py_DecRef(raised.value), Py_DecRef(raised.traceback);
        PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    }
    return previous;
}

/* Python calls this once the program's own code runs again. Sending the signal again would wake asyncio twice. */
static int deliver_signals(void *unused) {
    is_delivery_due = 0;
    if (depth_in_main_thread) return 0;
    int status = raised.type ? -1 : 0;
    if (status) PyErr_Restore(raised.type, raised.value, raised.traceback);
    raised.type = raised.value = raised.traceback = 0;
    void *number;
    for (long start = 0; !status && PyDict_Next(arrived, &start, &number, NULL); start = 0) {
        void *handler = handler_of(number), *frame = PyEval_GetFrame();
        PyDict_DelItem(arrived, number);
        if (PyCallable_Check(handler)) {
            void *result = PyObject_CallFunctionObjArgs(handler, number, frame ? frame : &_Py_NoneStruct, NULL);
            status = result ? 0 : -1;
            Py_DecRef(result);
        }
        Py_DecRef(handler);
    }
    if (PyDict_Size(arrived) && !is_delivery_due) is_delivery_due = !Py_AddPendingCall(deliver_signals, NULL);
    return status;
}

static void hold_signals(void) {
    for (int i = 1; i < NSIG; i++) {
        void *handler = handler_of(held[i].number);
        if (PyCallable_Check(handler)) {
            /* Setting a handler also drops siginterrupt's flag, and any C handler that was put over Python's. */
            sigaction(i, NULL, &held[i].action);
            for (int tries = 0; !held[i].handler && tries < 100; tries++)
                held[i].handler = replace_handler(held[i].number, note_arrival);
        }
        Py_DecRef(handler);
    }
}

static void release_signals(void) {
    for (int i = 1; i < NSIG; i++) {
        if (!held[i].handler) continue;
        void *ours = 0;
        for (int tries = 0; !ours && tries < 100; tries++) ours = replace_handler(held[i].number, held[i].handler);
        if (PyCallable_Check(held[i].handler)) sigaction(i, &held[i].action, NULL);
        Py_DecRef(ours), Py_DecRef(held[i].handler);
        held[i].handler = 0;
    }
    if ((raised.type || PyDict_Size(arrived)) && !is_delivery_due)
        is_delivery_due = !Py_AddPendingCall(deliver_signals, NULL);
}

/* A thread of C++, such as NCCL's watchdog in torch, aborts the process if it waits for the GIL as Python stops. */
static _Atomic int is_closed, foreign_calls;

void emulator_close(void) {
    is_closed = 1;
    for (int tries = 0; foreign_calls && tries < 1000; tries++) usleep(1000);
}

static int call_python(int index, PARAMETERS) {
    /* torch's guards call the runtime while an exception is propagating, and Python cannot run with one set. */
    void *type, *value, *traceback;
    int state = PyGILState_Ensure(), is_main = PyThread_get_thread_ident() == main_thread;
    PyErr_Fetch(&type, &value, &traceback);
    Py_SetRecursionLimit(Py_GetRecursionLimit() + SPARE_FRAMES);
    if (is_main && !depth_in_main_thread++) hold_signals();
    int code = targets[index](ARGUMENTS);
    if (is_main && depth_in_main_thread == 1) release_signals();
    depth_in_main_thread -= is_main;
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

/* Handles a driver function that the emulated device lacks, by passing its name to Python, which refuses the call. */
static int lacks(int index, const char *name) {
    return emulator_relay(index, (word)name, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}
#define LACKING(name, index) int name(void) { return lacks(index, #name); }

/* cuda.bindings finds every driver function through this one symbol. */
RELAY(cuGetProcAddress_v2, RESOLVE)
