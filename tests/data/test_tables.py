"""Lists of files and labels, and Parquet, as people save them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from vestige import InputError
from vestige.data.opening import open_source

FILES = ["img/a 1.png", "img/b.PNG", "img/é.png"]
CLEAN = "file,label\nimg/a 1.png,cat\nimg/b.PNG,big dog\nimg/é.png,cat\n"
EXPECTED = {(0, "cat"), (1, "big dog"), (2, "cat")}


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "img").mkdir()
    for shade, file in enumerate(FILES):
        Image.new("L", (8, 8), shade).save(tmp_path / file)
    return [(tmp_path / file).read_bytes() for file in FILES]


@pytest.fixture
def listed(read, tmp_path, pictures):
    def run(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return read(tmp_path / "list.csv")

    return run


def pairs(found):
    return {(int(p[0, 0, 0]), found.names[label]) for p, label in zip(found.pixels, found.images.labels, strict=True)}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("file,label", "File Name,LABEL"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("img/", ""),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.removeprefix("file,label\n").strip(),
        "My photos\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + "./img/b.PNG,big dog\n",
        ',Class,Path,size\n0,"cat","img/a 1.png",3\n1,big dog,img/b.PNG,4\n2,cat,img/é.png,5\n',
    ],
)
def test_lists_read_the_same(listed, text):
    assert pairs(listed(text)) == EXPECTED


def test_labels_that_a_spreadsheet_made_decimal(listed):
    assert listed("img/a 1.png,0.0\nimg/b.PNG,1.0\n").classes.indices == (0, 1)


def test_a_split_column(listed):
    found = listed("file,split,label\nimg/a 1.png,train,0\nimg/b.PNG,Test,1\nimg/é.png,train,1\n")
    assert found.pixels[found.images.is_test, 0, 0, 0].tolist() == [1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "img/b.PNG,cat\n", "line 5, gives img/b.PNG another label"),
        (CLEAN.replace("big dog", ""), "line 3, has no label"),
        (CLEAN.replace("big dog", "dog, big"), "line 3, has more cells"),
        (CLEAN.replace("big dog", "Cat"), "'cat' and 'Cat'"),
        (CLEAN.replace("big dog", "cat\u200b"), "spell them alike"),
        (CLEAN + "img/gone.png,cat\n", "not in .*: img/gone.png"),
        (CLEAN + "Total,3\n", "line 5, has 'Total'"),
        ("file,age,sex\nimg/a 1.png,3,f\nimg/b.PNG,4,m\n", "could be the class: age, sex"),
        ("img/a 1.png\nimg/b.PNG\n", "no labels"),
        ("file,label\n", "names no image"),
        ("file,label,age\nimg/a 1.png,,3\nimg/b.PNG,,4\n", "column 'label' is empty"),
        ("file;age;Class\nimg/a 1.png;3\nimg/b.PNG;4\n", "column 'class' is empty"),
        ("file,Finding Labels,old,ill\nimg/a 1.png,,0,1\nimg/b.PNG,,1,0\n", "column 'finding_labels' is empty"),
        ("file,label\n1.dcm,cat\n2.dcm,dog\n", "DICOM"),
    ],
)
def test_ambiguous_lists_name_their_cause(listed, text, words):
    with pytest.raises(InputError, match=words):
        listed(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(listed, encoding):
    with pytest.raises(InputError, match="Save it as CSV UTF-8"):
        listed(CLEAN, encoding)


def write_parquet(path, contents, labels):
    features = {"image": {"_type": "Image"}, "label": {"names": ["cat", "big dog"], "_type": "ClassLabel"}}
    table = pa.table({"image": [{"bytes": content, "path": "x.png"} for content in contents], "label": labels})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)


def test_parquet(read, pictures, tmp_path):
    write_parquet(tmp_path / "one.parquet", pictures, [0, 1, 0])
    found = read(tmp_path / "one.parquet")
    assert pairs(found) == EXPECTED and found.names == ("cat", "big dog")


def test_a_folder_of_parquet_shards(read, pictures, tmp_path):
    write_parquet(tmp_path / "set/data/train-00000-of-00001.parquet", pictures[:2], [0, 1])
    write_parquet(tmp_path / "set/data/test-00000-of-00001.parquet", pictures[2:], [0])
    found = read(tmp_path / "set")
    assert pairs(found) == EXPECTED and np.array_equal(found.images.is_test, found.pixels[:, 0, 0, 0] == 2)


@pytest.mark.parametrize("values", [["train", "train", "Validation"], [0, 0, 1], [False, False, True]])
def test_a_split_and_a_patient_column_in_parquet(read, pictures, tmp_path, values):
    columns = {"image": pictures, "label": [0, 1, 0], "Split": values, "Patient ID": [7, 7, 8]}
    pq.write_table(pa.table(columns), tmp_path / "set.parquet")
    items = list(open_source(tmp_path / "set.parquet", "data", True).items())
    assert [(item.is_test, item.group) for item in items] == [(False, "7"), (False, "7"), (True, "8")]


def test_a_parquet_split_is_read_by_its_names(pictures, tmp_path):
    features = {"split": {"names": ["test", "train", "extra"], "_type": "ClassLabel"}}
    table = pa.table({"image": pictures, "class": [0, 1, 0], "split": [0, 1, 2]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path := tmp_path / "set.parquet")
    assert [item.is_test for item in open_source(path, "data", False).items()] == [True, False, False]
    with pytest.raises(InputError, match="has the split 'extra'"):
        open_source(path, "data", True)


def test_a_cut_off_parquet_file(read, pictures, tmp_path):
    write_parquet(path := tmp_path / "one.parquet", pictures, [0, 1, 0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole Parquet"):
        read(path)
