"""Everyday CuPy gives NumPy's values. All but the marked tests run on a GPU too."""

import numpy as np
import pytest

import cudagraph_inspector as cgi
from support.notebook import run_python

pytestmark = pytest.mark.libraries

DATA = np.arange(12, dtype="f4").reshape(3, 4) - 3


@pytest.mark.parametrize(
    "code",
    [
        "a @ a.T",
        "a.astype('f8').T @ a[:, ::2].astype('f8')",
        "(a * 1j) @ a.T",
        "xp.stack([a, a * 2]) @ xp.stack([a.T, -a.T])",
        "xp.stack([a, a * 2])[:, None] @ xp.stack([a.T, -a.T, a.T])",
        "a[:, [1, -1]]",
        "a[a > 2]",
        "xp.nonzero(xp.arange(2000).reshape(40, 50) % 7 == 0)[1]",
        "xp.add.at(a, [0, 0, 2], 1) or a",
        "xp.full(2000, 1.001).cumprod()",
        "a.std(0)",
        "a.astype('i4') @ a.astype('i4').T",
        "xp.cumsum(a, axis=1)",
        "xp.histogram(a, 4)[0]",
        "xp.searchsorted(xp.arange(5.0), a)",
        "xp.asfortranarray(a)",
        "xp.sort(-a) + xp.argsort(-a, 0)",
        "xp.fft.ifft(a, axis=0)",
        "xp.fft.irfft2(xp.fft.rfft2(a) * 2)",
    ],
)
def test_products_indexing_and_transforms_give_numpys_values(cupy, code):
    found = eval(code, {"xp": cupy, "a": cupy.asarray(DATA)}).get()
    np.testing.assert_allclose(found, eval(code, {"xp": np, "a": DATA.copy()}), rtol=1e-4, atol=1e-5)


def test_a_descending_sort_is_stable_and_leaves_nan_last(cupy):
    pytest.importorskip("cupy", minversion="14.3")
    values = cupy.asarray([[1, np.nan, 3, 1], [0, 2, 2, -1]])
    assert cupy.argsort(values, descending=True).tolist() == [[2, 0, 3, 1], [1, 2, 0, 3]]
    np.testing.assert_equal(cupy.sort(values, descending=True).get(), [[3, 1, 1, np.nan], [2, 2, 0, -1]])


def test_an_elementwise_kernel_and_a_transform_read_their_arrays_on_each_replay(cupy):
    a, index = cupy.zeros(8), cupy.asarray([2, 0])
    shift = cupy.ElementwiseKernel("raw T a, T by", "T b", "b = a[(i + 1) % a.size()] + by", "shift")
    with cgi.capture(lambda: cupy.fft.fft(shift(a, 0.5, cupy.empty(8)))[index], warmup=1) as graph:
        a.set(values := np.arange(8.0))
        graph.replay()
        np.testing.assert_allclose(graph.output.get(), np.fft.fft(np.roll(values, -1) + 0.5)[[2, 0]])


@pytest.mark.parametrize("make", ["RandomState", "default_rng"])
def test_random_numbers_follow_their_seed_and_their_distribution(cupy, make):
    first, again, other = (getattr(cupy.random, make)(seed) for seed in (1, 1, 2))
    draws = [source.uniform(2, 4, 4000).get() for source in (first, again, first, other)]
    assert (draws[0] == draws[1]).all() and len({each[0] for each in draws}) == 3
    assert draws[0].min() >= 2 and draws[0].max() < 4 and draws[0].mean() == pytest.approx(3, abs=0.1)
    normal = first.normal(5, 2, 4000, "f4") if make == "RandomState" else first.standard_normal(4000) * 2 + 5
    assert (normal.get().mean(), normal.get().std()) == pytest.approx((5, 2), abs=0.2)


@pytest.mark.emulator
def test_what_cupy_cannot_do_here_is_said_and_does_not_crash_python():
    pytest.importorskip("cupy")
    printed = run_python("""
        import contextlib, logging, os, cupy as cp
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        with contextlib.suppress(RuntimeError):
            cp.cuda.Device().cusolver_handle
        zeros = cp.zeros(4, "i8")
        import cupy.cublas
        for attempt in (
            lambda: cp.cublas.nrm2(cp.ones(3)),
            lambda: cp.cuda.runtime.ipcGetMemHandle(zeros.data.ptr),
            cp.cuda.Device(3).use,
        ):
            try:
                attempt()
            except RuntimeError as error:
                print(error)
        try:
            cp.ElementwiseKernel("raw T a, T at", "T b", "b = a[at]", "stray")(zeros, 1 << 40, zeros.copy()).get()
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    """)
    assert "emulated device cannot run libcusolver" in printed
    for words in ("this function of cuBLAS", "this function of the CUDA runtime", "no such emulated device"):
        assert words in printed
    assert "cudaErrorIllegalAddress" in printed
