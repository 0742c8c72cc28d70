"""What a kernel's source tells of its arguments. All of this runs on a GPU too."""

import itertools

import numpy as np
import pytest

import cudagraph_inspector as cgi
from cudagraph_inspector.analysis.dataflow import Dataflow
from cudagraph_inspector.examples import toy
from cudagraph_inspector.integrations.cuda_c.signatures import definitions_in, parameters_of
from cudagraph_inspector.render.details import _arguments
from support import driver
from support.notebook import run_python

INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
_numbers = itertools.count()


def parameters(source, symbol="k"):
    (definition,) = definitions_in(source)["k"]
    return parameters_of(definition, symbol)


def test_declarations_are_read_as_people_write_them():
    source = """
        __global__ void k(int);  // __global__ void k(char commented) {}
        extern "C" __global__ void __launch_bounds__(128, 2) k(
            float const *__restrict__ a, float* const b, /* in, out */ const Pair<int, char> c,
            const half d[], unsigned long long, const float** e, float* const* f, unsigned g = 1
        ) { printf("}"); }"""
    assert [parameter[:3] for parameter in parameters(source)] == [
        ("a", "const float*", "read"),
        ("b", "float*", None),
        ("c", "Pair<int, char>", None),
        ("d", "const half*", "read"),
        ("", "unsigned long long", None),
        ("e", "const float**", None),
        ("f", "float* const*", "read"),
        ("g", "unsigned", None),
    ]


def test_a_mangled_symbol_gives_the_types_of_a_template():
    source = "template <class T> __global__ void k(In x, T a) {}"
    found = parameters(source, "_Z1kIdEvPKfd")
    assert [parameter[:3] for parameter in found] == [("x", "const float*", "read"), ("a", "double", None)]


@pytest.mark.parametrize(
    ("body", "access", "also_reads", "from_start"),
    [
        ("if (i < n) p[i] = 1;", "write", False, True),
        ("if (i >= n) return; p[(size_t)i * n].x += 1;", "write", True, True),
        ("for (int j = i; j < n; j += 64) ((float4*)p)[j] = {};", "write", False, True),
        ("if (threadIdx.x == 0) *p = 2 * *p;", "write", True, True),
        ("p += i * n; ++p[0];", "write", True, True),
        ("p[i + n] = 1;", "write", False, False),
        ("p += n; p[i] = 1;", "write", True, False),
        ("i += n; p[i] = 1;", "write", False, False),
        ("p[table[i]] = 1;", "write", False, False),
        ("if (i >= n) p[i] = 1;", "write", False, False),
        ("if (i < n) return; p[i] = 1;", "write", False, False),
        ("if (i % 2 == n) p[i] = 1;", "write", False, False),
        ("if (n) { p[i] = 1; }", "write", False, False),
        ("if (i < n) {} else p[i] = 1;", "write", False, False),
        ("if (i > 0 && i < n) p[i] = 1;", "write", False, False),
        ("q[i] = p[i] == 1; s.p[i] = 1; q[p[i]] = 1;", None, False, True),
        ("atomicAdd(&p[i], 1);", None, False, True),
        ("store(p);", None, False, False),
    ],
)
def test_a_write_is_claimed_only_where_the_body_shows_it(body, access, also_reads, from_start):
    found = parameters(f"__global__ void k(float* p, int n) {{ {INDEX} {body} }}")[0]
    assert found[2:] == (access, also_reads, from_start)


def test_a_const_that_is_cast_away_is_not_believed():
    source = "__global__ void k(const float* a, const float* b) { store((float*)a); load((const float4*)b); }"
    assert [parameter.access for parameter in parameters(source)] == [None, "read"]


@pytest.fixture
def kernel():
    """Compiles `(float* y, const float* x, int n)` with that body, and returns a function that launches it."""
    cp = pytest.importorskip("cupy")

    def make(body, name=None):
        name = name or f"made_{next(_numbers)}"
        source = f'extern "C" __global__ void {name}(float* y, const float* x, int n) {{ {INDEX} {body} }}'
        (raw := cp.RawKernel(source, name)).compile()

        def launch(y, x, n, stream=None):
            arguments = np.uint64(y.address), np.uint64(x.address), np.int32(n)
            raw((1,), (128,), arguments, stream=cp.cuda.ExternalStream(int(stream or cgi.stream())))

        return launch

    return make


@pytest.mark.libraries
@pytest.mark.filterwarnings("ignore:ExternalStream")
class TestInGraphs:
    def test_details_the_dataflow_and_a_saved_file_have_the_arguments(self, kernel, tmp_path):
        copy, add = kernel("y[i] = x[i];"), kernel("y[i] += x[i];")
        a, b, c = (toy.Array(256, 1.0) for _ in range(3))
        with cgi.capture(lambda: (copy(b, a, 7), add(b, a, 0), copy(c, b, 0), copy(b, a, 0))) as graph:
            graph.snapshot.save(tmp_path / "graph.json")
            snapshot = cgi.load(tmp_path / "graph.json")
            assert snapshot.nodes[0]["parameters"] == graph.snapshot.nodes[0]["parameters"]
        assert [text for _, text in _arguments(snapshot, snapshot.nodes[0])][1:] == [
            f"const float* x = {a.address:#x} → a",
            "int n = 7",
        ]
        flow = Dataflow(snapshot)
        assert flow.producers == [[], [0], [1], []] and not flow.unknown_producers

    @pytest.mark.parametrize(
        ("first", "second", "severities"),
        [
            ("y[i] = 1;", "y[i] = 2;", ["warning"]),
            ("y[i] = 1;", "if (i > 0) keep(y[i - 1] + y[i]);", ["warning"]),
            ("y[i] = 1;", "y[i + n] = 2;", ["info"]),
            ("y[i] = 1;", "keep(y[i + n]);", ["info"]),
            ("atomicAdd(y, x[i]);", "atomicAdd(y, 1);", []),
            ("keep(y[i]);", "keep(y[i]);", []),
        ],
    )
    def test_two_kernels_race_only_if_they_must_overlap(self, kernel, first, second, severities):
        one, other = (kernel(body.replace("keep", "volatile float kept")) for body in (first, second))
        x, y, side = toy.Array(256, 1.0), toy.Array(256, 1.0), driver.side_stream()

        def step():
            toy.wait(side, cgi.stream())
            one(y, x, 128), other(y, x, 128, side)
            toy.wait(cgi.stream(), side)

        with cgi.capture(step) as graph:
            assert [found.severity for found in graph.validate() if found.rule == "unordered-access"] == severities

    def test_versions_of_one_name_keep_only_what_they_agree_on(self, kernel):
        reading, _ = kernel("volatile float kept = y[i];", "edited"), kernel("y[i] = x[i];", "edited")
        x, y = toy.Array(256), toy.Array(256)
        with cgi.capture(lambda: reading(y, x, 0)) as graph:
            assert [use.access for use in graph.snapshot.nodes[0]["uses"]] == [None, "read"]

    def test_each_way_to_nvrtc_is_seen_with_no_device_at_all(self):
        pytest.importorskip("cupy")
        printed = run_python(
            """
            from cuda.bindings.nvrtc import nvrtcCreateProgram
            from cuda.core import Program, ProgramOptions
            nvrtcCreateProgram(b"__global__ void one() {}", b"one.cu", 0, [], [])
            Program("__global__ void two() {}", "c++", ProgramOptions(arch="sm_90"))
            print(cgi.integrations.cuda_c.nvrtc.sources, "cudagraph_inspector.emulator" in sys.modules)
            """,
            device=False,
        )
        assert printed.strip() == "['__global__ void one() {}', '__global__ void two() {}'] False"
