/* Stands in for libnvidia-ml.so.1, with nvml.py. It follows relay.c. */
const char *nvmlErrorString(int code) {
    return code == 3 ? "Not Supported by the emulated device" : "An error of the emulated device's NVML";
}
