// The source of probe_kernels.ptx. After `nvcc -ptx -arch=sm_75 probe_kernels.cu`, set its .version to 7.0 for older
// drivers. probe_table.py has the same structs.
typedef unsigned long long u64;
enum { FLOAT, BFLOAT, SIGNED, UNSIGNED };
const int MOST_DIMENSIONS = 6;

// `low` and `high` are keys that grow as the extreme moves outward, so zero means that no value was finite.
struct Stats {
    u64 low, high;
    double sum;
    unsigned nans, positive_infs, negative_infs, replay, first_nan, first_positive_inf;
};

// The innermost dimension comes first, and strides are in bytes.
struct Array {
    const char* first;
    long long count, shape[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
    int kind, itemsize, dimensions, keep;
    char* kept;
};

__device__ u64 key_of(double value) {
    u64 bits = __double_as_longlong(value);
    return bits >> 63 ? ~bits : bits | 1ull << 63;
}

__device__ double value_of(u64 bits, int kind, int itemsize) {
    int unused = 64 - 8 * itemsize;
    if (kind == UNSIGNED) return bits;
    if (kind == SIGNED) return (long long)(bits << unused) >> unused;
    if (itemsize == 8) return __longlong_as_double(bits);
    if (itemsize == 4 || kind == BFLOAT) return __uint_as_float(bits << (unused - 32));
    float widened;
    asm("cvt.f32.f16 %0, %1;" : "=f"(widened) : "h"((unsigned short)bits));
    return widened;
}

template <typename Word>
__device__ u64 load(const char* from, char* kept, long long index) {
    Word bits = *(const Word*)from;
    if (kept) ((Word*)kept)[index] = bits;
    return bits;
}

// The device counts the replays itself, so that the host has nothing to do for a launch.
extern "C" __global__ void cudagraph_inspector_begin(Stats* stats, int count, const volatile unsigned* done) {
    unsigned replay = *done + 1;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        // A first time that is not in the past is from new memory, or from a replay that was taken back.
        unsigned nan = stats[i].first_nan, inf = stats[i].first_positive_inf;
        stats[i] = {0, 0, 0, 0, 0, 0, replay, nan < replay ? nan : 0, inf < replay ? inf : 0};
    }
}

extern "C" __global__ void cudagraph_inspector_probe(Stats* stats, const Array array) {
    char* kept = array.keep ? array.kept + (stats->replay - 1) % array.keep * array.count * array.itemsize : 0;
    u64 low = 0, high = 0;
    double sum = 0;
    unsigned nans = 0, positive_infs = 0, negative_infs = 0;
#pragma unroll 1
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < array.count; i += gridDim.x * blockDim.x) {
        const char* at = array.first;
        long long rest = i;
#pragma unroll
        for (int d = 0; d < MOST_DIMENSIONS; d++) {
            if (d + 1 == array.dimensions) at += rest * array.strides[d];
            if (d + 1 >= array.dimensions) break;
            at += rest % array.shape[d] * array.strides[d];
            rest /= array.shape[d];
        }
        int size = array.itemsize;
        u64 bits = size == 4 ? load<unsigned>(at, kept, i) : size == 2 ? load<unsigned short>(at, kept, i)
                 : size == 8 ? load<u64>(at, kept, i) : load<unsigned char>(at, kept, i);
        double value = value_of(bits, array.kind, size);
        if (isnan(value)) nans++;
        else if (isinf(value)) positive_infs += value > 0, negative_infs += value < 0;
        else low = max(low, key_of(-value)), high = max(high, key_of(value)), sum += value;
    }
#pragma unroll 1
    for (int lanes = blockDim.x > 1 ? 16 : 0; lanes; lanes /= 2) {
        low = max(low, __shfl_xor_sync(~0u, low, lanes));
        high = max(high, __shfl_xor_sync(~0u, high, lanes));
        sum += __shfl_xor_sync(~0u, sum, lanes);
    }
    if (threadIdx.x % 32 == 0) atomicMax(&stats->low, low), atomicMax(&stats->high, high), atomicAdd(&stats->sum, sum);
    if (nans && !atomicAdd(&stats->nans, nans) && !stats->first_nan) stats->first_nan = stats->replay;
    if (positive_infs && !atomicAdd(&stats->positive_infs, positive_infs) && !stats->first_positive_inf)
        stats->first_positive_inf = stats->replay;
    if (negative_infs) atomicAdd(&stats->negative_infs, negative_infs);
}

// `done` and `rows` are in pinned memory, which the host reads without waiting.
extern "C" __global__ void cudagraph_inspector_publish(
    const Stats* stats, int count, volatile unsigned* done, Stats* rows, unsigned row_count
) {
    unsigned replay = stats->replay;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) rows[(replay - 1) % row_count * count + i] = stats[i];
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0) *done = replay;
}
