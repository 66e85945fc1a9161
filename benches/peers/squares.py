"""Runs Triton's softmax and matmul on square matrices of the given side, and checks the results."""

import sys

import numpy as np
from triton_kernels import Tensor, matmul, softmax, start_driver


def main(side: int) -> None:
    start_driver()
    # Sums of small integers are exact, whatever their order.
    a, b = np.random.default_rng(1).integers(-1, 2, (2, side, side)).astype(np.float32)
    shares, product = Tensor(np.zeros_like(a)), Tensor(np.zeros_like(a, np.float16))
    softmax[(side,)](Tensor(a), shares, side, BLOCK=side)
    halves = [Tensor(it.astype(np.float16)) for it in (a, b)]
    matmul[(side // 64, side // 64)](*halves, product, side, side, TILE=64, STEP=32)
    np.testing.assert_allclose(shares.read(), np.exp(a) / np.exp(a).sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(product.read(), a @ b)


main(int(sys.argv[1]))
