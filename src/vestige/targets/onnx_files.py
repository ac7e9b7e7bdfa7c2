"""ONNX files, run by onnxruntime. They give scores or labels, and no gradient."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vestige.errors import InputError, import_extra, some_of
from vestige.targets.batch_limits import run_within
from vestige.targets.model import Metadata

INPUT_TYPES = {f"tensor({name})": kind for name, kind in (("float", "f4"), ("float16", "f2"), ("double", "f8"))}
INPUT_TYPES["tensor(uint8)"] = "u1"


class _Session:
    """onnxruntime's, which another process opens anew."""

    def __init__(self, path: Path) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        # Spinning threads would take the cores from torch between calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.opened = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self._path = path.resolve()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Session, (self._path,)


def load_onnx(path: Path) -> tuple[Callable[[Tensor], Any], Metadata]:
    session = _Session(path)
    port, *others = session.opened.get_inputs()
    if others or port.type not in INPUT_TYPES or len(port.shape) not in (2, 3, 4):
        found = some_of([f"{each.name} {each.type} {each.shape}" for each in session.opened.get_inputs()])
        raise InputError(f"{path} takes {found}. Export it with one input, a batch of images.")
    batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in port.shape)
    channels_last = len(sides) == 3 and sides[2] in (1, 3) and sides[0] not in (1, 3)
    is_bytes = INPUT_TYPES[port.type] == "u1"
    outputs = [each.name for each in session.opened.get_outputs() if each.type.startswith("tensor")]
    name, dtype = port.name, INPUT_TYPES[port.type]

    def run(images: Tensor) -> list[Tensor]:
        pixels = (images.permute(0, 2, 3, 1) if channels_last else images).numpy(force=True)
        pixels = {1: pixels.reshape(len(pixels), -1), 2: pixels[:, 0]}.get(len(sides), pixels)
        pixels = pixels.round().clip(0, 255) if is_bytes else pixels
        answers = session.opened.run(outputs, {name: np.ascontiguousarray(pixels, dtype)})
        return [torch.from_numpy(answer) for answer in answers if answer.dtype.kind in "fi" and answer.ndim]

    planes = sides[2:] + sides[:2] if channels_last else sides
    channels, height, width = [None] * 3 if len(sides) == 1 else [1, *planes][-3:]
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    size = (height, width) if height and width else None
    metadata = Metadata(size, channels, std=(1 / 255,) if is_bytes else None, file_hash=digest)
    return lambda images: run_within(batch or 1, batch, run, images), metadata
