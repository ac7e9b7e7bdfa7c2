"""Judges the saved pictures of several runs alike, with one new judge."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.cache import decode_all
from vestige.data.classes import classes_of
from vestige.data.geometry import Geometry
from vestige.data.images import ImageSet
from vestige.data.opening import open_source
from vestige.data.survey import survey
from vestige.errors import InputError
from vestige.inputs.loading import require_public_images
from vestige.judging.judge import JudgeSettings, train_judge
from vestige.judging.scoring import Scorer
from vestige.judging.splits import Splits
from vestige.results import Results
from vestige.results.classes import AttackResult, ClassResult
from vestige.runs.publishing import saved_pictures
from vestige.runs.temporary import TemporaryFolder
from vestige.settings import configure_owner


def judged_alike(folders: Sequence[Path], runs: Sequence[Results], private: Any, public: Any) -> list[Results]:
    """Each with only the classes that they all have, and only its attacks that drew pictures of classes."""
    last, compute = runs[-1], Compute.choose()
    channels, height, width = map(int, last.run.models[0].input.split("x"))
    geometry, surveyed = Geometry((height, width), channels), survey(open_source(private, "private", labelled=True))
    strangers, classes = (
        require_public_images(survey(open_source(public, "public", labelled=False))),
        classes_of(surveyed),
    )
    shared = set(classes.names).intersection(*({each.name for each in results.classes} for results in runs))
    if not shared:
        raise InputError(f"{surveyed.source.name} has no class that every run audited. Give their data with --private.")
    labels = {name: label for label, name in enumerate(classes.names) if name in shared}
    with TemporaryFolder() as work:
        store, seed = Store(work, Ledger()), Seed(last.run.seed)
        pictures = [_pictures(*each, labels, geometry, store) for each in zip(folders, runs, strict=True)]
        real = decode_all(surveyed, geometry, store, "Reading the private images")
        real = real.subset(classes.rows).with_labels(classes.labels).in_canonical_order()
        others = decode_all(strangers, geometry, store, "Reading the public images").in_canonical_order()
        splits = Splits.of(real, others, last.run.effort, seed)
        sizes = {f"judge.{key}": getattr(last.judge, key) for key in ("steps", "width", "largest_side")}
        chosen = configure_owner(JudgeSettings, "judge", "quick", {key: n for key, n in sizes.items() if n})
        judge = train_judge(chosen, splits.enrolled, splits.none_of_these, store, seed.child("judge"), compute)
        scorer = Scorer(judge, splits.enrolled, splits.calibration, None, [], store, compute)
        return [_rescored(results, own, labels, scorer) for results, own in zip(runs, pictures, strict=True)]


def _pictures(
    folder: Path, results: Results, labels: dict[str, int], geometry: Geometry, store: Store
) -> dict[str, ImageSet]:
    found, classes = {}, [each for each in results.classes if each.name in labels]
    for name in (name for name, attack in results.attacks.items() if attack.threat == "class" and attack.images):
        files = [(f, labels[x.name]) for x in classes if name in x.attacks for f in saved_pictures(folder, name, x)]
        if len(files) < sum(each.attacks[name].images for each in classes if name in each.attacks):
            raise InputError(f"{folder} lacks some of its reconstructions, which must be judged anew. Audit it again.")
        batches = ((pil_to_tensor(geometry.fit(Image.open(f)))[None], torch.tensor([label])) for f, label in files)
        if files:
            found[name] = ImageSet.write(store.within(str(folder), name).pixels("saved"), batches)
    if not found:
        raise InputError(
            f"{folder} has no pictures to judge anew. Audit its model again, on the same data as the others."
        )
    return found


def _rescored(results: Results, pictures: dict[str, ImageSet], labels: dict[str, int], scorer: Scorer) -> Results:
    scores = {name: scorer.score(images) for name, images in pictures.items()}

    def of_attack(name: str) -> AttackResult:
        return replace(results.attacks[name], **vars(scorer.figures(scores[name])))

    def of_class(described: ClassResult) -> ClassResult:
        attacks = {}
        for name in scores.keys() & described.attacks.keys():
            own = np.flatnonzero(pictures[name].labels == labels[described.name])
            top1, verified = (float(x[own].double().mean()) for x in (scores[name].rank == 0, scores[name].margin > 0))
            attacks[name] = replace(described.attacks[name], top1=top1, verified=verified)
        return replace(described, attacks=attacks)

    classes = [of_class(each) for each in results.classes if each.name in labels]
    return replace(results, attacks={name: of_attack(name) for name in scores}, classes=classes, controls=None)
