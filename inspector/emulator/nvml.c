/* Stands in for libnvidia-ml.so.1, together with nvml.py. This file is compiled after relay.c. */
const char *nvmlErrorString(int code) {
    return code == 3 ? "Not Supported by the emulated device" : "An error of the emulated device's NVML";
}
