"""Turns a class of options into a function's arguments, and their documentation."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple, TypeVar, get_type_hints

R = TypeVar("R")
NO_FLAG = "-"


class Doc(NamedTuple):
    help: str
    example: str
    """As Python."""
    metavar: str | None = None
    flag: str | None = None
    """By default, after the option's name. Empty for an argument that is given by position."""
    repeatable: bool = False


def declared(options: type[Any]) -> list[tuple[Parameter, Doc]]:
    """What must be given comes first, and then a class's own options before those that it inherits."""
    hints, types, found = get_type_hints(options, include_extras=True), get_type_hints(options), []
    fields = {field.name: field for field in dataclasses.fields(options)}
    for name in dict.fromkeys(name for kind in options.__mro__ for name in inspect.get_annotations(kind)):
        doc, default = next(each for each in hints[name].__metadata__ if isinstance(each, Doc)), fields[name].default
        default = Parameter.empty if default is dataclasses.MISSING else None if doc.repeatable else default
        kind = Parameter.POSITIONAL_OR_KEYWORD if doc.flag == "" else Parameter.KEYWORD_ONLY
        found.append((Parameter(name, kind, default=default, annotation=types[name]), doc))
    return sorted(found, key=lambda each: (each[0].kind, each[0].default is not Parameter.empty))


def takes(options: type[Any]) -> Callable[[Callable[[dict[str, Any]], R]], Callable[..., R]]:
    """The function is called with the options as arguments, and receives those that were given."""

    def decorate(run: Callable[[dict[str, Any]], R]) -> Callable[..., R]:
        signature = inspect.Signature([each.replace(annotation=Parameter.empty) for each, _ in declared(options)])

        @functools.wraps(run)
        def command(*arguments: Any, **keywords: Any) -> R:
            return run(signature.bind_partial(*arguments, **keywords).arguments)

        lines = (f"    {each.name}: {doc.help} Example: `{doc.example}`." for each, doc in declared(options))
        command.__doc__ = "\n".join([inspect.getdoc(run) or "", "", "Args:", *lines])
        command.__signature__ = signature  # type: ignore[attr-defined]
        return command

    return decorate
