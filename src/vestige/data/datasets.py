"""torch datasets and their loaders."""

import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.utils import data

from vestige.core.progress import console
from vestige.data.arrays import as_array, as_image
from vestige.data.labels import GROUP_HEADINGS, bare, read_label
from vestige.data.source import Item, Source
from vestige.data.tree import text_of
from vestige.errors import InputError, some_of

IMAGE_KEYS = ("image", "img", "pixelvalues")
LABEL_KEYS = ("label", "labels")
FIRST_COMPARED = 16
"""So many samples are read twice at once, so that most random transforms are refused before a whole pass."""
SOUNDS_RANDOM = re.compile("Rand|Aug|Jitter|Blur|Noise|Elastic|Flip|Dropout|OneOf")


def read_loader(name: str, loader: data.DataLoader, labelled: bool) -> Source:
    """A loader stands for the images that its sampler can draw: the rest were never trained on."""
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = sampler.sampler if isinstance(sampler, data.BatchSampler) else sampler
    if isinstance(loader.dataset, data.IterableDataset) or isinstance(sampler, data.DistributedSampler):
        return read_dataset(name, loader.dataset, labelled)
    if isinstance(sampler, data.RandomSampler):
        rows = list(range(len(sampler.data_source)))
    elif isinstance(sampler, data.WeightedRandomSampler):
        rows = sampler.weights.nonzero().flatten().tolist()
    else:
        with torch.random.fork_rng([]):
            rows, again = (sorted({row for drawn in sampler for row in as_array(drawn).flat}) for _ in range(2))
        if rows != again:
            raise InputError(
                f"{name} has a sampler ({type(sampler).__name__}) that draws other images in each epoch. "
                "Give the loader's dataset, or the Subset of it that was trained on."
            )
    return read_dataset(name, loader.dataset, labelled, [int(row) for row in rows])


def read_dataset(name: str, dataset: Any, labelled: bool, rows: list[int] | None = None) -> Source:
    """Reads samples that are images, `(image, label)` pairs, or mappings with `image` and `label`."""
    if rows is None and hasattr(dataset, "__len__") and not isinstance(dataset, data.IterableDataset):
        rows = list(range(len(dataset)))
    normalisation = _normalisation_of(dataset)
    if normalisation is not None:
        console.print(f"{name} normalises with mean {normalisation[0]} and std {normalisation[1]}. That is undone.")

    checksums: list[int] = []

    def items() -> Iterator[Item]:
        samples = enumerate(dataset) if rows is None else ((row, dataset[row]) for row in rows)
        for place, (index, sample) in enumerate(samples):
            where = f"{name}[{index}]"
            image, label, group = _parts_of(sample, where)
            if normalisation is not None and isinstance(image, torch.Tensor):
                mean, std = (torch.tensor(values).view(-1, 1, 1) for values in normalisation)
                image = image * std + mean
            content = as_image(image, where)
            # Every later pass must see what the first one saw, however seldom a transform strikes.
            checksum = zlib.crc32(content.tobytes())
            if place == len(checksums):
                checksums.append(checksum)
            elif checksum != checksums[place]:
                raise InputError(_why_it_changes(dataset, where))
            text = read_label(as_array(label), where) if labelled and label is not None else None
            yield Item(where, content, text, group=None if group is None else str(as_array(group)))

    for _ in range(2):
        list(itertools.islice(items(), FIRST_COMPARED))
    classes = getattr(dataset, "classes", None)
    names = None if classes is None else tuple(text_of(str(each)) for each in classes)
    return Source(name, items, names, normalisation=normalisation)


def _parts_of(sample: Any, where: str) -> tuple[Any, Any, Any]:
    """Returns a sample's image, its label and its group. The last two may be None."""
    if isinstance(sample, tuple | list):
        return sample[0], sample[1] if len(sample) > 1 else None, None
    if not isinstance(sample, Mapping):
        return sample, None, None
    values = {bare(key): value for key, value in sample.items()}

    def find(keys: Iterable[str]) -> Any:
        return next((values[key] for key in keys if key in values), None)

    image = find(IMAGE_KEYS)
    if image is None:
        raise InputError(
            f"{where} has the keys {some_of(list(sample))}. Put its image under 'image' or 'pixel_values'."
        )
    # An image processor gives a batch of one.
    is_batch = getattr(image, "ndim", 0) == 4 and len(image) == 1
    return image[0] if is_batch else image, find(LABEL_KEYS), find(GROUP_HEADINGS)


def _why_it_changes(dataset: Any, where: str) -> str:
    steps = list(dict.fromkeys(_steps_of(dataset)))
    suspects = [step for step in steps if SOUNDS_RANDOM.search(step)] or steps
    cause = f"a random transform ({some_of(suspects)})" if suspects else "a random transform or order"
    return (
        f"{where} gives other pixels each time that it is read, so the dataset has {cause}. vestige needs the images "
        "themselves: give the dataset with the transform that you evaluate with."
    )


def _steps_of(holder: Any) -> Iterator[str]:
    """Yields the names of the transforms in a dataset, or in a transform that is made of others."""
    if isinstance(holder, data.Subset):
        yield from _steps_of(holder.dataset)
    elif isinstance(holder, data.ConcatDataset):
        yield from itertools.chain.from_iterable(map(_steps_of, holder.datasets))
    else:
        steps = getattr(holder, "transform", None) if isinstance(holder, data.Dataset) else None
        steps = getattr(holder, "transforms", None) if steps is None else steps
        for step in steps if isinstance(steps, list | tuple | torch.nn.ModuleList) else filter(callable, [steps]):
            if type(step).__name__ != "Compose":
                yield getattr(step, "__name__", type(step).__name__)
            yield from _steps_of(step)


def _normalisation_of(dataset: Any) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and deviation of the torchvision `Normalize` that ends its transform."""
    while isinstance(dataset, data.Subset):
        dataset = dataset.dataset
    step: Any = getattr(dataset, "transform", None)
    while type(step).__name__ == "Compose" and step.transforms:
        step = step.transforms[-1]
    if type(step).__name__ != "Normalize" or not type(step).__module__.startswith("torchvision."):
        return None
    mean, std = (tuple(round(float(x), 6) for x in as_array(values).flat) for values in (step.mean, step.std))
    return mean, std
