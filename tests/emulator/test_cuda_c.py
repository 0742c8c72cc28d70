"""CUDA C gives the values that NumPy or plain Python gives. All but the marked tests run on a GPU too."""

import ctypes
import fractions
import math

import numpy as np
import pytest
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check
from support.notebook import run_python

pytestmark = pytest.mark.libraries

HEADERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
SUM_OF = "float sum = 0; for (int i = 0; i < n; i++) sum += {}; *x = sum"
RANDOM = np.random.default_rng(0)


@pytest.fixture
def cp():
    return pytest.importorskip("cupy")


@pytest.fixture
def core():
    return pytest.importorskip("cuda.core")


@pytest.fixture
def run(cp):
    """Launches the kernel `k` on copies of the arrays, and returns what they hold afterwards."""

    def run(source, grid, block, *arguments, options=(), shared=0, **keywords):
        given = [cp.asarray(value) if isinstance(value, np.ndarray) and value.ndim else value for value in arguments]
        kernel = cp.RawKernel(source.replace("KERNEL", 'extern "C" __global__ void k'), "k", options, **keywords)
        kernel(grid, block, given, shared_mem=shared)
        return [value.get() for value in given if isinstance(value, cp.ndarray)]

    return run


@pytest.fixture
def evaluate(run):
    """Gives each expression's values over the inputs a, b and c, from one kernel."""

    def evaluate(expressions, c_type, result_type, *inputs, prelude=""):
        count, c_result = len(inputs[0]), {"i8": "long long", "f8": "double"}[result_type]
        parameters = "".join(f", const {c_type}* in_{name}" for name in "abc"[: len(inputs)])
        loads = "".join(f"auto {name} = in_{name}[i];" for name in "abc"[: len(inputs)])
        stores = "".join(f"out[{row} * {count} + i] = ({text});\n" for row, text in enumerate(expressions))
        source = f"{prelude} KERNEL({c_result}* out{parameters}) {{ int i = threadIdx.x; {loads} {stores} }}"
        out = run(source, (1,), (count,), np.zeros((len(expressions), count), result_type), *inputs)[0]
        return dict(zip(expressions, out, strict=True))

    return evaluate


def signed(number, bits=32):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def test_integer_functions_give_what_python_gives(evaluate):
    edges = [0, 1, -1, 2**31 - 1, -(2**31), 31, 32, 255]
    a = np.array([*np.repeat(edges, 8), *RANDOM.integers(-(2**31), 2**31, 64)], "i4")
    b = np.array([*np.tile(edges, 8), *RANDOM.integers(-(2**31), 2**31, 64)], "i4")
    word = 2**32
    expected = {
        "a / (b | 2)": lambda a, b: quotient(a, b | 2) if (a, b | 2) != (-(2**31), -1) else a,
        "(unsigned)a % (b | 1u)": lambda a, b: a % word % (b % word | 1),
        "a >> (b & 31)": lambda a, b: a >> (b & 31),
        "(long long)a * b": lambda a, b: a * b,
        "__mulhi(a, b)": lambda a, b: a * b >> 32,
        "__umul64hi(a, b)": lambda a, b: signed(a % 2**64 * (b % 2**64) >> 64, 64),
        "__mul24(a, b)": lambda a, b: signed(signed(a, 24) * signed(b, 24)),
        "__sad(a, b, 1)": lambda a, b: (abs(a - b) + 1) % word,
        "min(a, b) + (long long)max((unsigned)a, (unsigned)b)": lambda a, b: min(a, b) + max(a % word, b % word),
        "__popc(a) + 64 * __clz(b)": lambda a, b: (a % word).bit_count() + 64 * (32 - (b % word).bit_length()),
        "__ffs(a)": lambda a, b: (a & -a).bit_length(),
        "__brev(a)": lambda a, b: int(f"{a % word:032b}"[::-1], 2),
        "__byte_perm(a, 0, 0x0123)": lambda a, b: int.from_bytes((a % word).to_bytes(4, "little")),
        "__funnelshift_l(a, b, 7)": lambda a, b: (b << 7 | a % word >> 25) % word,
        "(signed char)(a >> 9) + (unsigned short)b": lambda a, b: signed(a >> 9, 8) + b % 2**16,
        "__dp4a(a, b, 0)": lambda a, b: sum(signed(a >> at, 8) * signed(b >> at, 8) for at in (0, 8, 16, 24)),
        "field(a)": lambda a, b: signed(a >> 5, 7),
        "borrow(a, b)": lambda a, b: -(a % word < b % word),
    }
    prelude = """
        __device__ int field(int a) { asm("bfe.s32 %0, %0, 5, 7;" : "+r"(a)); return a; }
        __device__ int borrow(int a, int b) {
            asm("sub.cc.u32 %0, %0, %1; subc.u32 %0, 0, 0;" : "+r"(a) : "r"(b));
            return a;
        }
    """
    for text, found in evaluate(expected, "int", "i8", a, b, prelude=prelude).items():
        assert found.tolist() == [expected[text](*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)], text


@pytest.mark.parametrize(("c_type", "dtype"), [("float", "f4"), ("double", "f8")])
def test_the_maths_library_agrees_with_numpy(evaluate, c_type, dtype):
    a = np.array([0, 1, np.inf, -np.inf, np.nan, 1e9, -2.5, 0.5, *RANDOM.normal(0, 5, 120)], dtype)
    b = RANDOM.uniform(0.1, 3, 128).astype(dtype)
    same = "exp log sin tan tanh sqrt cbrt floor ceil rint trunc expm1 log1p"
    expected = {f"{name}(a)": lambda a, b, name=name: getattr(np, name)(a) for name in same.split()}
    expected |= {f"{name}(a, b)": getattr(np, name) for name in ("fmod", "fmin", "hypot")}
    expected |= {
        "pow(b, a)": lambda a, b: b**a,
        "atan2(a, b)": np.arctan2,
        "copysign(b, a)": lambda a, b: np.copysign(b, a),
    }
    expected |= {"erf(a)": lambda a, b: np.array([*map(math.erf, a)]), "rsqrt(b)": lambda a, b: b**-0.5}
    expected |= {"!(a < b) + 2 * isinf(a)": lambda a, b: ~(a < b) + 2 * np.isinf(a)}
    for text, found in evaluate(expected, c_type, "f8", a, b).items():
        with np.errstate(all="ignore"):
            wanted = expected[text](a.astype("f8"), b.astype("f8")).astype(dtype)
        np.testing.assert_allclose(found, wanted, rtol=6 * np.finfo(dtype).eps, err_msg=text)


def test_conversions_round_and_saturate_as_cuda_says(evaluate):
    a = np.array([0.5, 1.5, -2.5, 3e9, -3e9, np.nan, 65519.9, 65520, 6e-8, 1e-30, *RANDOM.normal(0, 99, 54)], "f4")
    found = evaluate(
        ["(int)a", "__float2uint_ru(a)", "__saturatef(a)", "(float)(half)a", "(float)(__nv_bfloat16)a"]
        + ["(float)__float2half_rd(a)", "(float)__float2half_ru(a)", "__fadd_rd(a, 1)", "__fadd_ru(a, 1)"]
        + [f"__fmaf_{mode}(a, 1, 1) - __fadd_{mode}(a, 1)" for mode in ("rd", "ru", "rz")],
        "float",
        "f8",
        a,
        prelude=HEADERS,
    )
    with np.errstate(all="ignore"):
        wide, half, bits = np.nan_to_num(a.astype("f8")), a.astype("f2"), a.view("u4")
        np.testing.assert_equal(found["(int)a"], np.clip(np.trunc(wide), -(2**31), 2**31 - 1) + 0)
        np.testing.assert_equal(found["__float2uint_ru(a)"], np.clip(np.ceil(wide), 0, 2**32 - 1) + 0)
        np.testing.assert_equal(found["__saturatef(a)"], np.clip(wide, 0, 1))
        np.testing.assert_equal(found["(float)(half)a"], half)
        np.testing.assert_equal(
            found["(float)(__nv_bfloat16)a"], (bits + 0x7FFF + (bits >> 16 & 1) >> 16 << 16).view("f4")
        )
        for mode, is_past, towards in (("rd", half > a, -np.inf), ("ru", half < a, np.inf)):
            wanted = np.where(is_past, np.nextafter(half, np.float16(towards)), half)
            np.testing.assert_equal(found[f"(float)__float2half_{mode}(a)"], wanted)
    assert not any(np.nan_to_num(values).any() for text, values in found.items() if "fmaf" in text)
    for value, low, high in zip(a.tolist(), found["__fadd_rd(a, 1)"], found["__fadd_ru(a, 1)"], strict=True):
        if not math.isnan(value):
            assert float(low) <= fractions.Fraction(value) + 1 <= float(high) <= np.nextafter(np.float32(low), np.inf)


def test_halves_are_computed_alone_and_in_pairs(evaluate):
    a, b = RANDOM.normal(0, 40, (2, 64)).astype("f2")
    expected = {
        "(float)(a * b)": a * b,
        "(float)__hfma(a, b, a)": (a.astype("f8") * b + a).astype("f2"),
        "__high2float(__hsub2(half2(a, b), half2(b, a)))": b - a,
        "__low2float(__hmax2(half2(a, b), half2(b, b)))": np.maximum(a, b),
        "__high2float(__hgt2(half2(a, a), half2(a, b)))": a > b,
        "__low2float(__floats2half2_rn(a, b))": a,
    }
    for text, found in evaluate(expected, "half", "f8", a, b, prelude=HEADERS).items():
        np.testing.assert_equal(found, expected[text], text)


def test_warp_functions_see_the_other_lanes(evaluate):
    a = RANDOM.integers(0, 6, 64).astype("i4")

    def lanes(truths):
        return sum(1 << lane for lane, truth in enumerate(truths) if truth)

    expected = {
        "__shfl_sync(~0u, a, 3, 8)": lambda warp, i: warp[i // 8 * 8 + 3],
        "__shfl_up_sync(~0u, a, 2, 16)": lambda warp, i: warp[i - 2 if i % 16 >= 2 else i],
        "__shfl_down_sync(~0u, a, 5)": lambda warp, i: warp[i + 5 if i < 27 else i],
        "__shfl_xor_sync(~0u, (double)a, 9)": lambda warp, i: warp[i ^ 9],
        "i & 1 ? __shfl_sync(0xaaaaaaaa, a, 1) : __reduce_max_sync(0x55555555, a)": (
            lambda warp, i: warp[1] if i & 1 else max(warp[::2])
        ),
        "__ballot_sync(~0u, a > 2)": lambda warp, i: lanes(warp > 2),
        "__any_sync(~0u, a == 5) + 2 * __all_sync(~0u, a)": lambda warp, i: any(warp == 5) + 2 * all(warp),
        "__match_any_sync(~0u, a)": lambda warp, i: lanes(warp == warp[i]),
        "__reduce_add_sync(~0u, a)": lambda warp, i: warp.sum(),
        "a == 1 ? __activemask() : 0": lambda warp, i: lanes(warp == 1) if warp[i] == 1 else 0,
        "__syncthreads_count(a) + 100 * __syncthreads_and(a < 6)": lambda warp, i: np.count_nonzero(a) + 100,
    }
    for text, found in evaluate(expected, "int", "i8", a).items():
        assert found.tolist() == [expected[text](warp, i) for warp in a.reshape(2, 32) for i in range(32)], text


def test_each_thread_of_a_grid_in_three_dimensions_runs_once(run):
    source = """KERNEL(int* out) {
        int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        int z = blockIdx.z * blockDim.z + threadIdx.z;
        out[(z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x] += 10000 * z + 100 * y + x;
    }"""
    (out,) = run(source, (2, 3, 4), (5, 7, 3), np.zeros((12, 21, 10), "i4"))
    np.testing.assert_equal(out, np.tensordot([10000, 100, 1], np.indices(out.shape), 1))


@pytest.mark.parametrize("options", [(), ("-G",)], ids=["optimised", "debug"])
def test_a_tiled_product_uses_static_and_dynamic_shared_memory(run, options):
    source = """
    __device__ __noinline__ void wait() { __syncthreads(); }
    KERNEL(float* c, const float* a, const float* b, int n) {
        __shared__ float left[8][8];
        extern __shared__ float right[];
        int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
        float sum = 0;
        for (int start = 0; start < n; start += 8) {
            left[y][x] = a[row * n + start + x], right[y * 8 + x] = b[(start + y) * n + column];
            wait();
            for (int i = 0; i < 8; i++) sum += left[y][i] * right[i * 8 + x];
            __syncthreads();
        }
        c[row * n + column] = sum;
    }"""
    a, b = RANDOM.integers(0, 9, (2, 24, 24)).astype("f4")
    c = run(source, (3, 3), (8, 8), np.zeros_like(a), a, b, np.int32(24), shared=256, options=options)[0]
    np.testing.assert_equal(c, a @ b)


@pytest.mark.parametrize("threads", [64, 45])
@pytest.mark.parametrize("passes", ["40", "t + 1", "5 + t // 32 * 9", "2 + t % 2"])
def test_loops_that_only_load_give_each_thread_its_own_sum(run, threads, passes):
    indices = ["i * 64 + t", "t * 64 + i", "i", "4095 - i * 64 - t", "(i * t * 7 + t) % 4096"]
    sources = {"x": "x[{}]", "shared": "tile[{}]", "either": "(t % 3 ? x : tile)[{}]", "call": "at(x, {})"}
    loads = [source.format(index) for source in sources.values() for index in indices]
    loops = "".join(
        f"sum = 0; for (int i = 0; i < counts[t]; i++) sum = sum * 3 + {load}; out[{row} * 64 + t] = sum;\n"
        for row, load in enumerate(loads)
    )
    source = f"""
    __device__ __noinline__ unsigned at(const unsigned* x, int i) {{ return x[i]; }}
    KERNEL(unsigned* __restrict__ out, const unsigned* x, const int* __restrict__ counts) {{
        __shared__ unsigned tile[4096];
        unsigned sum, t = threadIdx.x;
        for (int i = t; i < 4096; i += blockDim.x) tile[i] = x[i];
        __syncthreads();
        {loops}
    }}"""
    x, counts = RANDOM.integers(0, 2**32, 4096, "u4"), np.array([eval(passes) for t in range(64)])
    out = run(source, (1,), (threads,), np.zeros((len(loads), 64), "u4"), x, counts.astype("i4"))[0]
    t = np.arange(threads)
    for load, index, sums in zip(loads, indices * len(sources), out, strict=True):
        expected = np.zeros(threads, "u4")
        for i in range(counts.max()):
            expected = np.where(i < counts[t], expected * 3 + x[eval(index)], expected)
        assert sums[:threads].tolist() == expected.tolist(), load


def test_a_loop_in_a_recursive_function_loads_vectors_bytes_and_local_memory(run):
    source = """
    __device__ __noinline__ long long total(const int4* x, int n, int depth) {
        long long sum = 0, own[5] = {1, 2, 3, n, depth};
        for (int i = threadIdx.x; i < n; i += 32) sum += x[i].x - x[i].w + ((const signed char*)x)[i] * own[i % 5];
        return sum + (depth ? 2 * total(x, n, depth - 1) : 0);
    }
    KERNEL(long long* out, const int4* x, int n) { out[threadIdx.x] = total(x, n, threadIdx.x % 3); }"""
    x = RANDOM.integers(-1000, 1000, (500, 4), "i4")
    out = run(source, (1,), (32,), np.zeros(32, "i8"), x, np.int32(len(x)))[0]

    def total(thread, depth):
        i = np.arange(thread, len(x), 32)
        own = x[i, 0] - x[i, 3] + x.ravel().view("i1")[i] * np.array([1, 2, 3, len(x), depth])[i % 5]
        return own.sum() + (2 * total(thread, depth - 1) if depth else 0)

    assert out.tolist() == [total(thread, thread % 3) for thread in range(32)]


def test_volatile_shared_memory_keeps_a_warp_in_step(run):
    source = """KERNEL(int* x) {
        __shared__ volatile int s[32];
        int i = threadIdx.x;
        s[i] = x[i];
        #pragma unroll 1
        for (int step = 1; step < 32; step *= 2) if (i >= step) s[i] += s[i - step];
        x[i] = s[31 - i];
    }"""
    x = RANDOM.integers(0, 99, 32).astype("i4")
    np.testing.assert_equal(run(source, (1,), (32,), x)[0], x.cumsum()[::-1])


def test_a_warp_reads_shared_memory_before_any_lane_overwrites_it(run):
    source = """KERNEL(int* x) {
        __shared__ int s[32];
        s[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        s[threadIdx.x] -= s[0];
        __syncthreads();
        x[threadIdx.x] = s[31 - threadIdx.x];
    }"""
    assert run(source, (1,), (32,), np.arange(5, 37, dtype="i4"))[0].tolist() == [*range(31, -1, -1)]


def test_atomics_and_a_lock_lose_no_update(run):
    source = """KERNEL(int* whole, double* real, half* small) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        atomicMax(whole, i), atomicMin(whole + 1, -i), atomicInc((unsigned*)whole + 2, 99), atomicXor(whole + 3, i);
        atomicAdd(real, i), atomicAdd(small, half(1));
        while (atomicCAS(whole + 4, 0, 1)) {}
        ((volatile int*)whole)[5] += 2;
        __threadfence(), atomicExch(whole + 4, 0);
    }"""
    whole, real, small = run(HEADERS + source, (3,), (50,), np.zeros(6, "i4"), np.zeros(1), np.zeros(1, "f2"))
    assert (whole.tolist(), real[0], small[0]) == ([149, -149, 50, 1, 0, 300], sum(range(150)), 150)


def test_blocks_can_wait_for_each_other(run):
    source = """#include <cooperative_groups.h>
    KERNEL(int* x, int* y) {
        auto grid = cooperative_groups::this_grid();
        int i = grid.thread_rank();
        x[i] = i;
        grid.sync();
        y[i] = x[grid.size() - 1 - i];
    }"""
    _, y = run(source, (20,), (64,), *np.zeros((2, 1280), "i4"), enable_cooperative_groups=True)
    np.testing.assert_equal(y, np.arange(1280)[::-1])


def test_templates_structs_vectors_and_stored_pointers(cp):
    source = """
    template <class T> struct Job { char tag; T scale; float4* const* rows; };
    template <class T, int N> __global__ void scale(Job<T> job, short row) {
        T factors[N];
        for (int i = 0; i < N; i++) factors[i] = job.scale * i + job.tag;
        float4& v = job.rows[row][threadIdx.x];
        v = make_float4(v.w * factors[threadIdx.x % N], v.z, v.y, v.x);
    }"""
    kernel = cp.RawModule(code=source, name_expressions=["scale<double, 3>"]).get_function("scale<double, 3>")
    rows = [cp.zeros(4, "f4"), cp.arange(16, dtype="f4").reshape(4, 4)]
    table = cp.asarray([row.data.ptr for row in rows], "u8")
    job = np.array((-1, 2.0, table.data.ptr), np.dtype("i1, f8, u8", align=True))
    kernel((1,), (4,), (job, np.int16(1)))
    assert rows[1].tolist() == [[-3, 2, 1, 0], [7, 6, 5, 4], [33, 10, 9, 8], [-15, 14, 13, 12]]


def test_recursion_function_pointers_and_the_modules_variables(cp):
    module = cp.RawModule(
        code="""
        __constant__ int offset;
        __device__ int launches = 10;
        __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
        __device__ int negated(int n) { return -n; }
        __device__ int (*functions[])(int) = {fibonacci, negated};
        extern "C" __global__ void k(int* out) {
            out[threadIdx.x] = functions[threadIdx.x](++launches > 0 ? 12 : 0) + offset;
            __syncthreads();
            launches = 20;
        }"""
    )
    offset, launches = (cp.ndarray(1, "i4", module.get_global(name)) for name in ("offset", "launches"))
    offset[0], out = 1000, cp.zeros(2, "i4")
    assert launches.item() == 10
    module.get_function("k")((1,), (2,), (out,))
    assert (out.tolist(), launches.item()) == ([1144, 988], 20)


def test_a_kernel_can_wait_for_one_on_another_stream(cp):
    source = """extern "C" __global__ void hand_over(volatile int* flag, int mine) {
        while (*flag != mine) {}
        *flag = mine + 1;
    }"""
    kernel, flag = cp.RawKernel(source, "hand_over"), cp.zeros(1, "i4")
    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(2)]
    cp.cuda.Device().synchronize()
    for mine, stream in zip((1, 0), streams, strict=True):
        kernel((1,), (1,), (flag, np.int32(mine)), stream=stream)
    cp.cuda.Device().synchronize()
    assert flag.item() == 2


@pytest.mark.emulator
def test_printf_prints(run, capsys):
    source = r'KERNEL(int* x) { printf("%d %5.2f %s %llx %c%%\n", *x, 0.5f, "text", 1ull << 40, 65); }'
    run(source, (1,), (1,), np.full(1, -3, "i4"))
    assert capsys.readouterr().out == "-3  0.50 text 10000000000 A%\n"


def test_a_kernel_of_cuda_core_ends_a_loop_in_a_graph(core, cp):
    source = """
    extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);
    extern "C" __global__ void count(unsigned long long loop, int* passes) {
        cudaGraphSetConditional(loop, ++*passes < 250);
    }"""
    (device := core.Device()).set_current()
    kernel = (
        core.Program(source, "c++", core.ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin").get_kernel("count")
    )
    passes, builder = cp.zeros(1, "i4"), device.create_graph_builder().begin_building()
    condition = builder.create_condition(default_value=1)
    body = builder.while_loop(condition).begin_building()
    core.launch(body, core.LaunchConfig(grid=1, block=1), kernel, condition, passes.data.ptr)
    body.end_building()
    graph, stream = builder.end_building().complete(), device.create_stream()
    device.sync(), graph.launch(stream), stream.sync()
    assert passes.item() == 250


def cubin_of(source):
    from cuda.bindings import nvrtc

    program = check(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    check(nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"]))
    cubin = bytes(check(nvrtc.nvrtcGetCUBINSize(program)))
    check(nvrtc.nvrtcGetCUBIN(program, cubin))
    return cubin


@pytest.mark.emulator
def test_a_changed_argument_of_an_executable_changes_the_result(cp):
    cubin = cubin_of('extern "C" __global__ void put(float* y, float value, int n) { y[threadIdx.x % n] = value; }')
    module, y = check(cuda.cuModuleLoadData(cubin)), toy.Array(4)
    graph = check(cuda.cuGraphCreate(0))
    params = cuda.CUDA_KERNEL_NODE_PARAMS()
    params.func = check(cuda.cuModuleGetFunction(module, b"put"))
    params.gridDimX = params.gridDimY = params.gridDimZ = params.blockDimY = params.blockDimZ = 1
    params.blockDimX, types = 4, (ctypes.c_void_p, ctypes.c_float, ctypes.c_int)
    params.kernelParams = ((y.address, 1.0, 4), types)
    node = check(cuda.cuGraphAddKernelNode(graph, None, 0, params))
    executable = check(cuda.cuGraphInstantiate(graph, 0))
    check(cuda.cuGraphLaunch(executable, 0)), check(cuda.cuCtxSynchronize())
    params.kernelParams = ((y.address, 7.0, 2), types)
    check(cuda.cuGraphExecKernelNodeSetParams(executable, node, params)), check(cuda.cuGraphLaunch(executable, 0))
    assert y.numpy().tolist() == [7, 7, 1, 1]


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ('asm volatile("barrier.cluster.arrive;")', "it uses the PTX instruction `barrier.cluster.arrive`"),
        ("*(void**)x = malloc(n)", "it calls `malloc`"),
    ],
)
def test_what_cannot_be_built_is_a_gap_with_its_reason(cp, statement, reason):
    module = check(
        cuda.cuModuleLoadData(cubin_of(f'extern "C" __global__ void odd(float* x, int n) {{ {statement}; }}'))
    )
    x = toy.Array(4, 1.0)
    with cgi.capture(lambda: toy.launch("odd", x, 4, module=module)) as graph:
        assert any(f"`odd` ({reason})" in gap.message for gap in graph.validate().gaps)
        assert graph.verify().uncomputed == ["odd"]


@pytest.mark.emulator
def test_a_saved_cubin_computes_in_another_process_and_is_not_built_again(cp, tmp_path):
    cubin = cubin_of('extern "C" __global__ void twice(float* x, int n) { if (threadIdx.x < n) x[threadIdx.x] *= 2; }')
    (tmp_path / "twice.cubin").write_bytes(cubin)
    toy.launch("twice", x := toy.Array(2, 1.0), 2, module=check(cuda.cuModuleLoadData(cubin)))
    assert x.numpy().tolist() == [2, 2]
    printed = run_python(f"""
        import os
        os.environ["PATH"] = ""
        module = toy.check(cuda.cuModuleLoad(b"{tmp_path}/twice.cubin"))
        toy.launch("twice", x := toy.Array(2, 3.0), 2, module=module)
        print(x.numpy())
    """)
    assert printed.strip() == "[6. 6.]"


@pytest.fixture
def faulty(cp):
    """Makes a kernel of the statements, and afterwards clears the fault, which only the emulated device can do."""

    def make(statements):
        prelude = (
            "__device__ __noinline__ int deep(int n) { volatile int pad[9] = {n}; return deep(n + 1) + pad[n % 9]; }"
        )
        source = f'{prelude} extern "C" __global__ void bad(float* x, int n) {{ {statements}; }}'
        module, x = check(cuda.cuModuleLoadData(cubin_of(source))), toy.Array(256, 1.0)
        return lambda: toy.launch("bad", x, 256, module=module)

    yield make
    cgi.emulator.contexts.current().fault = None


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("statements", "code", "words"),
    [
        ("x[(long long)n << 30] = 1", 700, "where the device has no memory"),
        ("x[0] = **(float**)x", 700, "0x3f8000003f800000"),
        ("__shared__ float s[8]; s[threadIdx.x] = 1; __syncthreads(); *x = s[n - 256]", 700, "thread (32, 0, 0)"),
        ("float own[8] = {}; own[n << 20] = 1; *x = own[n % 8]", 700, "where the device has no memory"),
        (SUM_OF.format("x[(long long)(i == 99 && threadIdx.x == 7) << 38]"), 700, "thread (7, 0, 0)"),
        (SUM_OF.format("x[i * i * 16384LL + threadIdx.x]"), 700, "where the device has no memory"),
        (SUM_OF.format("*(float*)((char*)x + i / 99)"), 716, "misaligned"),
        ("__shared__ float s[64]; *s = n; " + SUM_OF.format("s[i + threadIdx.x % 32]"), 700, "shared memory"),
        ("*x = deep(n)", 700, "overflowed its stack"),
        ("*(float4*)(x + 1) = float4{}", 716, "misaligned"),
        ("((void (*)())x)()", 718, "no function"),
        ("__trap()", 719, "trap"),
        ("assert(n < 0)", 710, "Assertion `n < 0` failed"),
        ("if (threadIdx.x < 8) *x = __shfl_sync(~0u, n, 0); __syncthreads()", 702, "A GPU would hang"),
    ],
)
def test_a_kernel_that_goes_wrong_faults_the_device(faulty, caplog, capsys, statements, code, words):
    faulty(statements)()
    assert int(cuda.cuCtxSynchronize()[0]) == code
    assert words in caplog.text + capsys.readouterr().err


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("guard", "wait"),
    [
        ("", "cuda.cuCtxSynchronize()"),
        ("@forever", "cuda.cuCtxSynchronize()"),
        ("", "cgi.capture(launch).replay()"),
        ("", "os.kill(os.getpid(), signal.SIGINT)"),
    ],
)
def test_an_endless_kernel_can_be_interrupted_and_lets_python_exit(guard, wait):
    body = f".reg .pred forever; mov.pred forever, 1; again: {guard} bra again;"
    printed = run_python(f"""
        import os, signal, threading
        module = toy.check(cuda.cuModuleLoadData(b".entry spin(.param .u32 n) {{ {body} }}\\0"))
        launch = lambda: toy.launch("spin", 1, module=module)
        {"" if "capture" in wait else "launch()"}
        (timer := threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT))).start()
        try:
            {wait}
        except KeyboardInterrupt:
            timer.cancel()
            print("interrupted")
    """)
    assert printed.strip() == "interrupted"
