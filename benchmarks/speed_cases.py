"""The work that speed.py times. Each case takes a `Compute`, and gives a function and how many steps that takes."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torchvision.models import resnet18, resnet152

import vestige
from vestige.attacks.gmi import GanObjective
from vestige.attacks.ifgmi import IfGmi
from vestige.attacks.kedmi import Kedmi
from vestige.attacks.ppa import PreparedPool
from vestige.attacks.zhou import BATCHES_SEARCHED_AT_ONCE
from vestige.commands.train import train_model
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.digits import read_digits
from vestige.data.geometry import Geometry
from vestige.data.images import ImageSet, to_pixels
from vestige.nets.small_cnns import cnn3
from vestige.ops.search import Search
from vestige.ops.simba import simba
from vestige.options import TrainOptions
from vestige.priors.adapters import Framed
from vestige.priors.base import State
from vestige.priors.dcgan.frozen import DcganPrior
from vestige.priors.dcgan.network import Dcgan, DcganShape
from vestige.priors.dcgan.training import GanSettings, SoftLabels, train_gan
from vestige.priors.stylegan2.frozen import StyleGanPrior
from vestige.priors.stylegan2.network import Shape, StyleGan2
from vestige.settings import configure_owner
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model
from vestige.targets.target import Target
from vestige.targets.tuning import tune

CLASSES, KEDMI_BATCH, IFGMI_BATCH = 62, 32, 16
PAPERS_GAN = DcganShape(side=64, channels=3, width=64, kernel=5, outputs=CLASSES)
GENERATORS = {
    "small": Shape(128, 128, 2, (128, 128, 64, 32, 16), 3),
    "wide": Shape(512, 512, 2, (512, 512, 512, 256, 128), 3),
    "FFHQ's": Shape(512, 512, 8, tuple(min(512, 32768 // (4 << i)) for i in range(9)), 3),
}
SIMBA_ROUNDS, LOOPED_IMAGES = 20, 20


def target_of(network, geometry, compute, access="white-box"):
    probe = tinted_noise(12, geometry.channels, geometry.size, compute.device)
    tuned = tune(build_classifier(load_model(network), geometry, probe, 2), probe, compute)
    if tuned.dtype != compute.dtype:
        raise RuntimeError("The model fell back to fp32, so its time would not be bf16's.")
    return Target([tuned], Ledger(), tuned.outputs, access)


def tinted_noise(count, channels, size, device):
    return torch.rand(count, channels, 1, 1, device=device) * torch.rand(count, channels, *size, device=device)


def trained(network, side, device):
    """Briefly, to tell tints apart. An untrained model's answers vary too little to pass the check on bf16."""
    optimiser = torch.optim.Adam(network.to(device).parameters(), 3e-4)
    for _ in range(20):
        images = tinted_noise(8, 3, (side, side), device)
        optimiser.zero_grad()
        F.cross_entropy(network(images), images.mean((2, 3)).argmax(1)).backward()
        optimiser.step()
    optimiser.zero_grad()
    return network


def search_of(count, compute):
    classes = torch.arange(count, device=compute.device)
    return Search(classes, Seed(0).generator(compute.device), count, lambda _: None)


def kedmi_step(compute, steps=8):
    target = target_of(trained(resnet18(num_classes=CLASSES), 64, compute.device), Geometry((64, 64), 3), compute)
    attack = configure_owner(Kedmi, "kedmi", "paper", {"kedmi.steps": steps, "kedmi.images": 1})
    objective = GanObjective(DcganPrior(Dcgan(PAPERS_GAN), compute), target, attack, False)
    return lambda: attack.invert(objective, search_of(KEDMI_BATCH, compute)), steps


def ifgmi_step(compute, generator, stage):
    shape, steps = GENERATORS[generator], 1 if generator == "wide" else 4
    network, side, crop = (resnet152, 224, 0.78125) if shape.side == 1024 else (resnet18, 64, 1.0)
    target = target_of(trained(network(num_classes=CLASSES), side, compute.device), Geometry((side, side), 3), compute)
    prior = Framed(StyleGanPrior(StyleGan2(shape), compute), crop, (side, side), 3)
    attack = configure_owner(IfGmi, "ifgmi", "paper", {})
    search = search_of(IFGMI_BATCH, compute)
    state, units = State.of(prior.sample(IFGMI_BATCH, search.rng)), [1.0] * (prior.stages + 1)
    prepared = PreparedPool(prior, target, False, state.latent, state.latent, state.latent.mean(0), units)
    while state.stage < stage:
        state = prior.advance(state)
    balls = attack.balls_around(state, units) if stage else None
    return lambda: attack.descend(prepared, search, search.classes, state, steps, 0.005, balls), steps


def simba_query(compute):
    """`--plain` stands for Algorithm 1 as its prose has it, an image at a time. Answers are always fp32."""
    target = target_of(cnn3(5, 1, (28, 28)), Geometry((28, 28), 1), compute, "scores")
    rows = compute.rows_per_batch((28, 28))
    images = torch.from_numpy(read_digits()[0][-BATCHES_SEARCHED_AT_ONCE * rows :, None]).to(compute.device) / 255
    asked = []

    def ask(images):
        asked.append(len(images))
        return torch.cat([target.answers(batch) for batch in images.split(rows)])

    def batched():
        simba(ask, images, ask(images), 2, 0.5, SIMBA_ROUNDS, "pixel", Seed(0).generator(compute.device))

    def looped():
        for image in images[:LOOPED_IMAGES]:
            scores = ask(image[None])[0].exp()
            label = scores.topk(2).indices
            for pixel in torch.randperm(image.numel(), generator=Seed(0).generator())[:SIMBA_ROUNDS].tolist():
                for alpha in (-0.5, 0.5):
                    (tried := image.clone()).view(-1)[pixel] += alpha
                    if (heard := ask(tried.clamp_(0, 1)[None])[0].exp())[label].sum() < scores[label].sum():
                        image, scores = tried, heard
                        break
                if not set(label.tolist()) & set(scores.topk(2).indices.tolist()):
                    break

    (work := looped if compute.plain else batched)()
    return work, sum(asked)


def gan_step(compute, steps=6):
    def work():
        with tempfile.TemporaryDirectory() as folder:
            store = Store(Path(folder), Ledger())
            public = ImageSet.write(store.pixels("public"), [(pixels, torch.zeros(len(pixels), dtype=torch.long))])
            soft = SoftLabels(public, torch.rand(64, CLASSES), 1e-4, False)
            gan = GanSettings(steps=steps, fitting=0)
            train_gan(gan, public, soft, store.artefact("gan"), store.artefact("fitted"), Seed(0), compute)

    pixels = to_pixels(torch.rand(64, 3, 64, 64))
    return work, steps


def whole_audit(compute):
    """It tests both threats, since `train` withholds test images."""
    images, labels = read_digits()
    private, folder = (images[labels < 5], labels[labels < 5]), tempfile.TemporaryDirectory()
    train_model(private, Path(folder.name), TrainOptions(arch="cnn3", epochs=3, precision="fp32"))
    options = {"effort": "quick", "device": compute.device, "precision": compute.describe()["precision"]}
    return lambda: vestige.audit(
        folder.name, private=private, public=images[labels >= 5], plain=compute.plain, **options
    ), 1
