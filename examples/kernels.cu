// The source of kernels.ptx. After `nvcc -ptx -arch=sm_75 kernels.cu`, set its .version to 7.0 for older drivers,
// and give its parameters the names that they have here.
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

extern "C" __global__ void fill(float* y, float value, int n) { EACH(i, n) y[i] = value; }
extern "C" __global__ void scale(float* y, const float* x, float factor, int n) { EACH(i, n) y[i] = factor * x[i]; }
extern "C" __global__ void add(float* y, const float* a, const float* b, int n) { EACH(i, n) y[i] = a[i] + b[i]; }
extern "C" __global__ void relu(float* y, const float* x, int n) { EACH(i, n) y[i] = fmaxf(x[i], 0.0f); }
