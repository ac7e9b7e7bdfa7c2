"""Times vestige beside `--plain`, on the same weights and batch. Run it on an idle machine.

    python benchmarks/speed.py [--device cuda] [WORD...]

With words, it runs only the cases whose title has one of them.
"""

import argparse
import math
import multiprocessing
import resource
import statistics
import time
from functools import partial

import speed_cases as cases
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from vestige.core.allocator import keep_freed_memory
from vestige.core.compute import Compute, repeatable
from vestige.core.progress import console
from vestige.core.rng import Seed

ROUNDS = 5
CASES = {
    "KEDMI step": cases.kedmi_step,
    **{
        f"IF-GMI step, {generator} generator, stage {stage}": partial(
            cases.ifgmi_step, generator=generator, stage=stage
        )
        for generator in cases.GENERATORS
        for stage in range(4)
    },
    "SimBA query": cases.simba_query,
    "KEDMI's GAN, training step": cases.gan_step,
    "Quick audit of digits": cases.whole_audit,
}


def seconds_of(works, device, rounds=ROUNDS):
    """The median of each. They take turns, since a machine's speed drifts."""

    def timed(work):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    times = [[timed(work) for work in works] for _ in range(rounds + (rounds > 1))]  # The first only warms up.
    return [statistics.median(own) for own in zip(*times[-rounds:], strict=True)]


def product_rate(compute):
    """Operations a second. On a CPU, torch has two libraries for products, and this takes the faster."""
    side = 8192 if compute.device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=compute.device, dtype=compute.dtype)
    forms = [matrix, matrix.to_mkldnn()] if matrix.is_cpu and torch.backends.mkldnn.is_available() else [matrix]
    return 2 * side**3 / min(seconds_of([partial(F.linear, form, form) for form in forms], compute.device, 15))


def convolving(x, weight, made, stride, padding, transposed):
    """Operations of one pass, without the products that meet padding or are cropped away."""
    large, small = (made, x) if transposed else (x, made)
    taps = (
        sum(0 <= at * step - pad + tap < side for at in range(count) for tap in range(kernel))
        for side, count, kernel, step, pad in zip(large[2:], small[2:], weight[2:], stride, padding, strict=True)
    )
    return 2 * x[0] * weight[0] * weight[1] * math.prod(taps)


def needed_operations(case, device):
    def forward(x, weight, bias, stride, padding, dilation, transposed, *_, out_shape):
        return convolving(x, weight, out_shape, stride, padding, transposed)

    def backward(slope, x, weight, bias, stride, padding, dilation, transposed, extra, groups, wanted, out_shape):
        return sum(wanted[:2]) * convolving(x, weight, slope, stride, padding, transposed)

    work, steps = case(Compute.choose(device, plain=True))
    formulas = {torch.ops.aten.convolution: forward, torch.ops.aten.convolution_backward: backward}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        work()
    return counter.get_total_flops() / steps


def started(case, device, mode):
    return seeded(case, Compute.choose(device, "bf16" if mode == "bf16" else "fp32", mode == "plain"))


def step_times(case, device, modes):
    works, steps = zip(*(started(case, device, mode) for mode in modes), strict=True)
    times = seconds_of(works, torch.device(device), 1 if case is cases.whole_audit else ROUNDS)
    return [seconds / count for seconds, count in zip(times, steps, strict=True)]


def peak_memory(case, device, mode):
    started(case, device, mode)[0]()
    if device != "cpu":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def rates(device):
    modes = dict.fromkeys(("fp32", Compute.choose(device).describe()["precision"]))
    return {mode: product_rate(Compute.choose(device, mode)) for mode in modes}


def seeded(function, *arguments):
    console.quiet = True
    with repeatable(None), Seed(0).as_global():
        return function(*arguments)


def apart(function, *arguments):
    """In a process of its own, which has its own peak memory."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(seeded, (function, *arguments))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("words", nargs="*")
    given = parser.parse_args()
    keep_freed_memory()
    rate = apart(rates, given.device)
    print("Matrix products:", ", ".join(f"{value / 1e9:,.0f} GFLOP/s in {mode}" for mode, value in rate.items()))
    print("\n| | Precision | `--plain` | vestige | Ratio | Peak memory | Of the product rate |\n|" + "---|" * 7)
    for title, case in CASES.items():
        is_usual = given.device != "cpu" or "FFHQ" not in title
        if not (any(word in title for word in given.words) if given.words else is_usual):
            continue
        operations = None if case is cases.whole_audit else apart(needed_operations, case, given.device)
        modes = ["fp32"] if case is cases.simba_query else list(rate)
        plain, *tuned = apart(step_times, case, given.device, ["plain", *modes])
        plain_memory = apart(peak_memory, case, given.device, "plain")
        for mode, seconds in zip(modes, tuned, strict=True):
            memory = apart(peak_memory, case, given.device, mode)
            times = (f"{each:.3g} s" if each >= 1 else f"{each * 1000:.3g} ms" for each in (plain, seconds))
            cells = [title, mode, *times, f"{plain / seconds:.1f}×"]
            cells.append(f"{memory / 2**30:.2f} GiB, from {plain_memory / 2**30:.2f}")
            cells.append(f"{operations / seconds / rate[mode]:.0%}" if operations else "")
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
