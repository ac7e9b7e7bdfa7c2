"""The command line. Commands import torch when they run, so that `--help` is instant."""

import inspect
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
from vestige.core.signatures import NO_FLAG, Doc, declared
from vestige.errors import InputError
from vestige.settings import parse_assignments

BAD_INPUT, CHECK_FAILED = 2, 3

app = typer.Typer(
    help="Shows what an image classifier gives away about its training data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _as_flag(parameter: Parameter, doc: Doc) -> Parameter:
    """It has no default, so that the options' own apply, or a config's. Values stay text, which the options check."""
    flag = "--" + parameter.name.replace("_", "-")
    kinds = () if doc.metavar else (parameter.annotation, *get_args(parameter.annotation))
    kind: Any = next((each for each in kinds if each is bool or get_origin(each) is Literal), str)
    flag += f"/--no-{flag[2:]}" * (kind is bool and parameter.default is not False)
    text = doc.help + " Repeatable." * (doc.repeatable and doc.flag != "")
    text += f" Default: {parameter.default}." * (kind is not bool and parameter.default not in (None, Parameter.empty))
    metavar = doc.metavar or (parameter.name.upper() if kind is str else None)
    how = (
        Argument(help=text, metavar=metavar) if doc.flag == "" else Option(doc.flag or flag, help=text, metavar=metavar)
    )
    annotation = Annotated[(list[str] if doc.repeatable else kind) | None, how]  # type: ignore[valid-type]
    return Parameter(parameter.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _command(arguments: type[Any]) -> Callable[[Callable[[dict[str, Any]], None]], None]:
    def register(run: Callable[[dict[str, Any]], None]) -> None:
        def command(**given: Any) -> None:
            if given.get("settings"):
                given["settings"] = parse_assignments(given["settings"])
            given = with_config({name: value for name, value in given.items() if value not in (None, [])})
            needed = (
                each
                for each in declared(arguments)
                if each[0].default is Parameter.empty
                or (each[0].name == "out" and (run.__name__, given.get("dry_run")) != ("audit", True))
            )
            if missing := [
                f"--{each.name}" if doc.flag is None else doc.metavar for each, doc in needed if each.name not in given
            ]:
                raise InputError(f"Give {', '.join(map(str, missing))}. See `vestige {run.__name__} --help`.")
            run(given)

        flags = [_as_flag(parameter, doc) for parameter, doc in declared(arguments) if doc.flag != NO_FLAG]
        command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
        command.__annotations__ = {flag.name: flag.annotation for flag in flags}
        app.command(run.__name__, help=run.__doc__)(command)

    return register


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
    """Train a classifier on the digits 0-4, and audit it."""
    from vestige.commands.demo import run_demo
    from vestige.report.terminal import print_audit

    print_audit(run_demo(out))


@_command(options.AuditArguments)
def audit(given: dict[str, Any]) -> None:
    """Attack a model, judge the results against controls, and write a report."""
    from vestige.report.terminal import print_audit

    try:
        result = vestige.audit(**given)
        print(result.text) if given.get("dry_run") else print_audit(result)
    except vestige.GateFailed as failure:
        print_audit(failure.result)
        raise typer.Exit(CHECK_FAILED) from None


@_command(options.HardenArguments)
def harden(given: dict[str, Any]) -> None:
    """Try defences on a leaky model, audit each, and recommend one."""
    from vestige.report.terminal import print_audit

    try:
        result = vestige.harden(**given)
    except vestige.GateFailed as failure:
        print_audit(failure.result)
        raise typer.Exit(CHECK_FAILED) from None
    print("", *(f"{each.name}: {each.objection or 'It leaks less.'}" for each in result.tried), sep="\n")
    print("", result.finding, *filter(None, [result.code, result.weights]), f"Report: {result.report}", sep="\n")


@_command(options.TrainArguments)
def train(given: dict[str, Any]) -> None:
    """Train a classifier, and save it as a model folder that `audit` takes."""
    saved = vestige.train(**given)
    tested = "" if saved.test_accuracy is None else f", {saved.test_accuracy:.2%} on the test images"
    print(f"Saved {saved.folder}: {saved.train_accuracy:.2%} right on the training images{tested}.")
    for name, value in saved.measured.items():
        print(f"{name}: {'unavailable' if value is None else f'{value:.4g}'}")


@_command(options.PriorArguments)
def prior(given: dict[str, Any]) -> None:
    """Train a generator of public images, and save it as a file that `audit --prior` takes."""
    saved = vestige.train_prior(**given)
    print(f"Saved {saved.file}. Look at its samples in {saved.samples}.")


@_command(options.CompareArguments)
def compare(given: dict[str, Any]) -> None:
    """Show what changed between audits, and set accuracy against leakage."""
    from vestige.report.terminal import print_comparison

    print_comparison(vestige.compare(**given))


@_command(options.BenchArguments)
def bench(given: dict[str, Any]) -> None:
    """Run a recipe's grid of audits, and write its tables beside the paper's values."""
    print((done := vestige.bench(**given)).text)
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
    try:
        app()
    except InputError as error:
        for problem in error.problems:
            print(f"Error: {problem}", file=sys.stderr)
        sys.exit(BAD_INPUT)
