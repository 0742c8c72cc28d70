/* Passes a call on to its Python function. loader.py appends a RELAY line for each one. */
typedef unsigned long word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, \
    word m, word n, word o, word p, word q
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q
#define RELAY(name, index) int name(PARAMETERS) { return relay(index, ARGUMENTS); }

int Py_IsInitialized(void), PyGILState_Ensure(void);
void PyGILState_Release(int), PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);

static int (*relay_targets[4096])(PARAMETERS);

void emulator_connect(int index, int (*target)(PARAMETERS)) { relay_targets[index] = target; }

static int relay(int index, PARAMETERS) {
    if (!Py_IsInitialized()) return 0;
    /* torch's guards call the runtime while an exception is on its way up, and no Python can run beside one. */
    void *type, *value, *traceback;
    int state = PyGILState_Ensure();
    PyErr_Fetch(&type, &value, &traceback);
    int code = relay_targets[index](ARGUMENTS);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    return code;
}
