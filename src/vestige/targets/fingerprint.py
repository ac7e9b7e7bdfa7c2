"""What tells one model from another, so that stored work never serves the wrong one."""

import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from vestige.core.digests import identity_of
from vestige.core.user_code import hashes_with_imports, is_users

PLAIN = int, float, bool, str, torch.dtype, type(None)
SHOW_NO_VALUES = frozenset(
    ("__get__", "__len__", "__setitem__", "dim", "is_contiguous", "is_floating_point", "numel", "size", "stride")
)
"""Methods that return no tensor, and yet give Python none of a tensor's values."""


class _Exits(TorchFunctionMode):
    """Notes whether a tensor's values reach Python, as by `numpy`, `tolist` or an `if`."""

    is_taken = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and isinstance(args[0], Tensor) and getattr(func, "__name__", "") not in SHOW_NO_VALUES:
            self.is_taken |= not any(isinstance(each, Tensor) for each in _pytree.tree_leaves(result))
        return result


class Trace(TorchDispatchMode):
    """Records what a call ran: torch's operations with their constants and weights, and the user's own Python."""

    def __init__(self, network: Callable[..., Any], inputs: Tensor) -> None:
        super().__init__()
        self.operations: list[tuple[str, list[object]]] = []
        self.is_complete = isinstance(network, nn.Module)
        """Whether the record fixes every answer. It does not where values leave torch, or come from outside it."""
        self._codes: dict[CodeType, None] = {}
        own = _tensors_of(network) if isinstance(network, nn.Module) else []
        self._weights = [digest_of(own)]
        # The tensors are kept, so that no later one takes an address that is already known.
        self._known = {_address(tensor): tensor for tensor in (inputs, *own)}
        is_profiled = sys.getprofile() is not None
        if not is_profiled:
            sys.setprofile(self._note_call)
        try:
            with _Exits() as exits, self:
                network(inputs)
            self.is_complete &= not exits.is_taken
        finally:
            if not is_profiled:
                sys.setprofile(None)
            self._known.clear()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = _pytree.tree_leaves((args, kwargs))
        # What is lifted comes from outside torch, and may be a computed array whose last bits vary.
        new = [each for each in given if isinstance(each, Tensor) and _address(each) not in self._known]
        if new and (func is not torch.ops.aten.lift_fresh.default or new[0].ndim == 0):
            self._weights.append(digest_of(new))
        elif new or func.namespace != "aten":
            self.is_complete = False
        self.operations.append((str(func), [repr(each) for each in given if isinstance(each, PLAIN)]))
        result = func(*args, **(kwargs or {}))
        self._known |= {_address(each): each for each in _pytree.tree_leaves((new, result)) if isinstance(each, Tensor)}
        return result

    def _note_call(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            self._codes[frame.f_code] = None

    def digest(self) -> str:
        paths = {name: Path(name).resolve() for name in {code.co_filename for code in self._codes}}
        codes = [c for c in self._codes if is_users(paths[c.co_filename]) and not c.co_filename.startswith("<frozen")]
        files = {path for code in codes if (path := paths[code.co_filename]).is_file()}
        # A notebook's functions have no file. Generated ones, in angle brackets, run only until they are cached.
        lasting = (code for code in codes if code.co_filename not in ("<string>", "<lambda>"))
        others = [_described(code) for code in lasting if code.co_name != "<module>"]  # An import runs only once.
        return identity_of(self.operations, self._weights, hashes_with_imports(files), sorted(others))


def _described(code: CodeType) -> str:
    return repr((code.co_code, code.co_names, [each for each in code.co_consts if isinstance(each, PLAIN)]))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _tensors_of(network: nn.Module) -> list[Tensor]:
    return [value for value in _pytree.tree_leaves(dict(network.state_dict())) if isinstance(value, Tensor)]


def weights_digest(network: nn.Module) -> str:
    return digest_of(_tensors_of(network))


def digest_of(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        digest.update(tensor.detach().float().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()
