"""Where and in what precision the work runs."""

import gc
import math
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol, TypeVar

import joblib
import psutil
import torch
from torch import Tensor

from vestige.core import switches
from vestige.core.progress import console
from vestige.errors import InputError, summary_of
from vestige.settings import Precision

T = TypeVar("T")

# Input pixels per batch. A CPU is fastest when activations stay in cache; a GPU needs to be kept full.
PIXELS_PER_BATCH = {"cpu": 40 * 64 * 64, "gpu": 512 * 64 * 64}
# Of a generator. With what the gradient keeps, each takes about 20 bytes.
ACTIVATIONS_PER_BATCH = {"cpu": 2**25, "gpu": 2**29}
USUAL_MEMORY = 2**34
"""Of the GPU that those are for."""
EFFICIENT_ROWS = 16
MOST_ROWS = {"cpu": 256, "gpu": 2048}
MOST_HALVINGS = MOST_ROWS["gpu"].bit_length() - 1
SECONDS_OF_LOAD, SPARE_CORE = 0.3, 0.7
"""Other work counts only where it takes more than that share of a core, for so long."""
OUT_OF_MEMORY = re.compile(
    r"(MPS backend|CUDA error:|HIP error:) out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED"
    r"|Failed to allocate memory for requested buffer"
)
"""Apple's backend, CUDA's libraries and onnxruntime have no class of error for it."""


class Batched(Protocol):
    @property
    def size(self) -> tuple[int, int]: ...
    def batches(self, rows: int, device: torch.device) -> Iterator[Tensor]: ...


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype = torch.float32
    plain: bool = False
    halvings: int = 0
    """Of every batch that is free to shrink, once the device has run out of memory."""
    room: float = 1.0
    """A GPU's memory, as a multiple of the usual."""

    @classmethod
    def choose(cls, device: str = "auto", precision: Precision = "auto", plain: bool = False) -> "Compute":
        chosen = _device(device)
        if plain and precision == "bf16":
            raise InputError("--plain runs in fp32. Leave out --precision bf16.")
        bf16 = precision == "bf16" or (precision == "auto" and not plain and _has_bf16(chosen))
        return cls(chosen, torch.bfloat16 if bf16 else torch.float32, plain, room=_room_on(chosen))

    def describe(self) -> dict[str, Any]:
        precision = "bf16" if self.dtype == torch.bfloat16 else "fp32"
        return {"device": self.device.type, "precision": precision, "plain": self.plain}

    @property
    def layout(self) -> torch.memory_format:
        return torch.contiguous_format if self.plain else torch.channels_last

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def rows_per_batch(self, size: tuple[int, int], activations: int = 1) -> int:
        kind = "cpu" if self.device.type == "cpu" else "gpu"
        pixels, values = (int(self.room * each[kind]) for each in (PIXELS_PER_BATCH, ACTIVATIONS_PER_BATCH))
        rows = pixels // (size[0] * size[1])
        # A batch of very few images spends much of its time fetching the weights, which is worth some more memory.
        rows = max(rows, min(3 * rows, EFFICIENT_ROWS), 4)
        return max(min(rows, MOST_ROWS[kind], values // activations) >> self.halvings, 1)

    def batches(self, images: Batched) -> Iterator[Tensor]:
        return images.batches(self.rows_per_batch(images.size), self.device)


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether a GPU ran out of memory. Code that catches errors must pass such a one on to `backing_off`."""
    return isinstance(error, torch.OutOfMemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def as_current(device: torch.device) -> AbstractContextManager[object]:
    """Makes a CUDA device the one that `.cuda()` means."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


@contextmanager
def calling_model(device: torch.device) -> Iterator[None]:
    """Surrounds a call of the user's model, which may move tensors with `.cuda()` and flip torch's switches."""
    with as_current(device), switches.guarded():
        yield


def backing_off(compute: Compute, work: Callable[[Compute], T]) -> T:
    """Does the work on its device, and tries again with half the batch size whenever a GPU runs out of memory."""
    for halvings in range(MOST_HALVINGS + 1):
        try:
            with as_current(compute.device):
                return work(replace(compute, halvings=halvings))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            console.print("The GPU ran out of memory. Going on with smaller batches.")
        gc.collect()
        (torch.mps if compute.device.type == "mps" else torch.cuda).empty_cache()
    raise InputError(
        "The GPU has too little memory, even for one image at a time. Free it, lower a `batch` or `width` "
        "with --set, or use --device cpu."
    )


@contextmanager
def repeatable(threads: int | None) -> Iterator[None]:
    """Fixes the thread count and cuDNN's algorithms, makes fp32 mean fp32, and restores the caller's settings."""
    with switches.holding(threads or _free_cores()), torch.inference_mode(False), torch.enable_grad():
        yield


def _free_cores() -> int:
    """Within a container's quota. A thread that shares its core holds up all the others, so fewer are faster."""
    if (allowed := min(torch.get_num_threads(), joblib.cpu_count())) == 1:
        return 1
    idle = sum(1 - busy / 100 for busy in psutil.cpu_percent(SECONDS_OF_LOAD, percpu=True))
    if (free := max(int(idle + SPARE_CORE), 1)) < allowed:
        console.print(f"Using {free} of {allowed} cores, since the rest are busy. --threads fixes the count.")
    return min(free, allowed)


def _device(name: str) -> torch.device:
    if name == "auto":
        return _best_device()
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise InputError("--device mps: torch sees no Apple GPU. Use --device cpu.")
        return torch.device("mps", 0)
    kind, _, index = name.partition(":")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"--device {name}: choose cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {name}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu.")
    device = torch.device("cuda", int(index or 0))
    if fault := _fault_of(device):
        raise InputError(f"--device {name}: {fault} Or use --device cpu.")
    return device


def _best_device() -> torch.device:
    """Returns the first GPU if it works, and otherwise the CPU. It says why a GPU that is there is not used."""
    # The driver counts its GPUs even where it is too old to start CUDA, and `is_available` is then False.
    if torch.cuda.device_count():
        device = torch.device("cuda", 0)
        fault = _fault_of(device)
        if fault is None:
            _say_once(f"Using the GPU {device}, {torch.cuda.get_device_name(device)}.")
            return device
        _say_once(f"Using the CPU, because {fault}")
    elif torch.backends.mps.is_available():
        _say_once("Using the CPU. Apple's GPU is used only with --device mps.")
    elif not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
        _say_once("Using the CPU, because this build of torch has no CUDA. pytorch.org has one for NVIDIA's GPUs.")
    return torch.device("cpu")


def _fault_of(gpu: torch.device) -> str | None:
    """Tries one operation, since the driver also shows GPUs that this build of torch has no kernels for."""
    try:
        torch.ones(1, device=gpu).add(1).cpu()
    except RuntimeError as error:
        if is_out_of_memory(error):
            return "the GPU's memory is full. Free it."
        return f"torch cannot run on the GPU ({summary_of(error)}). Install a torch that suits the GPU and its driver."
    return None


@cache
def _say_once(line: str) -> None:
    console.print(line)


def _has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only hardware support counts."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def _room_on(device: torch.device) -> float:
    """A power of two. It goes by all the memory and not what is free, so that a run repeats."""
    if device.type == "cpu":
        return 1.0
    is_apple = device.type == "mps"
    memory = torch.mps.recommended_max_memory() / 2 if is_apple else torch.cuda.mem_get_info(device)[1]
    return float(2 ** math.floor(math.log2(1.15 * memory / USUAL_MEMORY)))
