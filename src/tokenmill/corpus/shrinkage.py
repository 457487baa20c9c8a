"""Notices a source that has lost documents, as when a disk is only half mounted."""

from collections.abc import Sequence

from tokenmill.core.errors import TokenmillError
from tokenmill.corpus.sources import ReadSource
from tokenmill.execution.workspace import Workspace
from tokenmill.store.releases import latest_release

_WORTH_A_WARNING = 0.1


def check_shrinkage(workspace: Workspace, sources: Sequence[ReadSource]) -> None:
    last, limit = (
        latest_release(workspace.store, workspace.recipe.name),
        workspace.recipe.corpus.max_shrink,
    )
    before = dict(zip(last.labels, last.documents, strict=True)) if last else {}
    for source in (source for source in sources if before.get(source.label)):
        then, now = before[source.label], sum(shard.documents for shard in source.shards)
        lost = (then - now) / then
        fact = (
            f"{source.label}: has {now:,} documents, {lost:.0%} fewer than the {then:,} of {last}"
        )
        if limit is not None and lost > limit:
            raise TokenmillError(
                f"{fact}, which is past corpus.max_shrink ({limit:.0%}). Check that all of "
                f"{source.source.place} is there. If the loss is meant, raise the limit once."
            )
        if lost > _WORTH_A_WARNING:
            workspace.warn(f"{fact}. Check that all of {source.source.place} is there.")
