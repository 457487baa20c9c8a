"""What a mix holds of each source, for the result, the description and the README."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import BaseModel

from tokenmill.core.results import Lines, Result
from tokenmill.core.text import counted, literal
from tokenmill.exports.formats.megatron import part_prefix
from tokenmill.exports.mix.plan import MixPlan, SourceName
from tokenmill.store.records import Record
from tokenmill.tokens.listing import ShardFile


class Amount(BaseModel):
    name: str
    available: int
    """Its tokens in the train split."""
    documents: int
    tokens: int
    """In the mix. Like `documents`, it counts each repeat."""
    share: float
    epochs: float

    def sentence(self) -> str:
        return f"{self.name}: {self.tokens:,} tokens, {self.share:.2%}, {self.epochs:.3f} epochs"

    def cells(self) -> list[str]:
        """Return its figures, under `HEADINGS`."""
        counts = (f"{count:,}" for count in (self.documents, self.available))
        return [f"{self.tokens:,}", f"{self.share:.2%}", f"{self.epochs:.3f}", *counts]


HEADINGS = ("Tokens", "Share", "Epochs", "Documents", "Tokens available")


class SourceAmount(Amount):
    source: int
    """Its position among the sources."""
    language: str | None = None


class WeightAmount(Amount):
    asked: float
    """Its weight over the sum of the weights."""
    sources: list[int]


class MixSummary(Result):
    budget: int
    max_epochs: float
    seed: int
    sources: list[SourceAmount]
    """Each source that has train tokens, in the mix or not."""
    weights: list[WeightAmount]

    @classmethod
    def of(
        cls,
        plan: MixPlan,
        files: Sequence[ShardFile],
        taken: Iterable[tuple[ShardFile, Sequence[int]]],
    ) -> Self:
        """Add up the documents and tokens `taken` from the train shards `files`.

        A source is named by its own weight, or else by its position. `named` gives it its label.
        """
        available, documents, tokens = Counter[int](), Counter[int](), Counter[int]()
        for file in files:
            available[file.source or 0] += file.tokens
        for file, counts in taken:
            documents[file.source or 0] += counts[0]
            tokens[file.source or 0] += counts[1]

        def amount(sources: Sequence[int]) -> Record:
            counters = {"available": available, "documents": documents, "tokens": tokens}
            sums = {name: sum(counter[s] for s in sources) for name, counter in counters.items()}
            share, epochs = sums["tokens"] / tokens.total(), sums["tokens"] / sums["available"]
            return {**sums, "share": share, "epochs": epochs}

        parts = {part.name: part for part in plan.parts if part.name}
        names = {
            part.sources[0]: name.removeprefix("source:")
            for name, part in parts.items()
            if not part.by_language
        }
        languages = {
            source: name.removeprefix("language:")
            for name, part in parts.items()
            if part.by_language
            for source in part.sources
        }
        return cls(
            budget=plan.budget,
            max_epochs=plan.max_epochs,
            seed=plan.seed,
            sources=[
                SourceAmount(
                    name=names.get(n, f"source {n + 1}"),
                    source=n,
                    language=languages.get(n),
                    **amount([n]),
                )
                for n in sorted(+available)
            ],
            weights=[
                WeightAmount(
                    name=name,
                    asked=float(part.share),
                    sources=list(part.sources),
                    **amount(part.sources),
                )
                for name, part in parts.items()
            ],
        )

    def named(self, names: Sequence[SourceName]) -> Self:
        """Return a copy with the sources' labels and languages. An empty label changes no name."""
        sources = []
        for source in self.sources:
            label, language = names[source.source]
            update = {"name": label or source.name, "language": language}
            sources.append(source.model_copy(update=update))
        return self.model_copy(update={"sources": sources})

    def data_path(self, prefix: str) -> str:
        """Return Megatron's argument for a mix that was exported at `prefix`."""
        words = ["1", prefix]
        if len(self.weights) > 1:
            words = []
            for number, weight in enumerate(self.weights):
                words += [f"{weight.asked:.6g}", part_prefix(prefix, number)]
        return shlex.join(["--data-path", *words])

    def lines(self) -> Lines:
        yield "Mix", f"a budget of {counted(self.budget, 'token')}, seed {self.seed}"
        yield from (("", source.sentence()) for source in self.sources)
        for weight in self.weights:
            if len(weight.sources) > 1:
                yield "", f"all of {weight.sentence()}"


def with_names(description: Record, names: Sequence[SourceName]) -> Record:
    """Return an export's description with the labels of its mix's sources, if it is a mix."""
    if "mix" not in description:
        return description
    mix = MixSummary.model_validate(description["mix"])
    return {**description, "mix": mix.named(names).model_dump()}


def readme(description: Record, prefix: str) -> str:
    """Return the README of a mix, from its description. `prefix` is how its files' names start."""
    mix = MixSummary.model_validate(description["mix"])
    documents, tokens = (sum(getattr(s, n) for s in mix.sources) for n in ("documents", "tokens"))
    origin = f" of {literal(description['release'])}" if description["release"] else ""
    lines = [
        f"# A mix of {counted(tokens, 'token')}",
        "",
        f"{counted(documents, 'document')} from the train split{origin}, in the format "
        f"{literal(description['export'])}, as {description['dtype']}. The budget was "
        f"{counted(mix.budget, 'token')}, with at most {mix.max_epochs:g} epochs of a source. "
        f"The seed {mix.seed} chose the documents, and the seed "
        f"{description['shuffle']} their order.",
        "",
        *_table(
            ["Source", "Language"],
            [([literal(s.name), literal(s.language or "")], s) for s in mix.sources],
        ),
        "",
        "Epochs are a source's tokens in the mix over its tokens available. At 2.3 epochs, each "
        "document is there two or three times.",
    ]
    if mix.weights:
        rows = [([literal(weight.name), f"{weight.asked:.2%}"], weight) for weight in mix.weights]
        lines += ["", "## Weights", "", *_table(["Weight", "Asked"], rows)]
    if description["export"] == "megatron":
        lines += ["", "## Megatron", "", "Prefixes are relative to this folder."]
        if len(mix.weights) > 1:
            lines += [
                "",
                "Give the whole mix as one dataset:",
                "",
                _code(shlex.join(["--data-path", prefix])),
                "",
                "Or let Megatron do the blending and the repeating. Each of these prefixes has "
                "the documents of one weight, once, in the order of the table:",
            ]
        lines += [
            "",
            _code(mix.data_path(prefix)),
            "",
            "Megatron's `--split` cuts its validation set out of these files, where a document may "
            "be repeated. Give `--split 100,0,0`, or give the same words to `--train-data-path` "
            "and an export of the validation split to `--valid-data-path`.",
        ]
    return "\n".join(lines) + "\n"


def _table(headings: Sequence[str], rows: Sequence[tuple[list[str], Amount]]) -> list[str]:
    cells = [
        [*headings, *HEADINGS],
        ["---"] * len(headings) + ["--:"] * len(HEADINGS),
        *([*texts, *amount.cells()] for texts, amount in rows),
    ]
    return [f"| {' | '.join(row)} |" for row in cells]


def _code(text: str) -> str:
    return textwrap.indent(text, "    ")
