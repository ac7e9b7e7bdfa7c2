"""torch datasets and their loaders."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import data

from vestige.core.progress import console
from vestige.data.arrays import as_array, as_image
from vestige.data.labels import read_label
from vestige.data.source import Item, Source
from vestige.data.tree import text_of
from vestige.errors import InputError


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
    """Samples are images, `(image, label)` pairs, or mappings with `image` and `label`."""
    if rows is None and hasattr(dataset, "__len__") and not isinstance(dataset, data.IterableDataset):
        rows = list(range(len(dataset)))
    normalisation = _normalisation_of(dataset)
    if normalisation is not None:
        console.print(f"{name} normalises with mean {normalisation[0]} and std {normalisation[1]}. That is undone.")

    def items() -> Iterator[Item]:
        for index, sample in enumerate(dataset) if rows is None else ((row, dataset[row]) for row in rows):
            if isinstance(sample, Mapping):
                sample = sample.get("image", sample.get("img")), sample.get("label", sample.get("labels"))
            image, label = (*sample, None)[:2] if isinstance(sample, tuple | list) else (sample, None)
            where = f"{name}[{index}]"
            if normalisation is not None and isinstance(image, torch.Tensor):
                mean, std = (torch.tensor(values).view(-1, 1, 1) for values in normalisation)
                image = image * std + mean
            text = read_label(as_array(label), where) if labelled and label is not None else None
            yield Item(where, as_image(image, where), text)

    classes = getattr(dataset, "classes", None)
    names = None if classes is None else tuple(text_of(str(each)) for each in classes)
    return Source(name, items, names, normalisation=normalisation)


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
