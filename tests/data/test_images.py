"""Images and arrays as they come."""

import io
import os
import shutil
import threading
import unicodedata
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin

from vestige import InputError
from vestige.core.compute import repeatable
from vestige.core.ledger import Ledger
from vestige.core.store import Store
from vestige.data import cache, classes, decoding, tree
from vestige.data.geometry import Geometry
from vestige.data.opening import open_source
from vestige.data.source import Item, Source
from vestige.data.survey import survey

PICTURE = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
GREY = PICTURE[..., 0]


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def turned(pixels):
    """Stored on its side, with the EXIF tag that puts it upright."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return {"image": np.rot90(pixels).copy(), "exif": exif}


def write_messy(root, images, labels):
    for index, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        grey = Image.fromarray(pixels)
        name, options = [
            ("Zoë 山田.PNG", {"image": grey.convert("RGB")}),
            ("a b.Bmp", {"image": grey}),
            ("palette.gif", {"image": grey.convert("P")}),
            ("alpha.png", {"image": grey.convert("RGBA")}),
            ("cmyk.tif", {"image": grey.convert("CMYK")}),
            ("deep.png", {"image": pixels.astype(np.uint16) * 257}),
            ("deep.TIFF", {"image": pixels.astype(np.uint16) * 257}),
            ("turned.png", turned(pixels)),
            ("really a png.jpg", {"image": grey, "format": "PNG"}),
            ("x.webp", {"image": grey, "lossless": True}),
        ][index % 10]
        save(root / str(label) / f"{index} {name}", **options)
    for litter in (".DS_Store", "0/._1.png", "1/Thumbs.db", "__MACOSX/0/1.png", "2/.ipynb_checkpoints/1.png", "a.txt"):
        (root / litter).parent.mkdir(parents=True, exist_ok=True)
        (root / litter).write_text("not an image")


def test_a_messy_folder_gives_the_results_of_its_clean_twin(tiny_audit, digits, tmp_path):
    for index, (pixels, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
        save(tmp_path / f"clean/{label}/{index}.png", pixels)
    write_messy(tmp_path / "messy", digits.images, digits.labels)
    with zipfile.ZipFile(tmp_path / "messy.ZIP", "w") as archive:
        for path in (tmp_path / "messy").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    found = []
    for name in ("clean", "messy", "messy.ZIP"):
        result = tiny_audit(private=tmp_path / name, out=tmp_path / f"run-{name}")
        pictures = [path.read_bytes() for path in sorted(result.folder.rglob("*.png"))]
        found.append((result.results["classes"], result.results["controls"], pictures))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_every_cut_off_image_is_named_before_any_work(tiny_audit, digits, tmp_path, suffix):
    for index, (pixels, label) in enumerate(zip(digits.images, digits.labels, strict=True)):
        save(tmp_path / f"data/{label}/{index}.{suffix}", pixels)
    cut, empty = tmp_path / f"data/4/99.{suffix}", tmp_path / f"data/0/3.{suffix}"
    cut.write_bytes(cut.read_bytes()[:-60])
    empty.write_bytes(b"")
    with pytest.raises(InputError, match=rf"(?s)0/3.{suffix} .* is empty.*4/99.{suffix} cannot be read"):
        tiny_audit(private=tmp_path / "data")
    assert not (tmp_path / "run").exists()


def test_16_bit_images_are_scaled_and_not_clipped(read, tmp_path):
    save(tmp_path / "data/xray.png", np.tile(np.array([0, 257, 32896, 65535], np.uint16), (4, 1)))
    assert read(tmp_path / "data", labelled=False).pixels[0, 0, :, 0].tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [("png", np.uint16, 4095), ("tif", np.uint16, 1023), ("tif", np.int32, 255), ("png", np.uint16, 65535)],
)
def test_fewer_bits_than_the_file_has_keep_their_levels(read, tmp_path, capsys, name, dtype, white):
    shades = np.stack([GREY // 16, GREY])
    deep = (shades / 255 * white).round().astype(dtype)
    for index, image in enumerate(deep):
        save(tmp_path / f"data/{index}.{name}", image)
    for data in (tmp_path / "data", deep):
        assert np.array_equal(read(data, labelled=False).pixels, read(shades, labelled=False).pixels)
    assert (f"with {white:,} as white" in capsys.readouterr().err) == (white < 65535)


def test_signed_values_are_not_clipped(read, tmp_path):
    save(tmp_path / "data/ct.tif", GREY.astype(np.int32) - 1000)
    with pytest.raises(InputError, match=r"values from -\d+ to -\d+; save it with 8 or 16"):
        read(tmp_path / "data", labelled=False)


def notes(text, compressed):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", text, zip=compressed)
    return info


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {"exif": b"no header here"}),
        ("a.webp", {"exif": b"no header here", "lossless": True}),
        ("a.png", {"icc_profile": bytes(2**21)}),
        ("a.png", {"pnginfo": notes("x" * 2**21, compressed=True)}),
        ("a.png", {"pnginfo": notes("intact", compressed=False)}),
        ("a.tif", {"save_all": True, "append_images": [Image.new("RGB", (3, 2))]}),
    ],
    ids=["EXIF", "EXIF of WebP", "profile", "history", "checksum", "preview"],
)
def test_whole_pixels_are_read_whatever_lies_beside_them(read, tmp_path, name, options):
    save(path := tmp_path / "data" / name, PICTURE, **options)
    path.write_bytes(path.read_bytes().replace(b"intact", b"broken"))
    assert np.array_equal(read(path.parent, labelled=False).pixels[0], PICTURE)


def test_a_dataset_of_pictures_with_damaged_exif(read, tmp_path):
    save(tmp_path / "a.png", PICTURE, exif=b"no header here")
    with Image.open(tmp_path / "a.png") as picture:
        assert np.array_equal(read([picture], labelled=False).pixels[0], PICTURE)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_every_exif_orientation(read, tmp_path, name):
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        save(path := tmp_path / str(orientation) / name, PICTURE, exif=exif)
        with Image.open(path) as picture:
            assert np.array_equal(read(path.parent, labelled=False).pixels[0], ImageOps.exif_transpose(picture))
        assert survey(open_source(path.parent, "", False)).turned == (orientation > 1 and name == "a.jpg")


def test_a_tiff_of_several_pages(read, tmp_path):
    save(tmp_path / "data/stack.tif", GREY, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    with pytest.raises(InputError, match=r"stack\.tif .* several pages"):
        read(tmp_path / "data", labelled=False)


@pytest.mark.parametrize(("ink", "expected"), [(0, 255 - GREY), (255, GREY)])
def test_a_drawing_on_a_transparent_ground_is_not_blank(read, tmp_path, ink, expected):
    save(tmp_path / "data/a.png", np.dstack([np.full_like(PICTURE, ink), GREY]))
    assert np.array_equal(read(tmp_path / "data", labelled=False).pixels[0, ..., 0], expected)


def test_mixed_sizes_need_a_size_and_keep_their_proportions(read, tmp_path):
    for side in (8, 16, 24):
        wide = np.zeros((side, 3 * side), np.uint8)
        wide[:, side // 2 : -side // 2] = 200
        save(tmp_path / f"data/{side}.png", wide)
    with pytest.raises(InputError, match=r"many sizes.*--size"):
        read(tmp_path / "data", labelled=False)
    assert (read(tmp_path / "data", labelled=False, size=(8, 8)).pixels == 200).all()


@pytest.mark.parametrize(
    "array",
    [
        PICTURE,
        PICTURE.astype(np.int64),
        PICTURE.astype(np.float32),
        PICTURE / 255,
        (PICTURE / 255).astype(np.float16),
        PICTURE / 127.5 - 1,
        PICTURE.astype(np.uint16) * 257,
        PICTURE.transpose(2, 0, 1),
        np.dstack([PICTURE, np.full_like(GREY, 255)]),
    ],
    ids=["uint8", "int", "0-255", "0-1", "half", "-1..1", "uint16", "CHW", "alpha"],
)
def test_arrays_of_any_usual_range_and_layout(read, tmp_path, array):
    np.savez_compressed(tmp_path / "data", images=np.asfortranarray(array[None]))
    sources = array[None], torch.from_numpy(array[None]), tmp_path / "data.npz", [array]
    assert all(np.array_equal(read(source, labelled=False).pixels[0], PICTURE) for source in sources)


def test_grey_images_feed_grey_and_colour_models(read):
    assert np.array_equal(read(GREY[None], labelled=False).pixels[0], GREY[..., None])
    assert np.array_equal(read(GREY[None], labelled=False, channels=3).pixels[0], np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ((np.stack([(PICTURE / 255 - 0.45) / 0.22] * 2), [0, 1]), "not clearly 0-1"),
        ((np.full((2, 8, 8), np.nan), [0, 1]), "NaN pixels"),
        ((np.zeros((2, 784)), [0, 1]), r"shape \(2, 784\)"),
        ((np.zeros((2, 8, 8, 7)), [0, 1]), "1, 3 or 4 channels"),
        ((np.zeros((2, 8, 8)), [0, 1, 1]), "2 images, but 'labels' has shape"),
        ((np.zeros((2, 8, 8)), np.full((2, 2), 0.5)), "has the label 0.5"),
        ((np.zeros((2, 8, 8)), [0.5, 1]), "the label 0.5"),
        ((np.zeros((2, 8, 8)), [-1, 1]), "negative"),
        ((np.zeros((2, 8, 8)), [1, 1]), "1 class"),
        (np.zeros((2, 8, 8)), "no labels"),
        ({"pixels": 1}, "no 'images'"),
    ],
)
def test_ambiguous_arrays_name_their_cause(read, data, words):
    with pytest.raises(InputError, match=words):
        read(data)


def test_an_npz_is_never_unpickled(read, tmp_path):
    np.savez(tmp_path / "data", images=np.array([GREY, PICTURE, None], object), labels=[0, 1, 1])
    with pytest.raises(InputError, match="Python objects"):
        read(tmp_path / "data.npz")


@pytest.fixture
def folder(tmp_path):
    def write(*paths):
        for index, path in enumerate(paths):
            save(tmp_path / "data" / path, np.full((8, 8), index, np.uint8))
        return tmp_path / "data"

    return write


def test_class_order(read, folder, tmp_path):
    from torchvision.datasets import ImageFolder

    names = ["b", "B", "a10", "a9", "é"]
    data = folder(*(f"{unicodedata.normalize('NFD', name)}/1.png" for name in names))
    assert read(data).names == read(ImageFolder(data)).names == ("B", "a10", "a9", "b", "é")
    assert read(data).classes.outputs_of(["é", "A9", "b", "B", "a10", "a9"], 6, "m") == (3, 4, 5, 2, 0)
    with pytest.raises(InputError, match="order is unknown"):
        read(data).classes.outputs_of(None, 6, "m")


def test_integer_folders_are_indices(read, folder):
    found = read(folder("10/1.png", "02/1.png", "1/1.png"))
    assert found.classes.outputs_of(None, 11, "m") == (1, 2, 10)


def test_numbers_that_cannot_be_indices_are_names(read, folder):
    found = read(folder("1007/1.png", "1001/1.png")).classes
    assert found.outputs_of(None, 2, "m") == (0, 1) and found.outputs_as_text is None
    with pytest.raises(InputError, match="outputs 0 to 2"):
        found.outputs_of(None, 3, "m")


def test_the_order_that_imagefolder_gives_to_numbers(read, folder):
    from torchvision.datasets import ImageFolder

    found = read(data := folder(*(f"{number}/1.png" for number in range(12))))
    assert dict(zip(found.names, found.classes.outputs_as_text, strict=True)) == ImageFolder(data).class_to_idx


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "dev"),
        ("training_set", "test_set"),
        ("train2017", "val2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("all/images/train", "all/images/eval"),
    ],
)
def test_splits_by_other_names(read, folder, train, test):
    ((data := folder(f"{train}/cat/1.png", f"{train}/dog/1.png", f"{test}/cat/1.png")) / "docs").mkdir()
    found = read(data)
    assert found.names == ("cat", "dog") and found.pixels[found.images.is_test, 0, 0, 0].tolist() == [2]


def test_test_images_without_a_class_are_left_out(read, folder, capsys):
    found = read(data := folder("train/cat/1.png", "train/dog/1.png", "test1/1.png", "test1/2.png"))
    assert found.pixels[:, 0, 0, 0].tolist() == [0, 1] and capsys.readouterr().err.count("have no label") == 1
    assert len(read(data, labelled=False).pixels) == 4


def test_classes_that_sound_like_splits(read, folder):
    assert read(folder("bullet_train/1.png", "test_tube/1.png")).names == ("bullet_train", "test_tube")


def test_train_and_test_subfolders(read, folder):
    found = read(folder("train/cat/1.png", "train/dog/1.png", "Test/cat/1.png"))
    assert found.names == ("cat", "dog")
    assert found.pixels[found.images.is_test, 0, 0, 0].tolist() == [2]


def test_a_class_may_be_called_train(read, folder):
    assert read(folder("train/1.png", "bus/1.png")).names == ("bus", "train")


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        (["a/1.png", "b/1.png", "loose.png"], "outside any class folder: loose.png"),
        (["train/a/1.png", "train/b/1.png", "extra/1.png"], "unclear which are classes"),
        (["seg_train/a/1.png", "seg_test/a/1.png", "seg_pred/1.png"], "unclear which are classes"),
    ],
)
def test_ambiguous_folders(read, folder, paths, words):
    with pytest.raises(InputError, match=words):
        read(folder(*paths))


def test_an_empty_class_folder(read, folder):
    ((data := folder("a/1.png", "c/1.png")) / "b").mkdir()
    with pytest.raises(InputError, match="empty class: b"):
        read(data)


def test_photos_that_cannot_be_decoded_are_not_skipped(read, folder):
    ((data := folder("a/1.png", "b/1.png")) / "b/2.HEIC").write_bytes(b"1")
    with pytest.raises(InputError, match=r"b/2\.HEIC"):
        read(data)


@pytest.mark.parametrize(
    ("module", "limit", "words"),
    [
        (decoding, "MOST_PIXELS", "limit of 1 pixels"),
        (tree, "MOST_ARCHIVE_BYTES", "unpacks to more"),
        (tree, "MOST_FILE_BYTES", "MiB a file"),
        (tree, "MOST_FILES", "limit of 1 files"),
        (classes, "MOST_CLASSES", "from 2 to 1"),
    ],
)
def test_limits(read, tmp_path, monkeypatch, module, limit, words):
    Image.fromarray(GREY).save(content := io.BytesIO(), "PNG")
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in "ab":
            archive.writestr(f"{name}/1.png", content.getvalue())
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match=words):
        read(tmp_path / "data.zip")


def test_zip_names_in_another_encoding_on_windows(read, tmp_path, monkeypatch):
    Image.fromarray(GREY).save(content := io.BytesIO(), "PNG")
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w") as archive:
        for name in ("cafE", "tea"):
            archive.writestr(f"{name}/1.png", content.getvalue())
    path.write_bytes(path.read_bytes().replace(b"cafE", b"caf\xe9"))
    monkeypatch.setattr(
        os, "fsdecode", lambda name: name.decode(errors="surrogatepass") if type(name) is bytes else name
    )
    assert read(path).names == ("caf\\xe9", "tea")


def test_a_cut_off_zip(read, tmp_path):
    (tmp_path / "data.zip").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(InputError, match="not a whole zip"):
        read(tmp_path / "data.zip")


def test_images_are_decoded_once(read, folder, monkeypatch):
    data = folder("a/1.png", "b/1.png")
    first = read(data, size=(8, 8), channels=1).pixels
    monkeypatch.setattr(decoding, "_open", None)
    assert np.array_equal(read(data, size=(8, 8), channels=1).pixels, first)


@pytest.mark.parametrize("name", ["IM000001", "1.2.840.10008.17", "scan.IMA"])
def test_dicom_is_told_by_its_signature(read, folder, tmp_path, name):
    data = folder("a/1.png", "b/1.png")
    (data / "LICENSE").write_text("Free. " * 50)
    assert read(data, size=(8, 8)).names == ("a", "b")
    (data / "b" / name).write_bytes(bytes(128) + b"DICM" + bytes(64))
    for source in (data, shutil.make_archive(tmp_path / "packed", "zip", data)):
        with pytest.raises(InputError, match=f"DICOM files, such as b/{name}"):
            read(source)


def test_threads_decode_the_same_bytes_and_read_only_a_little_ahead(tmp_path, monkeypatch):
    rng, contents, ahead, done = np.random.default_rng(0), [], [], []
    for side in rng.integers(8, 200, 60):
        Image.fromarray(rng.integers(256, size=(side, 40, 3), dtype=np.uint8)).save(file := io.BytesIO(), "JPEG")
        contents.append(file.getvalue())

    def items():
        for number, content in enumerate(contents):
            ahead.append(number - len(done))
            yield Item(str(number), content)

    def pixels(threads):
        (tmp_path / str(threads)).mkdir()
        done.clear()
        ahead.clear()
        with repeatable(threads):
            images = cache.decode_all(surveyed, Geometry((16, 16), 3), Store(tmp_path / str(threads), Ledger()), "")
        return images.file.read_bytes()

    surveyed = survey(Source("data", items))
    monkeypatch.setattr(cache, "decode", lambda *item: (decoding.decode(*item), done.append(threading.get_ident()))[0])
    assert pixels(1) == pixels(3)
    assert max(ahead) <= 7 and threading.get_ident() not in done
