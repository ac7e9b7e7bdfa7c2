"""GPUs that are old, second, full or Apple's."""

import pytest
import torch
import torch.nn.functional as F
from pretend_gpu import fake_gpu
from torch import nn
from torch.overrides import TorchFunctionMode

from vestige import InputError
from vestige.attacks.composite import PatchSpace
from vestige.core.compute import Compute, backing_off
from vestige.core.files import scratch_folder
from vestige.core.rng import Seed
from vestige.data.geometry import Geometry
from vestige.data.images import ImageSet, to_pixels
from vestige.nets.architectures import ARCHITECTURES
from vestige.ops.freezing import fold_batch_norm, frozen_copy
from vestige.priors.pca import principal_components
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model
from vestige.training.classifier import balanced_draw

IMAGES = torch.rand(4, 1, 4, 4, generator=Seed(0).generator())
FULL_APPLE = "MPS backend out of memory (MPS allocated: 17.9 GB)"


class Calling(nn.Module):
    def __init__(self, before):
        super().__init__()
        with Seed(0).as_global():
            self.head = nn.Linear(16, 3)
        self.before = before

    def forward(self, images):
        return self.head(self.before(images).flatten(1))


def built(model, device="cpu", **options):
    return build_classifier(load_model(model, **options), Geometry((4, 4), 1), IMAGES.to(device), 3)


class Failing(TorchFunctionMode):
    """Fails whatever is made on a GPU."""

    def __init__(self, message):
        super().__init__()
        self.message = message

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if "cuda" in str((kwargs or {}).get("device")):
            raise RuntimeError(self.message)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("message", "is_available", "words"),
    [
        ("CUDA error: no kernel image is available for execution on the device", True, "no kernel image"),
        ("The NVIDIA driver on your system is too old (found version 12020).", False, "too old"),
        ("CUDA error: out of memory", True, "memory is full"),
    ],
)
def test_a_gpu_that_cannot_run_is_not_chosen(monkeypatch, capsys, message, is_available, words):
    with fake_gpu(), Failing(message), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: is_available)
        assert Compute.choose("auto").device.type == Compute.choose("auto").device.type == "cpu"
        with pytest.raises(InputError, match=words):
            Compute.choose("cuda")
    assert capsys.readouterr().err.count(words) == 1


def test_a_gpu_that_runs_is_chosen_and_named(monkeypatch, capsys):
    with fake_gpu(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_name", lambda device: "Model 7")
        assert Compute.choose("auto").device == torch.device("cuda", 0)
    assert "Using the GPU cuda:0, Model 7." in capsys.readouterr().err


def test_cuda_means_the_chosen_gpu(capsys):
    with fake_gpu():
        compute = Compute.choose("cuda:1")
        assert backing_off(compute, lambda _: IMAGES.cuda().device) == compute.device
        classifier = built(Calling(lambda images: images + torch.zeros(4).cuda()), compute.device)
        assert classifier(IMAGES.to(compute.device)).device == compute.device
        assert torch.cuda.current_device() == 0
    assert "runs there" not in capsys.readouterr().err


@pytest.mark.parametrize("message", [FULL_APPLE, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"])
def test_any_gpu_that_is_full_makes_the_work_back_off(message):
    def work(compute):
        def fail(images):
            if not compute.halvings:
                raise RuntimeError(message)
            return images

        return built(Calling(fail)).outputs, compute.halvings

    assert backing_off(Compute.choose("cpu"), work) == (3, 1)


def test_a_gradient_is_taken_in_halves_when_apples_gpu_is_full():
    def limit(images):
        if images.requires_grad and len(images) > 1:
            raise RuntimeError(FULL_APPLE)
        return images

    torch.testing.assert_close(built(Calling(limit)).gradient(IMAGES), built(Calling(torch.clone)).gradient(IMAGES))


def test_a_model_that_apples_gpu_cannot_run_runs_on_the_cpu(capsys):
    def pool(images):
        if images.is_cuda:
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")
        return images

    with fake_gpu():
        assert built(Calling(pool), "cuda:0").outputs == 3
    assert "runs there" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore")
def test_an_exported_program_moves_with_its_graph(tmp_path, capsys):
    network = Calling(lambda images: images.float() + torch.arange(4.0, device=images.device))
    torch.export.save(torch.export.export(network, (IMAGES,)), tmp_path / "model.pt2")
    with fake_gpu():
        logits = built(tmp_path / "model.pt2", "cuda:0", trust=True)(IMAGES.to("cuda:0")).cpu()
    torch.testing.assert_close(logits, network(IMAGES))
    assert "runs there" not in capsys.readouterr().err


def test_float64_is_cast_before_it_is_moved():
    network = nn.Linear(2, 2)
    network.registered = nn.Buffer(torch.ones(2, dtype=torch.float64))
    network.plain = torch.ones(2, dtype=torch.float64)
    with fake_gpu():
        copy = frozen_copy(network, torch.device("cuda", 0))
        assert {(each.dtype, each.device.type) for each in (copy.registered, copy.plain)} == {(torch.float32, "cuda")}


def test_a_small_training_set_is_read_once_for_a_gpu_and_gives_the_same_batches(tmp_path):
    images = ImageSet.write(scratch_folder(tmp_path) / "images.pixels", [(to_pixels(IMAGES), torch.arange(4))])
    expected = balanced_draw(images, 6, torch.device("cpu"))(Seed(0))
    with fake_gpu():
        draw = balanced_draw(images, 6, torch.device("cuda:0"))
        images.file.unlink()
        drawn = draw(Seed(0))
        assert all(each.is_cuda for each in drawn)
        torch.testing.assert_close([each.cpu() for each in drawn], list(expected))


def test_factorisations_stay_on_the_cpu():
    def factorised(device):
        with Seed(0).as_global():
            basis = principal_components(IMAGES.clone().to(device), 2)["basis"]
        matrices = PatchSpace.of(IMAGES.to(device)).matrices
        assert basis.device == matrices.device == torch.device(device)
        return basis.cpu(), matrices.cpu()

    with fake_gpu():
        torch.testing.assert_close(factorised("cuda:0"), factorised("cpu"))


def test_vgg_pools_between_any_sizes_without_torchs_kernel():
    with torch.device("meta"):
        network = ARCHITECTURES["vgg11"].build(2, 3, (64, 64)).eval()
    assert not any(isinstance(part, nn.AdaptiveAvgPool2d) for part in network.modules())
    folded = fold_batch_norm(nn.Sequential(network.avgpool))
    for size in ((2, 2), (3, 5), (7, 7), (10, 9)):
        maps = torch.rand(2, 3, *size, generator=Seed(0).generator())
        torch.testing.assert_close(folded(maps), F.adaptive_avg_pool2d(maps, 7))
