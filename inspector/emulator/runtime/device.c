/* The libraries see one device. This is in C because torch asks as it frees tensors after Python has stopped. */
int cudaGetDevice(int *device) { return *device = 0; }
