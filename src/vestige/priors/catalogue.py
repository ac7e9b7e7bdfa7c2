"""The kinds of prior, by name."""

from vestige.core.registry import Registry
from vestige.priors.base import GeneratorKind, PriorKind
from vestige.priors.dcgan.training import GanSettings
from vestige.priors.pca import Pca
from vestige.priors.stylegan2.training import StyleGanSettings
from vestige.priors.windows import Windows

PRIORS: Registry[type[PriorKind]] = Registry(
    "prior", {"pca": Pca, "windows": Windows, "dcgan": GanSettings, "stylegan2": StyleGanSettings}
)


def generators() -> Registry[type[GeneratorKind]]:
    return Registry("generator", {name: kind for name, kind in PRIORS.items() if issubclass(kind, GeneratorKind)})
