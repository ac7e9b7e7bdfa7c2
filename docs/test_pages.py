"""`make pages`: follows the README, the tutorials and the notebook as a reader would, and checks generated pages."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parent
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MAKE = {"make demo": "vestige demo --out demo-run", "make test": "vestige --version"}
"""These would install a second environment, and CI has run `make test` already."""
FIGURE = re.compile(r"\d[\d.,]*")


def run(line, folder):
    """Returns what a command printed. A comment such as `# exits 3` gives a code other than 0."""
    command, _, code = line.partition("# exits ")
    command = MAKE.get(command.partition("#")[0].strip(), command)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(shlex.split(command), cwd=folder, env=os.environ | {"PATH": path}, capture_output=True)
    print(f"$ {line}\n{done.stdout.decode()}")
    assert done.returncode == int(code or 0), done.stderr.decode()
    return done.stdout.decode()


def words_of(text):
    """Figures differ a little between processors, so only the words are compared."""
    return " ".join(FIGURE.sub("", text).split())


@pytest.mark.parametrize(
    "page", [DOCS.parent / "README.md", *sorted(DOCS.glob("tutorials/*.md"))], ids=lambda x: x.stem
)
def test_a_page_does_what_it_says(page, tmp_path):
    printed, missing = "", []
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "sh":
            printed = "".join(run(line, tmp_path) for line in text.replace("\\\n", "").splitlines())
        elif language == "text":
            missing += [part for part in text.split("[...]") if words_of(part) not in words_of(printed)]
        else:
            name = text.partition("\n")[0].removeprefix("# ")
            (tmp_path / name).write_text(text, "utf-8")
    assert printed and not missing


def test_the_notebook_runs(tmp_path):
    cells = json.loads((DOCS.parent / "examples/three_papers.ipynb").read_bytes())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    # As in a notebook, its classes then have no file.
    printed = run(shlex.join(["python", "-c", code]), tmp_path)
    named = {line.split()[0]: int(line.split()[2].rstrip("%,")) for line in printed.splitlines()}
    assert min(named["kedmi"], named["logit_kedmi"]) > named["prior_only"] + 50


def test_the_generated_pages_are_current():
    for name, content in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert (DOCS / name).read_text("utf-8") == content, "Run `make docs`."
