"""Finds the files of a diffusion model that `hf:NAME_OR_FOLDER` names."""

import json
from pathlib import Path

from vestige.errors import summary_of

INDEX = "model_index.json"
PATTERNS = [
    *(f"{part}{name}" for part in ("", "unet/") for name in ("config.json", "diffusion_pytorch_model.safetensors")),
    *(f"{part}scheduler_config.json" for part in ("", "scheduler/")),
]
"""Early pipelines have no subfolders."""


def diffusion_files(name: str) -> tuple[Path, list[Path]]:
    """Its folder, and the files that are read. Raises `ValueError`, before any weights are fetched if it can."""
    index = _folder(name, [INDEX]) / INDEX
    if not index.is_file():
        raise ValueError(f"Input should be a diffusers pipeline, which has a {INDEX}")
    parts = {key: value for key, value in json.loads(index.read_bytes()).items() if not key.startswith("_")}
    if parts.keys() != {"unet", "scheduler"} or parts["unet"] != ["diffusers", "UNet2DModel"]:
        raise ValueError("Input should be an unconditional diffusion model of pixels: a UNet2DModel and a scheduler")
    folder = _folder(name, PATTERNS)
    return folder, [folder / each for each in PATTERNS if (folder / each).is_file()]


def _folder(name: str, patterns: list[str]) -> Path:
    if (local := Path(name).expanduser()).is_dir():
        return local
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:
        raise ValueError(f"Input should be a folder, or a model that can be downloaded ({summary_of(error)})") from None
