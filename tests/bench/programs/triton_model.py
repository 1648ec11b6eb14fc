"""Twenty kernels of a language model, each launched once. Prints the seconds to the last launch.

With --digests it runs on a real GPU through PyTorch, and prints a digest of each result. Without,
it needs neither: its tensors are addresses, for a stand-in driver, and its timer is made up.
"""

import hashlib
import sys
import time

import triton
import triton.language as tl

IS_REAL = "--digests" in sys.argv
N, BLOCK = 256, 256


def timer(call, quantiles):
    call()
    return [1.0] * len(quantiles)


def tuned(configs):
    # Triton's warm cache then holds the results, as a package does.
    return triton.autotune(configs, ["n"], cache_results=True, do_bench=None if IS_REAL else timer)


@triton.jit
def row(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    return at, tl.load(x + at).to(tl.float32)


@triton.jit
def residual(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    tl.store(out + at, v + tl.load(w + at))


@triton.jit
def gelu(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    tl.store(out + at, 0.5 * v * (1 + tl.erf(v * 0.70710678)))


@triton.jit
def swiglu(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    tl.store(out + at, v * tl.sigmoid(v) * tl.load(w + at))


@triton.jit
def dropout(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    tl.store(out + at, tl.where(tl.rand(7, at) > 0.1, v / 0.9, 0))


@triton.jit
def softmax(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    e = tl.exp(v - tl.max(v, 0))
    tl.store(out + at, e / tl.sum(e, 0))


@triton.jit
def softmax_backward(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    grad = tl.load(w + at)
    tl.store(out + at, v * (grad - tl.sum(v * grad, 0)))


@triton.jit
def layer_norm(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    v -= tl.sum(v, 0) / n
    tl.store(out + at, v * tl.rsqrt(tl.sum(v * v, 0) / n + 1e-5) * tl.load(w + at % n))


@triton.jit
def rms_norm(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    tl.store(out + at, v * tl.rsqrt(tl.sum(v * v, 0) / n + 1e-6) * tl.load(w + at % n))


@triton.jit
def rotary(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    angle = tl.program_id(0) * tl.exp(-9.21 * (at % n // 2) / n)
    other = tl.load(x + (at ^ 1)) * (at % 2 * 2 - 1)
    tl.store(out + at, v * tl.cos(angle) + other * tl.sin(angle))


@triton.jit
def cross_entropy(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    top = tl.max(v, 0)
    log_p = v - top - tl.log(tl.sum(tl.exp(v - top), 0))
    tl.store(out + tl.program_id(0), -tl.sum(log_p * tl.load(w + at), 0))


@triton.jit
def argmax(x, w, out, n, BLOCK: tl.constexpr):
    _, v = row(x, n, BLOCK)
    tl.store(out + tl.program_id(0), tl.argmax(v, 0).to(tl.float32))


@triton.jit
def sort(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    tl.store(out + at, tl.sort(v))


@triton.jit
def cumsum(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    tl.store(out + at, tl.cumsum(v, 0))


@triton.jit
def quantize(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    step = tl.max(tl.abs(v), 0) / 127
    tl.store(out + at, (v / step).to(tl.int8) * step)


@triton.jit
def embedding(x, w, out, n, BLOCK: tl.constexpr):
    token = tl.abs(tl.load(x + tl.program_id(0)) * 50).to(tl.int32) % n
    i = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0) * n + i, tl.load(w + token * n + i))


@triton.jit
def transpose(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    tl.store(out + at % n * n + at // n, v)


@triton.jit
def adam(x, w, out, n, BLOCK: tl.constexpr):
    at, grad = row(x, n, BLOCK)
    tl.store(out + at, tl.load(w + at) - 1e-4 * grad / (tl.sqrt(0.001 * grad * grad) + 1e-8))


@triton.jit
def causal_convolution(x, w, out, n, BLOCK: tl.constexpr):
    at, v = row(x, n, BLOCK)
    for back in tl.static_range(1, 4):
        v += tl.load(x + at - back, at % n >= back, 0) * tl.load(w + back)
    tl.store(out + at, v)


@tuned([triton.Config({"M": m, "K": k}, num_stages=3) for m in (64, 128) for k in (32, 64)])
@triton.jit
def matmul(x, w, out, n, M: tl.constexpr, K: tl.constexpr):
    i, j = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * M + tl.arange(0, M)
    total = tl.zeros((M, M), tl.float32)
    for start in range(0, n, K):
        k = start + tl.arange(0, K)
        left = tl.load(x + i[:, None] * n + k[None, :])
        total = tl.dot(left, tl.load(w + k[:, None] * n + j[None, :]), total)
    tl.store(out + i[:, None] * n + j[None, :], total)


@tuned([triton.Config({"M": m}, num_stages=2) for m in (64, 128)])
@triton.jit
def attention(x, w, out, n, M: tl.constexpr):
    i, d = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * 64 + tl.arange(0, 64)
    query = tl.load(x + i[:, None] * n + d[None, :])
    top, weight = tl.full((M,), -float("inf"), tl.float32), tl.zeros((M,), tl.float32)
    total = tl.zeros((M, 64), tl.float32)
    for start in range(0, n, 64):
        at = (start + tl.arange(0, 64))[:, None] * n + d[None, :]
        score = tl.dot(query, tl.trans(tl.load(w + at))) * 0.125
        new_top = tl.maximum(top, tl.max(score, 1))
        p, decay = tl.exp(score - new_top[:, None]), tl.exp(top - new_top)
        total = tl.dot(p.to(tl.float16), tl.load(x + at), total * decay[:, None])
        top, weight = new_top, weight * decay + tl.sum(p, 1)
    tl.store(out + i[:, None] * n + d[None, :], total / weight[:, None])


class Address:
    dtype = tl.float16

    def data_ptr(self):
        return 0x1000


def main():
    x = w = out = Address()
    if IS_REAL:
        import torch

        torch.manual_seed(0)
        x, w, out = (torch.randn(N, N, device="cuda").half() for _ in range(3))
    by_row = [residual, gelu, swiglu, dropout, softmax, softmax_backward, layer_norm, rms_norm]
    by_row += [rotary, cross_entropy, argmax, sort, cumsum, quantize, embedding, transpose, adam]
    launches = [(kernel[(N,)], {"BLOCK": BLOCK}) for kernel in [*by_row, causal_convolution]]
    launches.append((matmul[lambda meta: (N // meta["M"], N // meta["M"])], {}))
    launches.append((attention[lambda meta: (N // meta["M"], N // 64)], {}))
    started = time.perf_counter()
    for launch, constants in launches:
        launch(x, w, out, N, **constants)
        if IS_REAL:
            print(hashlib.sha256(bytes(out.view(torch.uint8).flatten().tolist())).hexdigest())
    if not IS_REAL:
        print(time.perf_counter() - started)


main()
