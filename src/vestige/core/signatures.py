"""Turns a class of options into a function's arguments, and their documentation."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple, ParamSpec, TypeVar, get_type_hints

from vestige.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")

NO_FLAG = "-"
FLAG_IN_TEXT = re.compile(r"`[^`]*`|(?<![\w/.-])(?P<flag>--[a-z][a-z-]*)(?: (?P<value>[\w][\w.,=-]*\w|\w))?")
VALUE_WORDS = {"white-box", "scores", "labels", "quick", "standard", "paper", "cpu", "cuda", "mps", "fp32", "bf16"}
VALUE_WORDS |= {"class", "membership", "none", "squash", "local", "leaks"}
"""The words that a message may give as a flag's value."""


class Doc(NamedTuple):
    """How an option appears in `--help` and in its function's docstring."""

    help: str
    example: str
    """As Python."""
    metavar: str | None = None
    flag: str | None = None
    """By default, after the option's name. Empty for an argument that is given by position."""
    repeatable: bool = False


def declared(options: type[Any]) -> list[tuple[Parameter, Doc]]:
    """Returns a class's options: those that must be given, then its own, then those that it inherits."""
    hints = get_type_hints(options, include_extras=True)
    types = get_type_hints(options)
    fields = {field.name: field for field in dataclasses.fields(options)}
    found = []
    for name in dict.fromkeys(name for kind in options.__mro__ for name in inspect.get_annotations(kind)):
        doc = next(each for each in hints[name].__metadata__ if isinstance(each, Doc))
        default = fields[name].default
        if default is dataclasses.MISSING:
            default = Parameter.empty
        elif doc.repeatable:
            default = None
        kind = Parameter.POSITIONAL_OR_KEYWORD if doc.flag == "" else Parameter.KEYWORD_ONLY
        found.append((Parameter(name, kind, default=default, annotation=types[name]), doc))
    return sorted(found, key=lambda each: (each[0].kind, each[0].default is not Parameter.empty))


def flag_of(name: str, doc: Doc) -> str:
    return doc.flag or "--" + name.replace("_", "-")


def takes(options: type[Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a command's Python function, which is called with keywords alone.

    It gets the options as its signature and its `Args`, and its errors name keywords in place of flags.
    The command line calls the function as it was written, through `__wrapped__`.
    """

    def decorate(run: Callable[..., R]) -> Callable[..., R]:
        signature = inspect.Signature([each.replace(annotation=Parameter.empty) for each, _ in declared(options)])

        @functools.wraps(run)
        def command(*arguments: Any, **keywords: Any) -> R:
            try:
                return run(**signature.bind_partial(*arguments, **keywords).arguments)
            except InputError as error:
                error.reword(lambda text: _with_keywords(text, options))
                raise

        lines = [f"    {each.name}: {doc.help} Example: `{doc.example}`." for each, doc in declared(options)]
        description, returns, rest = (inspect.getdoc(run) or "").partition("Returns:")
        command.__doc__ = "\n".join([f"{description}Args:", *lines, "", returns + rest])
        command.__signature__ = signature  # type: ignore[attr-defined]
        return command

    return decorate


def _with_keywords(text: str, options: type[Any]) -> str:
    """Rewrites the flags in a message as Python's keywords. A command in backquotes stays as it is."""
    parameters = {flag_of(each.name, doc): each for each, doc in declared(options)}
    parameters |= {f"--{each.name.replace('_', '-')}": each for each in parameters.values()}

    def rewrite(match: re.Match[str]) -> str:
        parameter = parameters.get(match["flag"])
        value = match["value"] or ""
        rest = f" {value}" if value else ""
        if parameter is None:
            return match[0]
        if parameter.annotation is bool and not text.startswith(":", match.end()):
            return f"{parameter.name}=True{rest}"
        if parameter.name == "settings" and "=" in value:
            key, _, setting = value.partition("=")
            return f'settings={{"{key}": {setting}}}'
        if re.fullmatch(r"[\d.,]+", value):
            return f"{parameter.name}=({value})" if "," in value else f"{parameter.name}={value}"
        if value in VALUE_WORDS:
            return f'{parameter.name}="{value}"'
        return f"`{parameter.name}`{rest}"

    return FLAG_IN_TEXT.sub(rewrite, text)
