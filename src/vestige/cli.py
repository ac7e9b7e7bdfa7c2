"""The command line. Commands import torch when they run, so that `--help` is instant."""

import argparse
import inspect
import io
import sys
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer import Argument, Option

import vestige
from vestige import options
from vestige.core.allocator import keep_freed_memory
from vestige.core.config import with_config
from vestige.core.signatures import NO_FLAG, Doc, declared, flag_of
from vestige.errors import InputError, printable
from vestige.runs.stale import mark_stale_for
from vestige.settings import parse_assignments

BAD_INPUT = 2
CHECK_FAILED = 3
FOLDER_KINDS = {"audit": "run", "harden": "harden"}

app = typer.Typer(
    help="Shows what an image model gives away about its training data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _as_flag(parameter: Parameter, doc: Doc) -> Parameter:
    """Makes typer's parameter. It has no default, so that a config's may apply, and the options check its text."""
    kinds = () if doc.metavar else (parameter.annotation, *get_args(parameter.annotation))
    kind: Any = next((each for each in kinds if each is bool or get_origin(each) is Literal), str)
    flag = flag_of(parameter.name, doc)
    if kind is bool and parameter.default is not False:
        flag += f"/--no-{flag[2:]}"
    is_positional = doc.flag == ""
    text = doc.help
    if doc.repeatable and not is_positional:
        text += " Repeatable."
    if kind is not bool and parameter.default not in (None, Parameter.empty):
        text += f" Default: {parameter.default}."
    metavar = doc.metavar or (parameter.name.upper() if kind is str else None)
    how = Argument(help=text, metavar=metavar) if is_positional else Option(flag, help=text, metavar=metavar)
    annotation = Annotated[(list[str] if doc.repeatable else kind) | None, how]  # type: ignore[valid-type]
    return Parameter(parameter.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _command(arguments: type[Any]) -> Callable[[Callable[[dict[str, Any]], None]], None]:
    """Registers a command whose flags are the options of `arguments`."""

    def register(run: Callable[[dict[str, Any]], None]) -> None:
        def command(**flags: Any) -> None:
            keywords = {name: value for name, value in flags.items() if value not in (None, [])}
            if "settings" in keywords:
                keywords["settings"] = parse_assignments(keywords["settings"])
            _require_complete(run.__name__, arguments, with_config(keywords))
            run(keywords)

        flags = [_as_flag(parameter, doc) for parameter, doc in declared(arguments) if doc.flag != NO_FLAG]
        command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
        command.__annotations__ = {flag.name: flag.annotation for flag in flags}
        app.command(run.__name__, help=run.__doc__)(command)

    return register


def _require_complete(command: str, arguments: type[Any], keywords: dict[str, Any]) -> None:
    needs_out = not (command == "audit" and keywords.get("dry_run"))
    missing = [
        doc.metavar if doc.flag == "" else flag_of(parameter.name, doc)
        for parameter, doc in declared(arguments)
        if parameter.name not in keywords
        and (parameter.default is Parameter.empty or (parameter.name == "out" and needs_out))
    ]
    if missing:
        raise InputError(f"Give {', '.join(map(str, missing))}. See `vestige {command} --help`.")


def _call(function: Callable[..., Any], keywords: dict[str, Any]) -> Any:
    """Calls a public function without the wrapper that would reword its errors for Python."""
    return inspect.unwrap(function)(**keywords)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"vestige {vestige.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def demo(out: Annotated[Path, Option(help="The run folder.")] = Path("demo-run")) -> None:
    """Show a leak of each kind, and a mend that passes, on handwritten digits."""
    from vestige.demo import run_demo

    done = run_demo(out)
    print(done.text)


@_command(options.AuditArguments)
def audit(keywords: dict[str, Any]) -> None:
    """Attack a model, judge the results against controls, and write a report."""
    from vestige.report.terminal import print_audit

    try:
        result = _call(vestige.audit, keywords)
    except vestige.GateFailed as failure:
        print_audit(failure.result)
        raise typer.Exit(CHECK_FAILED) from None
    if isinstance(result, vestige.Forecast):
        print(result.text)
    else:
        print_audit(result)


@_command(options.HardenArguments)
def harden(keywords: dict[str, Any]) -> None:
    """Try defences on a leaky model, audit each, and recommend one."""
    from vestige.hardening.result import HardenFailed

    try:
        print(printable(_call(vestige.harden, keywords).text))
    except HardenFailed as failure:
        print(printable(failure.hardened.text))
        raise typer.Exit(CHECK_FAILED) from None


@_command(options.InvertArguments)
def invert(keywords: dict[str, Any]) -> None:
    """Run one attack on a model, and write its pictures. This needs no private data, and gives no verdict."""
    found = _call(vestige.invert, keywords)
    grid = found.folder / f"{found.attack}.png"
    print(f"Made {len(found.labels):,} pictures with {found.queries:,} queries. Look at them in {grid}.")


@_command(options.TrainArguments)
def train(keywords: dict[str, Any]) -> None:
    """Train a classifier, and save it as a model folder that `audit` takes."""
    saved = _call(vestige.train, keywords)
    tested = "" if saved.test_accuracy is None else f", {saved.test_accuracy:.2%} on the test images"
    print(f"Saved {saved.folder}: {saved.train_accuracy:.2%} right on the training images{tested}.")
    for name, value in saved.measured.items():
        print(f"{name}: {_as_text(value)}")


def _as_text(value: float | None) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "unavailable" if value is None else f"{value:.4g}"


@_command(options.PriorArguments)
def prior(keywords: dict[str, Any]) -> None:
    """Train a generator of public images, and save it as a file that `audit --prior` takes."""
    saved = _call(vestige.train_prior, keywords)
    print(f"Saved {saved.file}. Look at its samples in {saved.samples}.")


@_command(options.CompareArguments)
def compare(keywords: dict[str, Any]) -> None:
    """Show what changed between audits, and set accuracy against leakage."""
    from vestige.report.terminal import print_comparison

    print_comparison(_call(vestige.compare, keywords))


@_command(options.BenchArguments)
def bench(keywords: dict[str, Any]) -> None:
    """Run a recipe's grid of audits, and write its tables beside the paper's values."""
    done = _call(vestige.bench, keywords)
    print(done.text)
    if not done.as_expected:
        raise typer.Exit(CHECK_FAILED)


@app.command("list")
def list_choices(
    settings: Annotated[bool, Option("--settings", help="Show every key of --set, by effort.")] = False,
    plugins: Annotated[list[Path] | None, Option("--plugin", metavar="FILE.py", help="Also show its entries.")] = None,
) -> None:
    """Show the attacks, the defences, the default suites and the architectures."""
    from vestige.commands import listing
    from vestige.extensions import plugged_in

    with plugged_in(plugins):
        print(*(listing.settings() if settings else listing.choices()), sep="\n")


def main() -> None:
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log on Windows cannot hold every class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        _mark_earlier_result_stale()
        for problem in error.problems:
            print(f"Error: {printable(problem)}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except SystemExit as stop:
        if stop.code == BAD_INPUT:
            _mark_earlier_result_stale()
        raise


def _mark_earlier_result_stale() -> None:
    """After a command line that could not be read, CI must not publish the last model's summary as this one's."""
    command, *words = sys.argv[1:] or [""]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", nargs="?")
    parser.add_argument("--config", nargs="?")
    if command in FOLDER_KINDS and "--dry-run" not in words:
        mark_stale_for(vars(parser.parse_known_args(words)[0]), FOLDER_KINDS[command])
