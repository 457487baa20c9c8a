"""Commands that take a release out of a store, and that inspect and maintain the store."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tokenmill.cli import flags
from tokenmill.cli.command import Command, Commands

if TYPE_CHECKING:
    from tokenmill.pipeline.maintenance.diff import Diff
    from tokenmill.pipeline.maintenance.gc import Collected
    from tokenmill.pipeline.maintenance.lineage import Lineage
    from tokenmill.pipeline.maintenance.search import Found
    from tokenmill.pipeline.maintenance.verify import Verified
    from tokenmill.pipeline.maintenance.versions import Pin, Versions
    from tokenmill.pipeline.outputs.folder import Outputs
    from tokenmill.pipeline.outputs.push import Pushed
    from tokenmill.store import Store

Release = Annotated[str, Argument(metavar="RELEASE", help="NAME@N or NAME@latest.")]


def get(
    release: Release,
    out: Annotated[str, Option(metavar="FOLDER", help="Your own files there are never replaced.")],
    store: flags.Store = None,
) -> "Outputs":
    """Write a release into a folder: tokenizer/, report.html, shards/ and a README."""
    from tokenmill.pipeline.outputs.folder import get_release

    return get_release(release, out, store=store)


def push(
    release: Release,
    repository: Annotated[str, Argument(metavar="ORG/NAME", help="A model repository.")],
    shards: Annotated[
        bool, Option("--shards", help="Also upload the shards, from which the text can be decoded.")
    ] = False,
    public: Annotated[
        bool, Option("--public", help="Allow a public repository, and make a new one public.")
    ] = False,
    store: flags.Store = None,
) -> "Pushed":
    """Upload a release's tokenizer and its card to the Hugging Face Hub."""
    from tokenmill.pipeline.outputs.push import push_release

    return push_release(release, repository, shards=shards, public=public, store=store)


def versions(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="List only the releases of this name.")
    ] = None,
    store: flags.Store = None,
) -> "Versions":
    """List the releases, with their documents, tokens and scores."""
    from tokenmill.pipeline.maintenance.versions import versions

    return versions(_opened(store), name)


def diff(
    first: Annotated[str, Argument(metavar="A", help="A release.")],
    second: Annotated[str, Argument(metavar="B", help="The release to compare it with.")],
    limit: Annotated[
        int, Option(min=0, metavar="N", help="Documents to show for each source and reason.")
    ] = 3,
    store: flags.Store = None,
) -> "Diff":
    """Show how two releases differ: settings, files, documents, vocabulary and scores."""
    from tokenmill.execution.subprocesses import block_pandas
    from tokenmill.pipeline.maintenance.diff import diff

    block_pandas()
    return diff(_opened(store), first, second, limit)


def search(
    release: Release,
    text: Annotated[str, Argument(metavar="TEXT", help="Plain text, and no pattern.")],
    field: Annotated[
        str | None, Option(metavar="NAME", help="Look in this kept field, such as url.")
    ] = None,
    ignore_case: Annotated[
        bool, Option("--ignore-case", help="Match upper and lower case.")
    ] = False,
    limit: Annotated[
        int, Option(min=0, metavar="N", help="The most documents to list. All are counted.")
    ] = 1000,
    store: flags.Store = None,
) -> "Found":
    """Find the documents of a release that hold a text, with their files and rows."""
    from tokenmill.execution.subprocesses import block_pandas
    from tokenmill.pipeline.maintenance.search import search_release

    block_pandas()
    return search_release(
        release, text, field=field, ignore_case=ignore_case, limit=limit, store=store
    )


def lineage(
    target: Annotated[
        str, Argument(metavar="TARGET", help="A shard's path or version, or a release.")
    ],
    store: flags.Store = None,
) -> "Lineage":
    """Trace a shard back to the files that it came from."""
    from tokenmill.pipeline.maintenance.lineage import lineage
    from tokenmill.store.location import store_holding

    return lineage(_opened(store or store_holding(target)), target)


def verify(
    release: Annotated[
        str | None, Argument(metavar="[RELEASE]", help="Check only this release.")
    ] = None,
    store: flags.Store = None,
) -> "Verified":
    """Check every hash. Exits with 1, naming the files, if any is damaged."""
    from tokenmill.pipeline.maintenance.verify import verify

    return verify(_opened(store), release)


def pin(
    release: Release,
    remove: Annotated[bool, Option("--remove", help="Remove the pin.")] = False,
    store: flags.Store = None,
) -> "Pin":
    """Keep gc from ever removing a release."""
    from tokenmill.pipeline.maintenance.versions import set_pin

    return set_pin(_opened(store), release, pinned=not remove)


def gc(
    keep: Annotated[int, Option(min=1, metavar="N", help="Releases to keep of each name.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would be removed.")] = False,
    store: flags.Store = None,
) -> "Collected":
    """Remove old releases, and the artifacts that nothing needs. Safe beside a run."""
    from tokenmill.pipeline.maintenance.gc import collect

    return collect(_opened(store), keep, dry_run=dry_run)


def _opened(store: str | None) -> "Store":
    from tokenmill.store.location import existing_store

    return existing_store(store)


def _show_releases(result: "Versions") -> None:
    from tokenmill.cli.summary import print_releases

    print_releases(result)


COMMANDS: Commands = (
    Command(get),
    Command(push),
    Command(versions, show=_show_releases),
    Command(diff),
    Command(search),
    Command(lineage),
    Command(verify, failed=lambda result: not result.ok),
    Command(pin),
    Command(gc),
)
