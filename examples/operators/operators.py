"""Times one operator on square matrices, with PyTorch if it is installed and otherwise with NumPy."""

import argparse
import statistics
import sys
import time

import numpy

try:
    import torch
except ModuleNotFoundError:
    torch = None

# Each with its count of floating-point operations for matrices of side n.
OPERATORS = {
    "mm": (lambda a, b: a @ b, lambda n: 2 * n**3),
    "add": (lambda a, b: a + b, lambda n: n**2),
    "mul": (lambda a, b: a * b, lambda n: n**2),
    "relu": (lambda a, b: a.clip(0), lambda n: n**2),
}
# That of float32 allows for tensor cores, which round their inputs to 10 bits.
TOLERANCES = {"bfloat16": 2e-2, "float16": 2e-3, "float32": 2e-3, "float64": 1e-12}
CHECKED_ROWS = 64


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op", choices=OPERATORS)
    parser.add_argument("dtype", choices=TOLERANCES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--iterations", type=int, default=20)
    given = parser.parse_args()
    if not torch and (given.device != "cpu" or given.dtype == "bfloat16"):
        sys.exit(f"{given.dtype} on {given.device} needs PyTorch")
    library = torch or numpy
    print(f"{given.op} in {given.dtype} on {given.device}, with {library.__name__} {library.__version__}")

    operator, operations = OPERATORS[given.op]
    exact = numpy.random.default_rng(0).standard_normal((2, given.size, given.size))
    if torch:
        a, b = torch.from_numpy(exact).to(given.device, getattr(torch, given.dtype))
    else:
        a, b = exact.astype(given.dtype)

    def now():
        if given.device != "cpu":  # an accelerator's calls return before their work is done
            torch.get_device_module(given.device).synchronize()
        return time.perf_counter()

    def seconds():
        start = now()
        operator(a, b)
        return now() - start

    cold = seconds()
    warm = statistics.median(seconds() for _ in range(given.iterations))
    print(f"cold {cold * 1e6:.1f} us")
    print(f"warm {warm * 1e6:.1f} us, {operations(given.size) / warm / 1e12:.6g} TFLOPS")

    found = numpy.array(operator(a, b)[:CHECKED_ROWS].tolist())
    reference = operator(exact[0, :CHECKED_ROWS], exact[1] if given.op == "mm" else exact[1, :CHECKED_ROWS])
    error = numpy.linalg.norm(found - reference) / numpy.linalg.norm(reference)
    verdict = "agrees with" if error <= TOLERANCES[given.dtype] else "ERROR: differs from"
    print(f"{verdict} the reference in float64 on the CPU: relative error {error:.1e}")


if __name__ == "__main__":
    main()
