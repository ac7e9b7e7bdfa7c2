"""ONNX files, run by onnxruntime. They give scores or labels, and no gradient."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vestige.core.progress import console
from vestige.errors import InputError, import_extra, some_of
from vestige.targets.batch_limits import run_within
from vestige.targets.model import Metadata

INPUT_TYPES = {"float": "f4", "float16": "f2", "double": "f8", "uint8": "u1", "int32": "i4", "int64": "i8"}
ON_GPU = "CUDAExecutionProvider"
# The protobuf entry that names a file of weights: the key, and then the name's length as a varint.
EXTERNAL_FILE = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


class _Session:
    """Holds onnxruntime's session, which another process opens anew."""

    def __init__(self, path: Path, gpu: int | None = None) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        # Spinning threads would take the cores from torch between calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        is_installed = ON_GPU in runtime.get_available_providers()
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu is not None and is_installed:
            providers.insert(0, (ON_GPU, {"device_id": gpu, "use_tf32": 0}))
        self.opened = runtime.InferenceSession(str(path), options, providers=providers)
        self._path = path.resolve()
        self._gpu = gpu
        if gpu is None:
            return
        # onnxruntime falls back on the CPU by itself when the GPU's provider cannot start.
        if ON_GPU in self.opened.get_providers():
            console.print(f"{path.name} runs on cuda:{gpu}.")
        elif is_installed:
            console.print(f"{path.name} runs on the CPU, because onnxruntime-gpu cannot start its CUDA libraries.")
        else:
            console.print(f"{path.name} runs on the CPU. For the GPU, install onnxruntime-gpu in place of onnxruntime.")

    def near(self, images: Tensor) -> "_Session":
        """Returns a session for the images' GPU, if they are on one."""
        gpu = images.device.index if images.is_cuda else None
        return self if gpu == self._gpu else _Session(self._path, gpu)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Session, (self._path,)


class _Program:
    """Takes NCHW batches of any length, whatever the file's one input wants."""

    def __init__(self, session: _Session, path: Path) -> None:
        ports = session.opened.get_inputs()
        kind = ports[0].type.removeprefix("tensor(").removesuffix(")")
        shape = [side if isinstance(side, int) and side > 0 else None for side in ports[0].shape]
        self._is_unbatched = _is_one_image(shape, [each.shape for each in session.opened.get_outputs()])
        self._batch, *sides = [1, *shape] if self._is_unbatched else shape
        # An axis of length one says nothing of the layout. Of the others, one is a flat image, and two are a grey one.
        long_sides = [side for side in sides if side != 1]
        if len(ports) > 1 or kind not in INPUT_TYPES or len(long_sides) not in (1, 2, 3):
            found = some_of([f"{each.name} {each.type} {each.shape}" for each in ports])
            raise InputError(f"{path} takes {found}. Export it with one input, a batch of images as floats.")
        self._session = session
        self._path = path
        self._port = ports[0].name
        self.dtype = np.dtype(INPUT_TYPES[kind])
        self._is_tried = self._batch is not None
        self._long_axes = len(long_sides)
        self._unit_axes = tuple(axis for axis, side in enumerate(sides, 1) if side == 1)
        self._channels_last = len(long_sides) == 3 and long_sides[2] == 3 and long_sides[0] != 3
        planes = long_sides[2:] + long_sides[:2] if self._channels_last else long_sides
        self.shape: Sequence[int | None] = [None] * 3 if len(planes) == 1 else [1, *planes][-3:]

    def __call__(self, images: Tensor) -> Any:
        self._session = self._session.near(images)
        if not self._is_tried:
            self._batch, self._is_tried = None if self._takes_two(images[:1]) else 1, True
        return run_within(self._batch or 1, self._batch, self._run, images)

    def _takes_two(self, image: Tensor) -> bool:
        """A traced model may declare a free batch, and still reshape to the one image that it was traced with."""
        self._run(image)
        try:
            return any(len(answer) == 2 for answer in self._run(torch.cat([image, image])) if answer.ndim)
        except Exception:  # onnxruntime's errors have no common base.
            return False

    def _run(self, images: Tensor) -> list[Tensor]:
        pixels = (images.permute(0, 2, 3, 1) if self._channels_last else images).numpy(force=True)
        if self._long_axes < 3:
            pixels = pixels.reshape(len(pixels), -1) if self._long_axes == 1 else pixels.squeeze(1)
        pixels = np.expand_dims(pixels, self._unit_axes)
        pixels = pixels if self.dtype.kind == "f" else pixels.round().clip(0, 255)
        feed = {self._port: np.ascontiguousarray(pixels[0] if self._is_unbatched else pixels, self.dtype)}
        answers = [array for answer in self._session.opened.run(None, feed) for array in _arrays_in(answer)]
        if len(images) == 1:
            answers = [answer if answer.shape[:1] == (1,) else answer[None] for answer in answers]
        floats = [torch.from_numpy(answer) for answer in answers if answer.dtype.kind == "f" and answer.ndim]
        whole = [answer for answer in answers if answer.dtype.kind in "biu" and answer.ndim]
        if not floats and not any(answer.size == len(images) for answer in whole):
            raise InputError(f"{self._path} gives neither floats nor a class index. Export it to give floats.")
        return floats + [torch.from_numpy(answer.astype(np.int64)) for answer in whole]


def _is_one_image(shape: Sequence[int | None], output_shapes: Sequence[Sequence[Any]]) -> bool:
    """Says whether an input of this shape has no axis for the batch."""
    if all(side == 1 for side in shape[1:]):
        return True
    if len(shape) != 3 or shape[0] == 1:
        return False
    if shape[0] is None:  # A free first axis is the batch, unless the width is as free as the height.
        return shape[2] == 3 or (shape[1] is None and shape[2] == 1)
    answers_in_rows = any(len(each) > 1 and each[0] == shape[0] for each in output_shapes)
    return shape[2] == 3 or ((shape[0] == 3 or shape[2] == 1) and not answers_in_rows)


def load_onnx(path: Path) -> tuple[Callable[[Tensor], Any], Metadata]:
    program = _Program(_Session(path), path)
    channels, height, width = program.shape
    size = (height, width) if height and width else None
    std = None if program.dtype.kind == "f" else (1 / 255,)
    return program, Metadata(size, channels, std=std, file_hash=_hash_with_weights(path))


def _arrays_in(answer: Any) -> list[np.ndarray]:
    """A tensor, a sequence of them, or scikit-learn's map from class to score for each image."""
    if not isinstance(answer, list):
        return [np.asarray(answer)]
    if answer and isinstance(answer[0], dict):
        return [np.array([[row[key] for key in sorted(row)] for row in answer], np.float32)]
    return answer


def _hash_with_weights(path: Path) -> str:
    content, names = path.read_bytes(), set()
    for entry in EXTERNAL_FILE.finditer(content):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))
        names.add(content[entry.end() : entry.end() + length].decode())
    digest = hashlib.sha256(content)
    # A note in the model's metadata may have the same key.
    for weights in filter(Path.is_file, (path.parent / name for name in sorted(names))):
        with weights.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
