"""What the results of all stages and commands have in common."""

from collections.abc import Iterator

from pydantic import BaseModel

Lines = Iterator[tuple[str, str]]


class Result(BaseModel):
    """`--json` prints its fields."""

    def lines(self) -> Lines:
        """Its part of the closing summary: a heading, which may be empty, and a text."""
        for _, value in self:
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, Result):
                    yield from part.lines()


class Counts(BaseModel):
    built: int = 0
    cached: int = 0


class Work(Result):
    """The result of anything that runs steps."""

    steps: Counts
    stages: dict[str, Counts]
    warnings: list[str]

    def lines(self) -> Lines:
        built = [f"{name} {n.built}" for name, n in self.stages.items() if n.built]
        cached = [f"{name} {n.cached}" for name, n in self.stages.items() if n.cached]
        yield "Built", ", ".join(built) or "nothing"
        yield "Cached", ", ".join(cached) or "nothing"
        yield from super().lines()
