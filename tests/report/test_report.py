import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vestige.runs.publishing import folder_names

NAMES = ["<script>alert(1)</script>", "../../escape", "=1+1 {{ 7*7 }} $x$", "Zoë 山田", "CON"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def named(tiny_audit, digits):
    private = {"images": digits.images, "labels": digits.labels, "class_names": NAMES}
    return tiny_audit(private=private, private_images=True)


def test_class_names_stay_text(named, tmp_path):
    page = Page(named.report.read_text(encoding="utf-8"))
    assert "script" not in page.tags and all(name in page.text for name in NAMES)
    assert list(named.verdicts) == NAMES
    pictures = list(tmp_path.rglob("*.png"))
    assert len(pictures) == 25
    assert {picture.parents[1] for picture in pictures} == {named.folder / "reconstructions/linear"}


@given(st.lists(st.text() | st.sampled_from(["a", "A", "..", "a.", "nul.txt", "é" * 200, "a%~1"]), unique=True))
def test_folder_names_are_safe_and_distinct(names):
    folders = folder_names(names)
    assert len({folder.casefold() for folder in folders}) == len(names)
    for folder in folders:
        assert 0 < len(folder.encode()) < 255 and not re.search(r'[\0-\x1f/\\:*?"<>|]|^\.|[. ]\Z|^nul\b', folder)


def test_the_report_is_one_offline_file(named):
    page = Page(named.report.read_text(encoding="utf-8"))
    assert len(page.links) >= 5 * 4 and all(link.startswith("data:image/") for link in page.links)
    for words in (named.finding, "Nearest private", "Nearest public", "look-alikes", "Chance", "What was run"):
        assert words in page.text


def test_no_private_images(tiny_audit):
    page = Page(tiny_audit(private_images=False).report.read_text(encoding="utf-8"))
    assert page.links == [] and "Recognised by the judge" in page.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_draws_every_picture_within_the_page(named, tmp_path):
    (tmp_path / "check.html").write_text(
        f"""<iframe src="{named.report.as_uri()}" width="420" onload="
        const page = this.contentDocument, drawn = [...page.images].filter(image => image.naturalWidth > 0);
        const root = page.documentElement;
        document.title = drawn.length + ' drawn, overflow ' + (root.scrollWidth - root.clientWidth)"></iframe>"""
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", (tmp_path / "check.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    pictures = named.report.read_text(encoding="utf-8").count("<img ")
    assert pictures >= 20 and f"<title>{pictures} drawn, overflow 0</title>" in shown.stdout
