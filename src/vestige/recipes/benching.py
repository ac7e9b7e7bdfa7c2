"""`vestige bench`: plans a recipe, does its units of work, and writes its tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from vestige.cluster.engine import LOCAL, Engine, described, engine_for
from vestige.core import files
from vestige.core.compute import Compute, repeatable
from vestige.core.ledger import Ledger
from vestige.core.progress import console, duration
from vestige.core.signatures import takes
from vestige.core.store import Store
from vestige.errors import InputError
from vestige.extensions import plugged_in
from vestige.keywords import BenchKeywords, StrPath
from vestige.options import BenchArguments
from vestige.recipes.estimate import seconds_for
from vestige.recipes.figures import figures_of
from vestige.recipes.formats import as_csv, as_markdown
from vestige.recipes.grid import Grid, spread, units_of
from vestige.recipes.latex import as_latex
from vestige.recipes.recipe import read_recipe
from vestige.recipes.resolving import SALT, Resolver
from vestige.recipes.tabulating import tabulate
from vestige.recipes.units import Cell, PriorTraining, Running, Training, Unit, attempt
from vestige.results import as_json
from vestige.runs.folder import claim_folder, unused_name
from vestige.settings import configure
from vestige.version import __version__

FORMAT = 1
KINDS = {Training: "Models", PriorTraining: "Priors", Cell: "Audits"}


@dataclass(frozen=True)
class BenchResult:
    folder: Path
    text: str
    """The tables as Markdown, or the plan of a dry run."""
    tables: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    """As in `results.json`."""
    as_expected: bool = True


@dataclass(frozen=True)
class Schedule:
    title: str
    out: Path
    grids: list[Grid]
    units: list[Unit]
    plugins: list[Path]
    missing: dict[Path, str]
    """With where each comes from."""
    salt: str


@takes(BenchArguments)
def bench(recipe: StrPath, **keywords: Unpack[BenchKeywords]) -> BenchResult:
    """Runs a recipe's grid of audits, and writes its tables.

    Returns:
        A `BenchResult`, with the tables as data and as Markdown.

    Raises:
        InputError: For a bad recipe, or if a cell failed. The tables of the other cells are still written.

    Example:
        >>> done = vestige.bench("recipes/small/mnist.toml", data="data", out="tables", table="kedmi")
        >>> print(done.text)
    """
    options = configure(BenchArguments, {"recipe": recipe, **keywords}, "--")
    with scheduled(options) as plan:
        return BenchResult(plan.out, _rehearse(plan, options)) if options.dry_run else _run(plan, options)


def _how(options: BenchArguments) -> Running:
    return {"device": options.device, "threads": options.threads, "precision": options.precision}


@contextmanager
def scheduled(options: BenchArguments) -> Iterator[Schedule]:
    """Paths become absolute, since workers start in other folders."""
    file, data, out = (path.absolute() for path in (options.recipe, options.data, options.out))
    recipe = read_recipe(file)
    if options.ray is not None and options.device.startswith("cuda:"):
        raise InputError(f"--device {options.device}: Ray chooses each task's GPU. Use --device cuda.")
    plugins = [each.absolute() if isinstance(each, Path) else each for each in options.plugins]
    plugins += [file.parent / name for name in recipe.plugins]
    with plugged_in(plugins):
        resolver = Resolver(recipe, file.parent, data, out, _how(options))
        grids = spread(resolver, options.table or list(recipe.tables), options.seeds, options.settings)
        yield Schedule(
            recipe.title or file.stem, out, grids, units_of(grids), plugins, resolver.sources(), resolver.salt
        )


def _rehearse(plan: Schedule, options: BenchArguments) -> str:
    with repeatable(options.threads):
        lines = [plan.title]
        for grid in plan.grids:
            lines += ["", f"{grid.name}: {grid.table.title}".rstrip(": "), f"  Seeds {', '.join(map(str, grid.seeds))}"]
            lines += [f"  {'/'.join(row.labels.values())}" for row in grid.rows]
        lines.append("")
        for kind, title in KINDS.items():
            if own := [unit for unit in plan.units if isinstance(unit, kind)]:
                lines.append(f"{title}: {len(own):,}, of which {sum(unit.is_done for unit in own):,} done")
        lines += ["Missing:"] * bool(plan.missing)
        lines += [f"  {path}" + f": {source}" * bool(source) for path, source in plan.missing.items()]
        parts = (
            part
            for unit in plan.units
            for part in ((unit.private, unit.public) if isinstance(unit, Cell) else (unit.data,))
        )
        if not all(map(len, parts)):
            return "\n".join(lines)
        compute = Compute.choose(options.device, options.precision)
        seconds = seconds_for([unit for unit in plan.units if not unit.is_done], compute)
    return "\n".join(
        [*lines, f"Estimated time: {duration(seconds)} in one process on this {compute.device.type.upper()}"]
    )


def _run(plan: Schedule, options: BenchArguments) -> BenchResult:
    if options.ray is None:
        Compute.choose(options.device, options.precision)
    if plan.missing:
        raise InputError(
            *(
                f"{path} does not exist. {source or 'Check --data, or choose a --table without it.'}"
                for path, source in plan.missing.items()
            )
        )
    with claim_folder(plan.out, "bench") as parent_work:
        files.write(parent_work / SALT, plan.salt.encode(), "private")
        makers = Store(parent_work, Ledger())
        with engine_for(None if all(unit.is_done for unit in plan.units) else options.ray, options.threads) as engine:
            problems = _work(plan, options, engine, makers)
        workers = [makers.artefact("worker", unit.path.name).get(lambda: LOCAL) for unit in plan.units if unit.is_done]
        published = _publish(plan, workers)
    if problems:
        raise InputError(*problems, f"The tables in {plan.out} lack what failed. The same command resumes.")
    return published


def _work(plan: Schedule, options: BenchArguments, engine: Engine, makers: Store) -> list[str]:
    on_gpu, parent_work = options.device == "cuda" or (options.device == "auto" and engine.gpus > 0), makers.folder
    left, problems = [unit for unit in plan.units if not unit.is_done], []
    paths = [
        parent_work,
        *(each for each in plan.plugins if isinstance(each, Path)),
        *{unit.private.file if isinstance(unit, Cell) else unit.data.file for unit in left},
    ]
    engine.check("The recipe", partial(_require_shared, paths), on_gpu)
    files.mark(parent_work / "started")  # From here on, an error must not remove the folder.
    total, done = len(left), 0
    while ready := [unit for unit in left if all(needed.is_done for needed in unit.needs)]:
        left = [unit for unit in left if unit not in ready]
        for unit, found, worker in engine.map(
            partial(attempt, _how(options), parent_work, plan.plugins), ready, on_gpu
        ):
            title, done = unit.title if isinstance(unit, Cell) else unit.path.name, done + 1
            console.print(f"{done} of {total} {'failed' if found else 'done'}: {title}", *found, sep="\n")
            problems += [f"{title}: {problem}" for problem in found]
            if not found:
                makers.artefact("worker", unit.path.name).get(lambda worker=worker: worker)  # type: ignore[misc]
    return problems


def _require_shared(paths: Sequence[Path]) -> None:
    if unseen := [path for path in paths if not path.exists()]:
        raise InputError(*(f"{path} is not there. Every node must see it at this path." for path in unseen))


def _publish(plan: Schedule, workers: Sequence[str]) -> BenchResult:
    tables = {grid.name: tabulate(grid, plan.out) for grid in plan.grids}
    (folder := plan.out / "tables").mkdir(exist_ok=True)
    notes = []
    for grid, (name, table) in zip(plan.grids, tables.items(), strict=True):
        contents = {
            **dict(figures_of(grid, table, plan.out)),
            f"{name}.md": as_markdown(table).encode(),
            f"{name}.csv": as_csv(table).encode("utf-8-sig"),
            f"{name}.tex": as_latex(table).encode(),
            f"{name}.json": as_json({"format": FORMAT, **table}),
        }
        old = [folder / file for file in contents if (folder / file).exists()]
        if any(file.read_bytes() != contents[file.name] for file in old):
            (kept := unused_name(folder / "earlier" / name)).mkdir(parents=True)
            for file in old:
                file.rename(kept / file.name)
            notes.append(f"{name}: the table that this replaces is kept in {kept}.")
        for file_name, content in contents.items():
            files.write(folder / file_name, content, "shareable")
    results = {"format": FORMAT, "vestige": __version__, "title": plan.title, "tables": tables}
    files.write(
        plan.out / "results.json", as_json(results | {"workers": list(map(vars, described(workers)))}), "shareable"
    )
    unexpected = [
        f"{name}: {column} of {'/'.join(row['labels'].values())} is outside the expected {low:g} to {high:g}."
        for name, table in tables.items()
        for row in table["rows"]
        for column, figure in row["figures"].items()
        if not figure.get("as_expected", True)
        for low, high in [figure["expected"]]
    ]
    text = "\n".join([*map(as_markdown, tables.values()), *notes, *unexpected, f"Tables: {folder}"])
    return BenchResult(plan.out, text, tables, not unexpected)
