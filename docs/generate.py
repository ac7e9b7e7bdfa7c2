"""Writes the pages of the manual that come from the code: `python docs/generate.py`."""

import doctest
import inspect
import textwrap
from pathlib import Path

import vestige
from vestige import options
from vestige.core.signatures import NO_FLAG, declared, flag_of
from vestige.results import SCHEMA, as_json

COMMANDS = {
    "audit": options.AuditArguments,
    "harden": options.HardenArguments,
    "invert": options.InvertArguments,
    "train": options.TrainArguments,
    "prior": options.PriorArguments,
    "compare": options.CompareArguments,
    "bench": options.BenchArguments,
}
NOTICE = "<!-- docs/generate.py writes this page from the code. -->"


def options_page():
    lines = [
        "# Options",
        "",
        NOTICE,
        "",
        "Each option is a flag of its command and a keyword of its [function](python.md).",
    ]
    of_audit = {parameter.name for parameter, _ in declared(options.AuditArguments)}
    for command, arguments in COMMANDS.items():
        lines += ["", f"## vestige {command}", ""]
        if command == "harden":
            lines += ["It takes the options of `audit`, and these.", ""]
        lines += ["| Flag | In Python | Meaning |", "|---|---|---|"]
        for parameter, doc in declared(arguments):
            if command == "harden" and parameter.name in of_audit:
                continue
            flag = {"": f"`{doc.metavar}`", NO_FLAG: ""}.get(doc.flag, f"`{flag_of(parameter.name, doc)}`")
            has_default = not any(parameter.default is each for each in (None, False, parameter.empty))
            meaning = f"{doc.help} Default: `{parameter.default}`." if has_default else doc.help
            lines.append(f"| {flag} | `{parameter.name}={doc.example}` | {meaning} |")
    return "\n".join(lines) + "\n"


def python_page():
    lines = [
        "# Python",
        "",
        NOTICE,
        "",
        "These names, and those of [`vestige.plugin`](plugins.md), are the public interface.",
    ]
    public = {name: getattr(vestige, name) for name in vestige.__all__ if not name.startswith("_")}
    for name, thing in sorted(public.items(), key=lambda item: inspect.isclass(item[1])):
        lines += ["", f"## vestige.{name}", "", *described(name, thing)]
    return "\n".join(lines) + "\n"


def described(name, thing):
    text, _, example = inspect.getdoc(thing).partition("Example:\n")
    lines = []
    for paragraph in text.strip().split("\n\n"):
        heading, _, body = paragraph.partition(":\n")
        if heading == "Args" and "Example: `" in body and hasattr(thing, "__wrapped__"):
            command = "prior" if name == "train_prior" else name
            lines += [f"It takes [these options](options.md#vestige-{command}).", ""]
        elif heading in ("Args", "Raises"):
            items = textwrap.dedent(body).replace("\n    ", " ").splitlines()
            lines += [f"**{heading}**", "", *(f"- {item}" for item in items), ""]
        elif heading == "Returns":
            lines += [f"**Returns:** {' '.join(body.split())}", ""]
        else:
            lines += [paragraph, ""]
    if inspect.isclass(thing) and not issubclass(thing, Exception):
        members = [each for each in (*inspect.get_annotations(thing), *vars(thing)) if not each.startswith("_")]
        lines += ["It has " + ", ".join(f"`{each}`" for each in dict.fromkeys(members)) + ".", ""]
    if example:
        code = "".join(each.source for each in doctest.DocTestParser().get_examples(textwrap.dedent(example)))
        lines += ["```python", (code or textwrap.dedent(example)).strip(), "```", ""]
    return lines[:-1]


def pages():
    schema = as_json(SCHEMA.json_schema()).decode()
    return {"options.md": options_page(), "python.md": python_page(), "results.schema.json": schema}


if __name__ == "__main__":
    for name, content in pages().items():
        Path(__file__).with_name(name).write_text(content, encoding="utf-8")
