"""Triton's add, softmax and matmul, checked against NumPy, with no PyTorch.

Each runs twice: through the JIT, whose hints switch on buffer instructions, and compiled ahead
of time with no hints and launched through HIP's module API.
TRITON_LIBHIP_PATH must name HIP 6's libamdhip64.so.
"""

import ctypes
import os

import numpy as np
import triton
import triton.language as tl
from triton.backends.amd.driver import HIPDriver
from triton.backends.driver import GPUDriver
from triton.compiler import ASTSource

hip = ctypes.CDLL(os.environ["TRITON_LIBHIP_PATH"])
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2


def start_driver():
    # The stock constructor imports PyTorch, only for the two look-ups below.
    GPUDriver.__init__ = lambda self: None
    driver = HIPDriver()
    driver.get_current_device = lambda: 0
    driver.get_current_stream = lambda device=None: 0
    triton.runtime.driver.set_active(driver)


class Tensor:
    """A NumPy array's copy on the device, with as much of a tensor's interface as Triton uses."""

    def __init__(self, array):
        self.host = np.ascontiguousarray(array)
        self.dtype = getattr(tl, array.dtype.name)
        self.size = ctypes.c_size_t(array.nbytes)
        self.pointer = ctypes.c_void_p()
        assert hip.hipMalloc(ctypes.byref(self.pointer), self.size) == 0
        assert hip.hipMemcpy(self.pointer, self.host.ctypes, self.size, HOST_TO_DEVICE) == 0

    def data_ptr(self):
        return self.pointer.value

    def ptr_range(self):
        return self.size.value

    def read(self):
        assert hip.hipMemcpy(self.host.ctypes, self.pointer, self.size, DEVICE_TO_HOST) == 0
        return self.host


@triton.jit
def add(a, b, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


@triton.jit
def softmax(rows, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(rows + at, column < width, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0), column < width)


@triton.jit
def matmul(a, b, out, width, depth, TILE: tl.constexpr, STEP: tl.constexpr):
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, STEP):
        k = start + tl.arange(0, STEP)
        left = tl.load(a + row * depth + k[None, :])
        total += tl.dot(left, tl.load(b + k[:, None] * width + column))
    tl.store(out + row * width + column, total.to(tl.float16))


def through_jit(kernel, grid, arguments, constants):
    kernel[grid](*arguments, **constants)


def ahead_of_time(kernel, grid, arguments, constants):
    types = [f"*{it.dtype}" if isinstance(it, Tensor) else "i32" for it in arguments]
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants)))
    compiled = triton.compile(ASTSource(kernel, signature, constants))

    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    assert hip.hipModuleLoadData(ctypes.byref(module), compiled.asm["hsaco"]) == 0
    assert hip.hipModuleGetFunction(ctypes.byref(function), module, compiled.name.encode()) == 0
    values = [it.pointer if isinstance(it, Tensor) else ctypes.c_int(it) for it in arguments]
    values += [ctypes.c_void_p(), ctypes.c_void_p()]  # Triton appends two scratch pointers.
    addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    shape = (*grid, 1, 64 * compiled.metadata.num_warps, 1, 1, compiled.metadata.shared)
    assert hip.hipModuleLaunchKernel(function, *shape, None, addresses, None) == 0


def check(launch):
    random = np.random.default_rng(1)

    def result(kernel, grid, inputs, like, sizes, **constants):
        out = Tensor(np.zeros_like(like))
        launch(kernel, grid, [*map(Tensor, inputs), out, *sizes], constants)
        return out.read()

    a, b = random.standard_normal((2, 2000), np.float32)
    np.testing.assert_array_equal(result(add, (2, 1), [a, b], a, [2000], BLOCK=1024), a + b)

    rows = random.standard_normal((8, 781), np.float32)
    powers = np.exp(rows.astype(np.float64))
    found = result(softmax, (8, 1), [rows], rows, [781], BLOCK=1024)
    np.testing.assert_allclose(found, powers / powers.sum(1, keepdims=True), rtol=2e-6)

    # Sums of small integers are exact, whatever their order.
    a, b = (random.integers(-4, 5, shape).astype(np.float16) for shape in [(128, 96), (96, 192)])
    found = result(matmul, (2, 3), [a, b], a @ b, [192, 96], TILE=64, STEP=32)
    np.testing.assert_array_equal(found, a @ b)
    print("passed:", launch.__name__)


if __name__ == "__main__":
    start_driver()
    check(through_jit)
    check(ahead_of_time)
