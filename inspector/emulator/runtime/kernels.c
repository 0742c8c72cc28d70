#include <stdlib.h>

/* A library registers its kernels while dlopen holds the loader's lock. A call into Python would give up the GIL there,
   and a thread that took the GIL and loaded another library would deadlock with this one. */
struct registration {
    void *fatbin;
    const char *name;
    void *stub;
    struct registration *earlier;
};
static struct registration *_Atomic latest_registration;

void __cudaRegisterFunction(void **fatbin, void *stub, char *device_function, const char *name) {
    struct registration *added = malloc(sizeof *added);
    *added = (struct registration){*fatbin, name, stub, latest_registration};
    latest_registration = added;
}

struct registration *emulator_registration_of(void *stub) {
    struct registration *found = latest_registration;
    while (found && found->stub != stub) found = found->earlier;
    return found;
}
