"""The stages of the pipeline, and the groups of steps that each one runs.

A stage is one box of the diagram. `--force`, the form and the recipe's `tasks` offer these names.
A group is a finer set of steps, which `status`, the progress bars and `--json` count apart.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

Stage = Literal[
    "download",
    "ingest",
    "clean",
    "concat",
    "tokenizer",
    "evaluate",
    "encode",
    "export",
    "features",
]
STAGES: tuple[Stage, ...] = get_args(Stage)


class StepGroup(NamedTuple):
    """How the steps of one group are retried and forced."""

    stage: Stage
    retried_like: Stage | None = None
    """The stage whose entry in the recipe's `tasks` applies where its own stage's says nothing."""
    is_input: bool = False
    """Whether it loads someone else's tokenizer, which forcing its stage does not load again."""


STEP_GROUPS = {
    "download": StepGroup("download"),
    "ingest": StepGroup("ingest"),
    "fingerprint": StepGroup("clean", "ingest"),
    "keep-out": StepGroup("clean", "ingest"),
    "filter": StepGroup("clean", "ingest"),
    "count-lines": StepGroup("clean", "ingest"),
    "shared-lines": StepGroup("clean", "concat"),
    "line-dedup": StepGroup("clean", "ingest"),
    "exclude": StepGroup("clean", "concat"),
    "passages": StepGroup("clean", "ingest"),
    "decontaminate": StepGroup("clean", "ingest"),
    "dedup": StepGroup("clean", "concat"),
    "minhash": StepGroup("clean", "ingest"),
    "near-dedup": StepGroup("clean", "concat"),
    "split": StepGroup("concat"),
    "concat": StepGroup("concat"),
    "sites": StepGroup("concat"),
    "like": StepGroup("tokenizer", is_input=True),
    "base": StepGroup("tokenizer", is_input=True),
    "count": StepGroup("tokenizer"),
    "tokenizer": StepGroup("tokenizer"),
    "english": StepGroup("evaluate"),
    "coverage": StepGroup("encode"),
    "compare": StepGroup("tokenizer", is_input=True),
    "sets": StepGroup("ingest"),
    "overlap": StepGroup("evaluate"),
    "evaluate": StepGroup("evaluate"),
    "bigram": StepGroup("evaluate"),
    "rare-tokens": StepGroup("evaluate"),
    "loss": StepGroup("evaluate"),
    "audit": StepGroup("evaluate"),
    "costs": StepGroup("evaluate"),
    "report": StepGroup("evaluate"),
    "format-check": StepGroup("encode"),
    "encode": StepGroup("encode"),
    "index": StepGroup("encode"),
    "export": StepGroup("export"),
    "features": StepGroup("features"),
    "card": StepGroup("tokenizer"),
    "parity": StepGroup("evaluate"),
}

FORCE_NAMES = tuple(dict.fromkeys([*STAGES, "all", *STEP_GROUPS]))
"""Every name that `force` accepts. Help texts and forms offer only the stages."""


def forced_groups(names: Collection[str]) -> frozenset[str]:
    """Return the groups of steps that are built again when these names are forced."""
    return frozenset(
        name
        for name, group in STEP_GROUPS.items()
        if "all" in names or name in names or (group.stage in names and not group.is_input)
    )
