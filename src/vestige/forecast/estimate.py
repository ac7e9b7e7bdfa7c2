"""The estimate of an audit's time, memory and disk, which a dry run returns."""

from dataclasses import dataclass

from vestige.core.progress import duration

GIB = 2**30


@dataclass(frozen=True)
class Part:
    """A piece of work, with its time on this machine."""

    title: str
    seconds: float
    is_certain: bool = True
    """False if it runs only for what would pass."""
    shared_as: object = None
    """Audits of the same data and seed that name the same thing here do the work once."""
    needs_target: bool = True


@dataclass(frozen=True)
class Forecast:
    """What an audit is expected to take, with no stored work."""

    parts: list[Part]
    memory: int
    """In bytes."""
    disk: int
    """In bytes."""

    @property
    def seconds(self) -> float:
        """The time for a model that plainly leaks."""
        return sum(part.seconds for part in self.parts if part.is_certain)

    @property
    def most_seconds(self) -> float:
        """The time if every part runs."""
        return sum(part.seconds for part in self.parts)

    @property
    def summary(self) -> str:
        least = duration(self.seconds)
        most = duration(self.most_seconds)
        return f"From scratch, it takes about {least} if the model plainly leaks, and else up to {most}."

    @property
    def text(self) -> str:
        """The parts as a table, and then the totals."""
        totals: dict[tuple[str, bool], float] = {}
        for part in self.parts:
            key = part.title, part.is_certain
            totals[key] = totals.get(key, 0) + part.seconds
        lines = []
        for (title, is_certain), seconds in totals.items():
            condition = "" if is_certain else ", only for what would pass"
            lines.append(f"{title:<34}{duration(seconds):>8}{condition}")
        space = f"Memory: {self.memory / GIB:.1f} GiB. Disk: {self.disk / GIB:.1f} GiB."
        return "\n".join([*lines, "", self.summary, space])
