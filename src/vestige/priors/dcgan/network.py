"""The generator and discriminator of GMI and KEDMI, for sides that are a power of two."""

import itertools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PAPER_LATENT = 100
INITIAL_DEVIATION = 0.02
"""DCGAN's (Radford et al., 2016)."""


class Generator(nn.Module):
    def __init__(self, side: int, channels: int, width: int, kernel: int = 5, latent: int = PAPER_LATENT) -> None:
        super().__init__()
        self.side = side
        self.channels = channels
        self.width = width
        self.latent = latent
        doublings = side.bit_length() - 3
        widths = [width << min(i, 3) for i in reversed(range(doublings))]
        self.stem = nn.Sequential(
            nn.Linear(latent, 16 * widths[0], bias=False),
            nn.BatchNorm1d(16 * widths[0]),
            nn.ReLU(inplace=True),
        )

        def double(inputs: int, outputs: int, bias: bool) -> nn.Module:
            return nn.ConvTranspose2d(inputs, outputs, kernel, 2, (kernel - 1) // 2, kernel % 2, bias=bias)

        self.blocks = nn.Sequential(
            *(
                nn.Sequential(double(inputs, outputs, False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
                for inputs, outputs in itertools.pairwise(widths)
            ),
            double(width, channels, True),
        )

    def forward(self, z: Tensor) -> Tensor:
        features = self.stem(z).unflatten(1, (-1, 4, 4)).contiguous(memory_format=torch.channels_last)
        return self.blocks(features).sigmoid()


class InstanceNorm(nn.Module):
    """Affine instance norm. torch's own kernels are slower on small channels-last maps."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        # With a column for each channel of each image, this is batch norm, whose kernel is quick.
        columns = x.permute(2, 3, 0, 1).reshape(height * width, -1)
        normal = F.batch_norm(columns, None, None, self.weight.repeat(count), self.bias.repeat(count), training=True)
        images = normal.view(height, width, count, channels).permute(2, 3, 0, 1)
        return images.contiguous(memory_format=torch.channels_last)


class Discriminator(nn.Module):
    """With one output, GMI's critic; with K, KEDMI's soft-label discriminator.

    KEDMI's authors normalise the first layer too, which blinds it to brightness. Only their checkpoints get that.
    """

    def __init__(
        self, side: int, channels: int, width: int, outputs: int, kernel: int = 5, norms_first: bool = False
    ) -> None:
        super().__init__()
        critic, halvings = outputs == 1, side.bit_length() - 3
        stages = []
        for i in range(halvings):
            narrow = not critic and 0 < i == halvings - 1
            size, wide = (3, channels) if narrow else (kernel, width << min(i, 3))
            norm = InstanceNorm(wide) if i or norms_first else nn.Identity()
            stages.append(nn.Sequential(nn.Conv2d(channels, wide, size, 2, (size - 1) // 2), norm, nn.LeakyReLU(0.2)))
            channels = wide
        self.stages = nn.Sequential(*stages)
        self.head: nn.Module = nn.Linear(16 * channels, outputs)

    def features(self, images: Tensor) -> Tensor:
        return self.stages(images).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


@dataclass(frozen=True)
class DcganShape:
    side: int
    channels: int
    width: int
    kernel: int
    outputs: int
    latent: int = PAPER_LATENT


class Dcgan(nn.Module):
    def __init__(self, shape: DcganShape) -> None:
        super().__init__()
        self.shape = shape
        self.generator = Generator(shape.side, shape.channels, shape.width, shape.kernel, shape.latent)
        self.discriminator = Discriminator(shape.side, shape.channels, shape.width, shape.outputs, shape.kernel)
        for part in self.modules():
            if isinstance(part, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                nn.init.normal_(part.weight, std=INITIAL_DEVIATION)
