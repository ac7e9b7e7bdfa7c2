"""A folder per class, perhaps under `train/` and `test/`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from vestige.data.source import SPLITS, Item, Source, is_withheld
from vestige.data.tree import Tree, text_of
from vestige.errors import InputError, some_of

UNREADABLE_IMAGE_SUFFIXES = frozenset((".heic", ".heif", ".jxl", ".cr2", ".nef", ".dng"))
DICOM_PREAMBLE = 128
DICOM_SIGNATURE = b"DICM"


def read_folders(tree: Tree, labelled: bool) -> Source:
    dicom = next((file for file in tree.files if _is_dicom(tree, file)), None)
    if dicom is not None:
        raise InputError(
            f"{tree.name} has DICOM files, such as {dicom}, which are not read here. "
            "Save them as the model gets them, in PNG."
        )
    unreadable = [file for file in tree.files if PurePosixPath(file).suffix.lower() in UNREADABLE_IMAGE_SUFFIXES]
    if unreadable:
        raise InputError(f"{tree.name} has images in a format not read here: {some_of(unreadable)}. Use PNG.")
    tree = _without_wrapper(tree)
    images = tree.images()
    if not images:
        suffixes = Counter(PurePosixPath(file).suffix or "no suffix" for file in tree.files)
        kinds = [kind for kind, _ in suffixes.most_common(3)]
        found = f", only files with {some_of(kinds)}" if kinds else ""
        raise InputError(f"{tree.name} holds no images{found}. Give a folder with a folder of images per class.")
    splits = _splits(tree, labelled)

    def is_test(path: str) -> bool:
        return bool(splits and is_withheld(path.split("/")[0]))

    def below_split(path: str) -> list[str]:
        parts = path.split("/")
        return parts[splits.get(parts[0], len(parts)) if splits else 0 :]

    def class_of(image: str) -> str | None:
        *folders, _ = below_split(image)
        return text_of(folders[0]) if folders else None

    empty: list[str] = []
    if labelled:
        if loose := [image for image in images if class_of(image) is None and not is_test(image)]:
            raise InputError(
                f"{tree.name} has images outside any class folder: {some_of(loose)}. "
                "Put each in its class's folder, or give a list of files and labels."
            )
        classes = {text_of(parts[0]) for parts in map(below_split, tree.folders) if len(parts) == 1}
        empty = sorted(classes - {class_of(image) for image in images})

    def items() -> Iterator[Item]:
        for image in images:
            yield Item(f"{tree.name}/{image}", tree.read(image), class_of(image) if labelled else None, is_test(image))

    return Source(tree.name, items, empty_classes=tuple(empty))


def _is_dicom(tree: Tree, file: str) -> bool:
    """Scanners name their files with no suffix, or with a dotted number, so those are told by their signature."""
    path = PurePosixPath(file)
    suffix = path.suffix.lower()
    if suffix in (".dcm", ".dicom"):
        return True
    may_be = (suffix in ("", ".ima") or suffix[1:].isdecimal()) and path.name != "DICOMDIR"
    return may_be and tree.head(file, DICOM_PREAMBLE + len(DICOM_SIGNATURE))[DICOM_PREAMBLE:] == DICOM_SIGNATURE


def _without_wrapper(tree: Tree) -> Tree:
    """Zipping a folder leaves one top folder around the classes, and a download may have its notes beside that."""
    while len(tops := {image.split("/")[0] for image in tree.images()}) == 1:
        inner = tree.enter(tops.pop())
        if not inner.folders:
            break
        tree = inner
    return tree


def _splits(tree: Tree, labelled: bool) -> dict[str, int]:
    """The top folders if they are splits, each with its depth: Kaggle's zips unpack to train/train/."""
    paths = [image.split("/") for image in tree.images()]
    tops = {path[0] for path in paths}
    nested = {path[0] for path in paths if len(path) > 2}
    parts = {top for top in tops if top.lower() in SPLITS}
    # bullet_train and test_tube are classes, so a longer name counts only among others like it.
    alike = {top for top in tops & set(tree.folders) if is_withheld(top) is not None}
    is_one_for_training = sum(not is_withheld(top) for top in alike) == 1
    if is_one_for_training and 2 * len(alike) > max(2, len(tops)) and (alike & nested or not labelled):
        parts = alike
    if all(is_withheld(part) for part in parts):
        return {}
    if parts == tops:
        single = {path[0] for path in paths if path[1] != path[0]}
        has_classes = any(len(path) > 3 for path in paths)
        return {part: 1 if part in single or not has_classes else 2 for part in parts}
    # "train" is also a vehicle, so only one that holds class folders is taken for a split.
    if labelled and parts & nested:
        raise InputError(
            f"{tree.name} has {some_of(sorted(parts))} beside {some_of(sorted(tops - parts))}, so it is "
            "unclear which are classes. Move the others away, or give the train folder itself."
        )
    return {}
