#include <dlfcn.h>

/* The libraries see one device. This is in C because torch asks as it frees tensors after Python has stopped. */
int cudaGetDevice(int *device) { return *device = 0; }

/* torch puts this text into its exceptions. The real runtime gives 801 for each function that has no stand-in. */
const char *cudaGetErrorString(int code) {
    if (code == 101) return "invalid device ordinal: torch sees one emulated device";
    if (code == 801)
        return "operation not supported: the emulated device lacks some of the CUDA runtime, such as sharing between "
               "processes and devices, the profiler and the cudaMallocAsync allocator";
    void *real = dlopen("libcudart.so.13", RTLD_LAZY | RTLD_NOLOAD);
    return real ? ((const char *(*)(int))dlsym(real, "cudaGetErrorString"))(code) : "an error of the emulated device";
}
