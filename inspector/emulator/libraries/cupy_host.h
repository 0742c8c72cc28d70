/* What the source of CuPy's elementwise and reduction kernels needs, to be compiled for the host. See cupy_host.py. */
#include <cmath>
#include <complex>
#include <csetjmp>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define __device__
#define __host__
#define __global__
#define __constant__
#define __forceinline__ inline
#define CUPY_FOR(i, n) for (ptrdiff_t i; emulated::take_element(i, n);)

namespace emulated {
enum Outcome { DONE, FAULT, DIVIDED_BY_ZERO };
/* A mapped range of the device's addresses, and the host's address for its start. */
struct Window { uint64_t start, size; char *host; };
static Window windows[16];
static unsigned windows_opened;
static bool (*find_window)(uint64_t, Window *);
static std::jmp_buf way_out;
static ptrdiff_t next_element;

static bool take_element(ptrdiff_t &i, ptrdiff_t count) {
    i = next_element;
    next_element = i < count ? i + 1 : 0;
    return i < count;
}

static void *on_host(uint64_t address, size_t size) {
    for (Window &each : windows)
        if (address - each.start < each.size && address - each.start + size <= each.size)
            return each.host + (address - each.start);
    Window &opened = windows[windows_opened++ % 16];
    if (!find_window(address, &opened) || address - opened.start + size > opened.size) std::longjmp(way_out, FAULT);
    return opened.host + (address - opened.start);
}

template <class... Parameters, size_t... at>
void call(void (*kernel)(Parameters...), void **arguments, std::index_sequence<at...>) {
    kernel(*static_cast<Parameters *>(arguments[at])...);
}

template <class... Parameters> void call(void (*kernel)(Parameters...), void **arguments) {
    /* On a GPU each element has a thread, so a `return` in the loop ends only that element. */
    next_element = 0;
    do call(kernel, arguments, std::index_sequence_for<Parameters...>());
    while (next_element);
}
}

/* The host would trap where a GPU gives a meaningless number. */
extern "C" __attribute__((visibility("hidden"))) void __ubsan_handle_divrem_overflow(void *, void *, void *) {
    std::longjmp(emulated::way_out, emulated::DIVIDED_BY_ZERO);
}

template <class T, int N, bool is_contiguous = false, bool is_small = false, int core_ndim = 0> struct CArray {
    static_assert(core_ndim == 0, "an index would give a slice");
    static const int ndim = N;
    using index_t = std::conditional_t<is_small, int, ptrdiff_t>;
    uint64_t address;
    ptrdiff_t count, sizes[N], steps[N];

    ptrdiff_t size() const { return count; }
    const ptrdiff_t *shape() const { return sizes; }
    const ptrdiff_t *strides() const { return steps; }
    T &at(ptrdiff_t offset) const { return *static_cast<T *>(emulated::on_host(address + offset, sizeof(T))); }

    template <class Int> T &operator[](const Int *index) const {
        ptrdiff_t offset = 0;
        for (int axis = 0; axis < N; axis++) offset += steps[axis] * index[axis];
        return at(offset);
    }

    T &operator[](ptrdiff_t i) const {
        if (is_contiguous && N) return at(i * sizeof(T));
        ptrdiff_t offset = 0;
        for (int axis = N - 1; axis >= 0; i /= sizes[axis--]) offset += steps[axis] * (axis ? i % sizes[axis] : i);
        return at(offset);
    }
};

template <int N, bool is_small = false> struct CIndexer {
    static const int ndim = N;
    ptrdiff_t count, sizes[N], index[N];

    ptrdiff_t size() const { return count; }
    const ptrdiff_t *get() const { return index; }
    void set(ptrdiff_t i) {
        for (int axis = N - 1; axis >= 0; i /= sizes[axis--]) index[axis] = i % sizes[axis];
    }
};

/* Arithmetic on it is done in float, as CuPy's is. */
struct float16 {
    _Float16 value;
    float16() = default;
    template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>> float16(T from) : value(from) {}
    operator float() const { return value; }
};

namespace thrust { using std::complex; }
using std::abs, std::complex, std::isfinite, std::isinf, std::isnan, std::signbit;
using std::ceil, std::cos, std::exp, std::fabs, std::floor, std::log, std::pow, std::sin, std::sqrt, std::tanh;

template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> T _floor_divide(T a, T b) {
    if constexpr (std::is_integral_v<T>) return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
    else return floor(a / b);
}

/* One thread runs the whole kernel. */
#define ATOMIC(name, result) \
    template <class T, class U> T name(T *place, U b) { T a = *place; return *place = result, a; }
ATOMIC(atomicAdd, a + b) ATOMIC(atomicSub, a - b) ATOMIC(atomicMax, max(a, b)) ATOMIC(atomicMin, min(a, b))
ATOMIC(atomicAnd, a & b) ATOMIC(atomicOr, a | b) ATOMIC(atomicXor, a ^ b) ATOMIC(atomicExch, b)

#ifdef THREADS
/* A reduction is launched with a result for each thread, so that they share nothing and can take turns. */
static struct { unsigned x; } threadIdx, blockIdx, gridDim{1};
#define __shared__ alignas(16) static
#define __syncthreads()
#define __popc __builtin_popcount
#define EACH_THREAD for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++)
#else
#define EACH_THREAD
#endif

#define ENTRY(kernel) \
    extern "C" int emulated_run(void **arguments, decltype(emulated::find_window) find_window) { \
        emulated::find_window = find_window; \
        std::memset(emulated::windows, 0, sizeof emulated::windows); \
        if (int outcome = setjmp(emulated::way_out)) return outcome; \
        EACH_THREAD emulated::call(kernel, arguments); \
        return emulated::DONE; \
    }
