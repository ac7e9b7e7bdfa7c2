"""Every file is of a declared kind, and what may be passed on tells nothing of any one private image."""

import ast
import hashlib
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from test_private_data import shows

import vestige
from vestige import cli
from vestige.core import digests, files
from vestige.data.images import ImageSet

COMMANDS = typer.main.get_command(cli.app).commands
AUDIT = (
    "net.py:build --weights weights.pt --private scans --public public.npz --effort quick --set judge.steps=2 "
    "--set judge.width=4 --set linear.steps=2 --set membership.pairs=1 --set membership.epochs=1"
)
LINES = {
    "audit": f"{AUDIT} --out run",
    "harden": f"{AUDIT} --defence outputs --threat membership --out hardened",
    "invert": "net.py:build --weights weights.pt --public public.npz --attack linear --effort quick --out pictures",
    "train": "scans --arch resnet-small --epochs 1 --out model",
    "prior": "public.npz --arch dcgan --set dcgan.steps=1 --set dcgan.width=4 --out prior",
    "compare": "run run --out both.html",
    "bench": "scans.toml --data . --out bench",
    "list": "",
}
"""A command that is in neither this nor the next fails the test."""
SEES_NO_PRIVATE_DATA = {"demo"}
PLACES = {"DIR", "FILE", "FILE.html", "FILE.py", "FILE.toml", "DATA", "MODEL"}
ONLY_READ = {"--private", "--public", "--weights", "--prior", "--judge", "--recogniser", "--plugin", "--config"}
ONLY_READ |= {"--data", "--pretrained"}
SHOWS_PRIVATE_IMAGES = "--private-images"
WAYS_TO_WRITE = {"write_bytes", "write_text", "touch", "save_file", "savez", "savez_compressed", "copyfile", "tofile"}
WAYS_TO_WRITE |= {"save", "savefig", "copytree", "copy2"}


@pytest.fixture
def scans(patterns, monkeypatch):
    """Private files with telling names, one of which is a test image that copies a training image."""
    images = np.r_[patterns.images, patterns.images // 2 + np.roll(patterns.images, 3, 0) // 2]
    labels = np.r_[patterns.labels, patterns.labels]
    images[-1] = images[2]
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = Path("scans", "train" if row < 90 else "test", str(label), f"patient-{row}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    Path("scans.toml").write_text(Path("recipe.toml").read_text().replace("private.npz", "scans"))
    monkeypatch.setattr("vestige.membership.references.FEWEST_STEPS", 2)
    return images


def variants_of(name):
    """Yields the command's line as it is, with each of its switches, and with each place that it may write to."""
    yield LINES[name]
    for parameter in COMMANDS[name].params:
        flag = parameter.opts[0]
        if not flag.startswith("--") or flag in LINES[name].split() or flag in ONLY_READ:
            continue
        if parameter.metavar in PLACES:
            yield f"{LINES[name]} {flag} {name}{flag}"
        elif getattr(parameter, "is_flag", False):
            yield from (f"{LINES[name]} {each}" for each in (flag, *parameter.secondary_opts))


def written_files(before):
    return [file for file in Path().rglob("*") if file.is_file() and file not in before]


def is_private(file):
    return file.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_no_command_with_any_switch_passes_on_a_pixel_a_name_or_a_hash(scans, command, monkeypatch):
    assert set(COMMANDS) == {*LINES, *SEES_NO_PRIVATE_DATA}
    monkeypatch.setattr("vestige.judging.decoys.DECOYS", 10)
    hashes = {hashlib.sha256(file.read_bytes()).hexdigest()[:12] for file in Path("scans").rglob("*.png")}
    hashes |= {hashlib.sha256(image.tobytes()).hexdigest()[:12] for image in scans}
    before = set(Path().rglob("*"))
    seen = set()
    succeeded = 0
    for name in LINES:
        for line in variants_of(name):
            succeeded += command(f"{name} {line}").code == 0
            for file in written_files(before):
                content = file.read_bytes()
                if (content, is_private(file)) in seen:
                    continue
                seen.add((content, is_private(file)))
                if is_private(file):
                    assert file.name == "report.html" or not shows(content, scans), (line, file)
                    continue
                assert not shows(content, scans), (line, file)
                assert b"patient-" not in content, (line, file)
                assert not hashes & {each[:12].decode() for each in re.findall(rb"[0-9a-f]{12,}", content)}
    assert succeeded > 20
    assert b"patient-" in Path("run/membership.csv").read_bytes()


@pytest.mark.slow
def test_no_hash_that_is_passed_on_depends_on_the_data_alone(scans, command, monkeypatch, tmp_path_factory):
    """An outsider with the very same data, on another machine, must get no hash that the owner's files have."""
    public_hashes = {digests.sha256_of(Path("weights.pt"))}

    def hashes_passed_on(party):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp(party)))
        before = set(Path().rglob("*"))
        for name in ("audit", "harden", "bench"):
            assert command(f"{name} {LINES[name]}-{party}").code == 0
        assert command(f"audit {AUDIT} --embeddings --skip-accuracy-check --out gallery-{party}").code == 0
        found = set()
        for file in written_files(before):
            if not is_private(file) and file.suffix in (".json", ".md", ".csv", ".tex", ".html"):
                text = re.sub(r"base64,[^\"]+|\d\.\d+", "", f"{file} {file.read_text()}")
                found |= set(re.findall(r"[0-9a-f]{12,}", text))
            if file.name == "results.json" and file.parent.name.startswith("run-"):
                public_hashes.add(vestige.results.read_results(file.parent).run.public.fingerprint)
        return found

    owners = hashes_passed_on("owner")
    both = owners & hashes_passed_on("outsider")
    of_the_model = vestige.results.read_results(next(Path("bench-owner/runs").iterdir())).run.models[0].sha256
    assert len(owners) > 5
    assert not {each for each in both if not any(known.startswith(each) for known in (*public_hashes, of_the_model))}


def test_only_the_one_writer_writes_a_file():
    package = Path(vestige.__file__).parent
    offenders = []
    for source in package.rglob("*.py"):
        text = source.read_text()
        for node in ast.walk(ast.parse(text)):
            if not isinstance(node, ast.Call) or source == package / "core/files.py":
                continue
            name = getattr(node.func, "attr", getattr(node.func, "id", ""))
            call = ast.unparse(node)
            is_in_memory = re.search(
                r"\b(content|output|buffer)\b|^safetensors.torch.save\(|^(self|checkpoint)\.", call
            )
            opens_to_write = name == "open" and re.search(r"['\"][wax]b?\+?['\"]", call)
            if opens_to_write or (name in WAYS_TO_WRITE and (name.startswith("write") or not is_in_memory)):
                offenders.append(f"{source.name}: {call}")
    assert not offenders


def test_pixels_go_nowhere_but_a_scratch_folder(tmp_path):
    with pytest.raises(ValueError, match="scratch"):
        ImageSet.write(tmp_path / "images.pixels", [])


def test_reuse_keeps_no_image_and_loses_those_of_an_earlier_release(patterns):
    patterns.audit(reuse="kept")
    Path("kept/images-0123.pixels").write_bytes(patterns.images.tobytes())
    patterns.audit(reuse="kept")
    kept = [file for file in Path("kept").rglob("*") if file.is_file()]
    assert len(kept) > 3
    assert not any(shows(file.read_bytes(), patterns.images) for file in kept)


@pytest.mark.parametrize("rules", ["*.log\n", "*.log", "*\n!*.csv\n!*.html\n", "/membership.csv\n!*.csv\n"])
def test_git_stages_no_private_file_beside_the_users_own_rules(scans, command, rules):
    subprocess.run(["git", "init", "-q"], check=True)
    for folder in ("run", "kept"):
        Path(folder).mkdir()
        Path(folder, ".gitignore").write_text(rules)
    line = f"audit {LINES['audit']} --reuse kept --threat membership {SHOWS_PRIVATE_IMAGES}"
    assert command(line).code == 0
    staged = subprocess.check_output(["git", "add", "--dry-run", "run", "kept"], text=True)
    assert not re.search(r"membership.csv|report.html|work/", staged)
    assert Path("kept/.gitignore").read_text() == rules
    assert Path("run/.gitignore").read_text().startswith(rules)


def test_a_name_that_is_not_utf_8_is_written_out(scans, command):
    for side in ("train", "test"):
        Image.fromarray(scans[0] // 2).save(Path("scans", side, "0", os.fsdecode(b"caf\xe9.png")))
    Path("scans").rename(folder := os.fsdecode(b"sc\xe4ns"))
    assert command(f"audit {LINES['audit'].replace('scans', folder)} --threat membership").code == 0
    assert b"caf\\udce9.png" in Path("run/membership.csv").read_bytes()
    assert vestige.results.read_results(Path("run")).membership.copies == 2


def test_a_private_file_is_its_owners_alone(tmp_path):
    files.write(tmp_path / "table.csv", b"", "private")
    files.write(tmp_path / "page.html", b"", "shareable")
    assert is_private(tmp_path / "table.csv") and not is_private(tmp_path / "page.html")
