"""Labels and splits as downloads and libraries encode them. Each image's shade is its number."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from vestige import InputError
from vestige.core.rng import Seed
from vestige.data.opening import open_source

IMAGES = np.arange(6, dtype=np.uint8).repeat(8 * 8).reshape(6, 8, 8)
LABELS = np.array([0, 1, 2, 2, 1, 0])
DATASET = data.TensorDataset(torch.from_numpy(IMAGES), torch.from_numpy(LABELS))


def labels_of(found):
    """By shade, as output indices."""
    outputs = found.classes.outputs_of(None, 3, "m")
    return {int(p[0, 0, 0]): outputs[label] for p, label in zip(found.pixels, found.images.labels, strict=True)}


def withheld(found):
    return set(found.pixels[found.images.is_test, 0, 0, 0].tolist())


@pytest.fixture
def listed(read, tmp_path):
    (tmp_path / "img").mkdir()
    for shade, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"img/{shade}.png")

    def run(header, row):
        (tmp_path / "list.csv").write_text("\n".join([header, *map(row, range(6), LABELS)]))
        return read(tmp_path / "list.csv")

    return run


def flags(label, spell=int, separator=","):
    return separator.join(str(spell(label == each)) for each in range(3))


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("image,MEL,NV,AK", lambda n, y: f"{n}.png,{flags(y, float)}", ("MEL", "NV", "AK")),
        ("image,MEL,label,AK", lambda n, y: f"{n},{flags(y)}", ("MEL", "label", "AK")),
        ("filename, b, a, c", lambda n, y: f"{n}.png, {flags(y, bool)}", ("b", "a", "c")),
        ("", lambda n, y: f"img/{n}.png {flags(y, separator=' ')}", ("0", "1", "2")),
        ("file,label", lambda n, y: f"{n}.png,{y:.18e}", ("0", "1", "2")),
        ("diagnosis,id_code", lambda n, y: f"{y},{n}", ("0", "1", "2")),
        ("", lambda n, y: f"{n}\t{'abc'[y]}", ("a", "b", "c")),
    ],
)
def test_lists_with_one_hot_columns_or_bare_ids(listed, header, row, names):
    found = listed(header, row)
    assert labels_of(found) == dict(enumerate(LABELS)) and found.names == names


def test_a_flag_beside_the_label(listed):
    for other in (lambda n: n // 3, lambda n: 1 - n % 2):
        found = listed("file,a,label", lambda n, _, other=other: f"{n}.png,{n % 2},{other(n)}")
        assert labels_of(found) == {n: other(n) for n in range(6)}


def test_one_hot_columns_beside_another(listed):
    with pytest.raises(InputError, match="For a column per class, keep only those"):
        listed("file,a,b,c,age", lambda n, y: f"{n}.png,{flags(y)},{30 + n}")


def test_a_spreadsheets_error_is_no_class(listed):
    with pytest.raises(InputError, match=r"line 7, has no label \(#REF!\)"):
        listed("file,label", lambda n, y: f"{n}.png,{y if n < 5 else '#REF!'}")


def test_an_id_must_name_one_file(listed, tmp_path):
    with pytest.raises(InputError, match="names '6', and has no image"):
        listed("id,label", lambda n, y: f"{n + 1},{y}")
    (tmp_path / "masks").mkdir()
    Image.fromarray(IMAGES[0]).save(tmp_path / "masks/1.bmp")
    with pytest.raises(InputError, match=r"1\.bmp, 1\.png beside it"):
        listed("id,label", lambda n, y: f"{n},{y}")
    assert labels_of(listed("id,label", lambda n, y: f"img/{n}.png,{y}")) == dict(enumerate(LABELS))


@pytest.mark.parametrize("blank", ["", "-1"])
def test_a_list_whose_test_rows_have_no_label(listed, blank):
    found = listed("file,label,split", lambda n, y: f"{n}.png,{y},train" if n < 4 else f"{n}.png,{blank},test")
    assert labels_of(found) == dict(enumerate(LABELS[:4]))


@pytest.mark.parametrize("labels", [np.eye(3)[LABELS], torch.eye(3, dtype=torch.bool)[LABELS], LABELS + 1])
def test_arrays_of_labels(read, labels):
    assert labels_of(read((IMAGES, labels))) == dict(enumerate(LABELS))


SETS = [[0], [0, 1], [], [2], [1, 2], [1]]


def sets_of(found):
    assert found.classes.is_multi_label
    return [found.images.labels[found.pixels[:, 0, 0, 0] == shade].tolist() for shade in range(6)]


@pytest.mark.parametrize(
    "spell",
    [list, lambda own: ["abc"[each] for each in own], lambda own: torch.tensor([float(n in own) for n in range(3)])],
    ids=["indices", "names", "flags"],
)
def test_several_labels_an_image(read, spell):
    assert sets_of(read(list(zip(IMAGES, map(spell, SETS), strict=True)))) == SETS


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("file,a,b,c", lambda own: ",".join(str(int(n in own)) for n in range(3))),
        (
            "Image Index,Finding Labels,Patient Age",
            lambda own: ("|".join("abc"[n] for n in own) or "No Finding") + ",58",
        ),
        ("file,target", lambda own: " ".join(map(str, own))),
        ("file,labels", lambda own: f'"{["abc"[n] for n in own]}"'),
    ],
)
def test_several_labels_in_a_list(listed, header, spell):
    assert sets_of(listed(header, lambda n, _: f"{n}.png,{spell(SETS[n])}")) == SETS


def test_a_name_with_a_separator_in_it_is_one_class(listed):
    assert listed("file,label", lambda n, y: f"{n}.png,{['a|b', 'c|d', 'e'][y]}").names == ("a|b", "c|d", "e")


@pytest.mark.parametrize("labels", [[[3, 7], [4, 7]], [[1, -1, 0], [1, 0, 0]], [[1, 0, 0], [0, 1]], [[0.3, 0.7]] * 2])
def test_rows_that_are_neither_flags_nor_lists(read, labels):
    with pytest.raises(InputError, match="Give a class index or name"):
        read(list(zip(IMAGES, labels, strict=False)))


def test_patients_are_read_beside_the_labels(listed, tmp_path):
    def groups(given):
        return [item.group for item in open_source(given, "data", True).items()]

    assert labels_of(listed("file,Patient ID,a,b,c", lambda n, y: f"{n}.png,{n // 2},{flags(y)}")) == dict(
        enumerate(LABELS)
    )
    arrays = {"images": IMAGES, "labels": LABELS, "patient": np.arange(6) // 2}
    assert groups(tmp_path / "list.csv") == groups(arrays) == list("001122")
    assert listed("file,person", lambda n, y: f"{n}.png,{'abc'[y]}").names == ("a", "b", "c")


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_valid Y_valid",
        "train_images train_labels val_images val_labels",
    ],
)
def test_a_pair_of_arrays_for_each_split(read, tmp_path, keys):
    parts = IMAGES[:4], LABELS[:4, None], IMAGES[4:], LABELS[4:, None]
    np.savez(tmp_path / "set", **(arrays := dict(zip(keys.split(), parts, strict=True))))
    for given in (tmp_path / "set.npz", arrays, (parts[:2], parts[2:])):
        found = read(given)
        assert labels_of(found) == dict(enumerate(LABELS)) and withheld(found) == {4, 5}


def test_names_that_pandas_saved_as_objects(read, tmp_path):
    names = np.array(list("abc"), object)[LABELS]
    np.savez(tmp_path / "set", images=IMAGES, labels=names)
    with pytest.raises(InputError, match=r"astype\(str\)"):
        read(tmp_path / "set.npz")
    np.savez(tmp_path / "set", images=IMAGES, labels=names.astype(str))
    assert read(tmp_path / "set.npz").names == ("a", "b", "c")


@pytest.mark.parametrize(
    ("file", "labels", "test_images"),
    [
        ("dev-00000-of-00001", [1, 0], {4, 5}),
        ("test1-00000-of-00001", [1, 0], {4, 5}),
        ("eval/data/0", [1, 0], {4, 5}),
        ("test-00000-of-00001", [-1, -1], set()),
        ("test-00000-of-00001", [None, 0], {5}),
    ],
)
def test_parquet_splits(read, tmp_path, file, labels, test_images):
    for name, images, column in (("train-00000-of-00001", IMAGES[:4], LABELS[:4]), (file, IMAGES[4:], labels)):
        cells = []
        for image in images:
            Image.fromarray(image).save(content := io.BytesIO(), "PNG")
            cells.append({"bytes": content.getvalue()})
        (path := tmp_path / f"dev/{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"image": cells, "label": column}), path)
    Image.new("L", (8, 8), 99).save(tmp_path / "dev/banner.png")
    found = read(tmp_path / "dev")
    assert labels_of(found) == {n: LABELS[n] for n in {0, 1, 2, 3} | test_images} and withheld(found) == test_images


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"sampler": data.SubsetRandomSampler([4, 0, 2]), "batch_size": 2, "drop_last": True}, [0, 2, 4]),
        ({"sampler": data.WeightedRandomSampler([1, 9, 1, 0, 0, 1], 2)}, [0, 1, 2, 5]),
        ({"sampler": range(3), "batch_size": None}, [0, 1, 2]),
        ({"batch_sampler": [[5, 4], [3]]}, [3, 4, 5]),
        ({"sampler": data.DistributedSampler(DATASET, 2, 0)}, range(6)),
        ({"shuffle": True}, range(6)),
    ],
)
def test_a_loader_stands_for_what_its_sampler_draws(read, options, rows):
    assert labels_of(read(data.DataLoader(DATASET, **options))) == {row: LABELS[row] for row in rows}


def test_a_sampler_that_draws_other_images_each_epoch(read):
    loader = data.DataLoader(DATASET, sampler=iter([0, 1, 2]))
    with pytest.raises(InputError, match=r"sampler .* Give the loader's dataset"):
        read(loader)
    assert len(read(loader.dataset).pixels) == 6


@pytest.fixture
def photos(tmp_path):
    for shade, path in enumerate(["train/a", "train/b", "train/c", "val/b", "val/c"]):
        (tmp_path / path).mkdir(parents=True)
        Image.new("RGB", (8, 8), (shade, 100, 255)).save(tmp_path / path / "1.png")
    return tmp_path


@pytest.mark.parametrize("library", [transforms, v2])
def test_a_dataset_that_normalises(read, photos, library):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    steps = library.Compose([transforms.ToTensor(), library.Normalize(mean, std)])
    dataset = data.Subset(ImageFolder(photos / "train", steps), range(3))
    assert np.array_equal(read(dataset).pixels, read(photos / "train").pixels)
    assert open_source(dataset, "data", True).normalisation == (mean, std)


def test_a_dictionary_of_splits(read, photos):
    assert withheld(read({"train": data.Subset(DATASET, range(4)), "val": (IMAGES[4:], LABELS[4:])})) == {4, 5}
    with pytest.raises(InputError, match="other classes in each of train, val"):
        read({split: ImageFolder(photos / split) for split in ("train", "val")})


@pytest.mark.parametrize("heading", ["PatientID", "patientid", "subject-id"])
def test_a_group_heading_is_read_in_any_spelling(listed, tmp_path, heading):
    listed(f"file,{heading},label", lambda n, y: f"{n}.png,{n // 2},{y}")
    arrays = {"images": IMAGES, "labels": LABELS, heading: np.arange(6) // 2}
    samples = [{"image": IMAGES[n], "label": LABELS[n], heading: torch.tensor(n // 2)} for n in range(6)]
    for source in (tmp_path / "list.csv", arrays, samples):
        assert [item.group for item in open_source(source, "data", True).items()] == list("001122")


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 1, 8, 8)])
def test_samples_with_pixel_values(read, shape):
    samples = [{"pixel_values": image.view(shape) / 255, "labels": label} for image, label in DATASET]
    assert labels_of(read(samples)) == dict(enumerate(LABELS))
    with pytest.raises(InputError, match="has the keys scan, labels"):
        read([{"scan": IMAGES[0], "labels": 0}])


def noisy(image):
    return image * torch.rand(())


@pytest.mark.parametrize(
    ("step", "wrap", "words"),
    [
        (transforms.ColorJitter(0.5), lambda each: each, r"\(ColorJitter\)"),
        (v2.RandomCrop(8, padding=4), lambda each: data.DataLoader(data.Subset(each + each, range(6))), "RandomCrop"),
        (noisy, lambda each: {"train": each}, "ToTensor, noisy"),
    ],
)
def test_a_random_transform_is_named(read, photos, step, wrap, words):
    dataset = ImageFolder(photos / "train", transforms.Compose([transforms.ToTensor(), step]))
    with Seed(0).as_global(), pytest.raises(InputError, match=f"random transform.*{words}"):
        read(wrap(dataset))


def test_a_transform_that_seldom_strikes_is_refused_too(read):
    class Seldom(data.Dataset):
        readings = 0

        def __len__(self):
            return 60

        def __getitem__(self, index):
            self.readings += index == 59
            return IMAGES[self.readings if index == 59 else 0], index % 2

    with pytest.raises(InputError, match=r"data\[59\] gives other pixels"):
        read(Seldom())
