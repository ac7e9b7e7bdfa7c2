"""Finds the files that `hf:NAME_OR_FOLDER` names, on this machine or on the Hugging Face Hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vestige.errors import InputError, summary_of

INDEX = "model_index.json"
SCHEDULERS = ["scheduler_config.json", "scheduler/scheduler_config.json"]
"""Early pipelines have no subfolders."""
SAFE_WEIGHTS = "diffusion_pytorch_model.safetensors"
PICKLED_WEIGHTS = "diffusion_pytorch_model.bin"

_failures: dict[str, str] = {}
"""Why a repository could not be reached, so that this process does not wait for it again."""


def located(name: str) -> tuple[str, str | None]:
    """Splits `NAME@REVISION`. A folder's path is never split, and has no revision."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return str(folder), None
    repository, _, revision = name.partition("@")
    return repository, revision or None


def folder_with(name: str, patterns: list[str]) -> Path:
    """Returns the folder that `name` is, or downloads those of a repository's files that match the patterns."""
    source, revision = located(name)
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import snapshot_download

    with explaining_refusals():
        return Path(snapshot_download(source, revision=revision, allow_patterns=patterns))


@contextmanager
def explaining_refusals() -> Iterator[None]:
    """Says how to get into a gated or private repository. The Hub's own error has that only in its later lines."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, RepositoryNotFoundError):
            cause = cause.__cause__
        if cause is None:
            raise
        if isinstance(cause, GatedRepoError):
            advice = "The repository is gated. Accept its terms on its page on the Hub, and run `hf auth login`."
        else:
            advice = "The Hub shows no such repository. Check its name or, if it is private, run `hf auth login`."
        raise InputError(f"{cause.response.url}: {advice}") from error


def pinned_file(repository: str, file: str, commit: str) -> Path:
    """Returns a file of one commit from the cache, or else asks the Hub for it once in this process."""
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, file, revision=commit)
    if isinstance(cached, str):
        return Path(cached)
    if repository not in _failures:
        try:
            # This asks once, where a download would try a silent Hub again for minutes.
            url = hub.hf_hub_url(repository, file, revision=commit)
            hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
            return Path(hub.hf_hub_download(repository, file, revision=commit))
        except Exception as error:
            _failures[repository] = summary_of(error)
    raise InputError(
        f"{repository} cannot be downloaded ({_failures[repository]}). Put it in the Hub's cache with "
        f"`hf download {repository} {file} --revision {commit}`. With HF_HUB_OFFLINE=1, the Hub is not asked."
    )


def diffusion_files(name: str) -> tuple[Path, list[Path]]:
    """Returns a diffusion model's folder, and the files in it that are read.

    Raises `ValueError`, before any weights are fetched if it can.
    """
    index = _diffusion_folder(name, [INDEX]) / INDEX
    if not index.is_file():
        raise ValueError(f"Input should be a diffusers pipeline, which has a {INDEX}")
    parts = {key: value for key, value in json.loads(index.read_bytes()).items() if not key.startswith("_")}
    if parts.keys() != {"unet", "scheduler"} or parts["unet"] != ["diffusers", "UNet2DModel"]:
        raise ValueError("Input should be an unconditional diffusion model of pixels: a UNet2DModel and a scheduler")
    for weights in (SAFE_WEIGHTS, PICKLED_WEIGHTS):
        network = [f"{part}{file}" for part in ("", "unet/") for file in ("config.json", weights)]
        folder = _diffusion_folder(name, network + SCHEDULERS)
        files = [folder / each for each in network + SCHEDULERS if (folder / each).is_file()]
        if any(file.name == weights for file in files):
            break
    return folder, files


def _diffusion_folder(name: str, patterns: list[str]) -> Path:
    try:
        return folder_with(name, patterns)
    except InputError:
        raise
    except Exception as error:
        raise ValueError(f"Input should be a folder, or a model that can be downloaded ({summary_of(error)})") from None
