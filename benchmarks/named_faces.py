"""How often a face recogniser names each attack's pictures of LFW-62, for docs/results.md.

    python benchmarks/named_faces.py lfw64.zip mobilefacenet.onnx OUT ATTACK... [--seeds 0 1 2] [--model cnn]
        [--prior FILE] [--images N]

The attacks run through `vestige.invert` with nothing else set. The recogniser has no part in them. Each attack's
lead is over the first, and paired by class.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from verdicts import PEOPLE, part, read

import vestige
from vestige.extractors.loading import load_extractor
from vestige.metrics.verifier import class_centres
from vestige.targets.classifier import build_helper
from vestige.targets.loading import load_model
from vestige.targets.model import Metadata

IMAGENET = Metadata(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
MODELS = {"cnn": {}, "resnet18": {"pretrained": "timm:resnet18.a1_in1k", "epochs": 15, "rate": 0.003}}
LOOKALIKES = 5


def as_tensor(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


@torch.no_grad()
def namer(file, private):
    """Returns a function that gives, for as many pictures of each class in turn, the share that each class is named."""
    real = as_tensor(private["images"][~private["split"]])
    look = load_extractor(file, real[:12], given=IMAGENET).look

    def features(images):
        return F.normalize(torch.cat([look(batch)[1] for batch in images.split(50)]))

    centres = class_centres(features(real), torch.from_numpy(private["labels"][~private["split"]]))

    def named(images):
        answers = (features(images) @ centres.T).argmax(1).view(PEOPLE, -1)
        return (answers == torch.arange(PEOPLE)[:, None]).double().mean(1).numpy()

    return named


@torch.no_grad()
def lookalikes(folder, public):
    images = as_tensor(public)
    model = build_helper(load_model(folder), images[:12])
    logits = torch.cat([model(batch) for batch in images.split(50)])
    return images[(logits - logits.mean(1, keepdim=True)).T.topk(LOOKALIKES).indices.flatten()]


def spread(images):
    """The deviation of a pixel between one class's pictures."""
    return float(images.unflatten(0, (PEOPLE, -1)).std(1, correction=0).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "recogniser", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("attacks", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--model", choices=MODELS, default="cnn")
    parser.add_argument("--prior")
    parser.add_argument("--images", type=int)
    given = parser.parse_args()
    images, people = read(given.data)
    private = part(images, people, 0, PEOPLE)
    public = images[people >= PEOPLE]
    model = given.out / given.model
    if not model.exists():
        print(
            f"Accuracy: {vestige.train(private, arch=given.model, out=model, **MODELS[given.model]).test_accuracy:.3f}"
        )
    named = namer(given.recogniser, private)
    real = as_tensor(private["images"][private["split"]])
    print(f"Held-out photos: {named(real).mean():.2f}, spread {spread(real):.3f}")
    print(f"Look-alikes: {named(lookalikes(model, public)).mean():.2f}", flush=True)

    shares = {attack: [] for attack in given.attacks}
    for seed in given.seeds:
        for attack in given.attacks:
            start = time.perf_counter()
            found = vestige.invert(
                model,
                public=None if given.prior else public,
                prior=given.prior,
                attack=attack,
                seed=seed,
                settings={f"{attack}.images": given.images} if given.images else {},
                out=given.out / f"{given.model}-{Path(given.prior or 'own').stem}-{seed}",
            )
            seconds = time.perf_counter() - start
            shares[attack].append(named(found.images))
            figures = f"{shares[attack][-1].mean():.2f}, spread {spread(found.images):.3f}, {seconds:.0f} s"
            print(f"{attack}, seed {seed}: {figures}", flush=True)
    for attack, own in shares.items():
        leads = np.mean(own, 0) - np.mean(shares[given.attacks[0]], 0)
        margin = stats.t.isf(0.025, PEOPLE - 1) * stats.sem(leads)
        print(f"{attack}: {np.mean(own):.2f}; lead {leads.mean():.2f} ± {margin:.2f}")


if __name__ == "__main__":
    main()
