"""A pretend GPU: `with fake_gpu():` makes "cuda:N" work on a CPU, and raises where CUDA would.

The data stays in host memory. A mark on each storage says which GPU it is "on", so views share it. A
TorchFunctionMode answers `.device` from the mark, moves marks through every call, and refuses what CUDA refuses.
It also refuses what Apple's GPUs lack: float64, and the factorisations of a matrix.
"""

import contextlib
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
MAY_MIX = {"copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type", "__set__", "backward", "_parse_to"}
APPLE_LACKS = {"linalg_qr", "linalg_eigh", "linalg_svd"}
CURRENT = [0]
"""The last is the GPU that "cuda" means."""
RealGenerator, real_autocast = torch.Generator, torch.autocast


def gpu(device):
    """None for the host."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return None
    return torch.device("cuda", CURRENT[-1] if device.index is None else device.index)


@contextlib.contextmanager
def as_current(device):
    CURRENT.append(gpu(device).index)
    try:
        yield
    finally:
        CURRENT.pop()


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def place_of(tensor):
    return getattr(storage_of(tensor), "fake_gpu", None)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def put(value, place):
    for tensor in tensors_in(value):
        storage_of(tensor).fake_gpu = place
    return value


class Generator(RealGenerator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = gpu(device)

    device = property(lambda self: self.place or CPU)


class FakeGpu(TorchFunctionMode):
    def __init__(self, has_fp64):
        super().__init__()
        self.has_fp64 = has_fp64

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name
        own = place_of(args[0]) if args and isinstance(args[0], Tensor) else None
        if own and name in ("device", "is_cuda", "is_cpu"):
            return {"device": own, "is_cuda": True, "is_cpu": False}[name]
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, own, *args, **kwargs)
        if own and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {own} device type tensor to numpy. Use Tensor.cpu() first.")
        if own and name == "numpy":
            return func(*args, **kwargs).copy()
        if name == "grad" and func is torch.autograd.grad:
            grads = func(*args, **kwargs)
            return tuple(put(grad, place_of(of)) for grad, of in zip(grads, tensors_in(args[1]), strict=True))
        if name in MAY_MIX:
            return func(*args, **kwargs)
        given = tensors_in((args, kwargs))
        if name in ("__getitem__", "__setitem__"):  # A GPU tensor takes indices from the host, and not the reverse.
            indices = [t for t in tensors_in(args[1]) if place_of(t) and t.ndim]
            given = [args[0], *indices, *(tensors_in(args[2:]) if tensors_in(args[1]) else ())]
        is_in_place = name.endswith("_") and not name.endswith("__")
        with torch._C.DisableTorchFunction():  # Otherwise, a host scalar goes with any device.
            places = {place_of(t) for t in given if place_of(t) or t.ndim or (is_in_place and t is given[0])}
        if len(places) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {places} in {name}")
        place = next(iter(places), None)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            place, kwargs["device"] = gpu(kwargs["device"]), CPU
            if name in ("as_tensor", "asarray") and given and place_of(given[0]) != place:
                args = (args[0].clone(), *args[1:])
        if (rng := kwargs.get("generator")) is not None and getattr(rng, "place", None) != place:
            raise RuntimeError(f"Expected a {place or CPU} generator but found {rng.device} in {name}")
        if place and name.startswith("_fused_adam"):  # CUDA's kernel insists on this, and the CPU's does not.
            for group in zip(*args[:4], strict=True):
                if (
                    len({(t.dtype, *(s for s, n in zip(t.stride(), t.shape, strict=True) if n != 1)) for t in group})
                    > 1
                ):
                    raise RuntimeError("params, grads and moments must have same dtype, device, and layout")
        if place and name in APPLE_LACKS:
            raise NotImplementedError(f"The operator {name} is not currently implemented for the MPS device")
        result = func(*args, **kwargs)
        if place and name == "double" and not self.has_fp64:
            raise TypeError("Apple's GPUs have no float64")
        return put(result, place) if place else result

    def move(self, name, own, tensor, *args, **kwargs):
        if name in ("cpu", "cuda"):
            args = (args[0] if args and args[0] is not None else name,)
        if args and isinstance(args[0], Tensor):
            args = (place_of(args[0]) or CPU, args[0].dtype, *args[1:])
        device = kwargs.pop("device", None)
        if args and not isinstance(args[0], torch.dtype):
            device, *args = args
        place = own if device is None else gpu(device)
        moved = tensor.to(CPU, *args, **kwargs)
        if place and moved.dtype == torch.float64 and not self.has_fp64:
            raise TypeError("Apple's GPUs have no float64")
        return put(moved.clone() if place != own else moved, place)


class autocast(real_autocast):
    """With the CPU's list of operations, which is not quite CUDA's."""

    def __init__(self, device_type, *args, **kwargs):
        super().__init__("cpu", *args, **kwargs)


@contextlib.contextmanager
def fake_gpu(count=2, capability=(7, 5), memory=2**34, has_fp64=False):
    """From capability 8 on, `auto` is bf16. The GPUs draw from the host's global generator."""
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: count,
        "mem_get_info": lambda device=None: (memory, memory),
        "current_device": lambda: CURRENT[-1],
        "device": as_current,
        "get_device_name": lambda device=None: "Pretend",
        "get_device_capability": lambda device=None: capability,
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda device: torch.get_rng_state(),
        "set_rng_state": lambda state, device: None,
        "default_generators": [torch.default_generator] * count,
    }
    with (
        patch.multiple(torch.cuda, **cuda),
        patch.multiple(torch, Generator=Generator, autocast=autocast),
        patch.object(torch.accelerator, "current_accelerator", lambda check_available=False: None),
        FakeGpu(has_fp64),
    ):
        yield
