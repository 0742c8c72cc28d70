#include <dlfcn.h>
#include <stdio.h>

/* The current device is kept in C, because torch asks for it constantly, even while freeing tensors after Python stops.
   */
static __thread int current_device;
void emulator_set_device(int device) { current_device = device; }
int emulator_get_device(void) { return current_device; }
int cudaGetDevice(int *device) { return *device = current_device, 0; }

/* This text says why the thread's last wait or NCCL call failed. */
static __thread char explanation[4096];
void emulator_explain(const char *text) { snprintf(explanation, sizeof explanation, "%s", text); }

/* torch puts this text into its exceptions. The real runtime gives 801 for each function that has no stand-in. */
const char *cudaGetErrorString(int code) {
    if (code == 101)
        return "invalid device ordinal: there is no such emulated device. Ask for more with `--devices N`, or with "
               "cgi.emulator.install(devices=N) before torch first uses CUDA";
    if (code == 801)
        return "operation not supported: the emulated device lacks some of the CUDA runtime, such as sharing between "
               "processes, the profiler and the cudaMallocAsync allocator";
    if (code == 909 && *explanation) return explanation;
    void *real = dlopen("libcudart.so.13", RTLD_LAZY | RTLD_NOLOAD);
    return real ? ((const char *(*)(int))dlsym(real, "cudaGetErrorString"))(code) : "an error of the emulated device";
}
