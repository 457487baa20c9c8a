"""Commands that inspect and maintain a store."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tokenmill.cli import options
from tokenmill.cli.command import run_command

if TYPE_CHECKING:
    from tokenmill.core.results import Result
    from tokenmill.pipeline.maintenance.verify import Verified
    from tokenmill.pipeline.maintenance.versions import Versions
    from tokenmill.store import Store

Release = Annotated[str, Argument(metavar="RELEASE", help="NAME@N or NAME@latest.")]


def _opened(store: str | None) -> "Store":
    from tokenmill.store.location import existing_store

    return existing_store(store)


def versions(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Only this recipe's.")] = None,
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """List the releases, with their settings and scores."""

    def work() -> "Versions":
        from tokenmill.pipeline.maintenance.versions import versions

        return versions(_opened(store), name)

    def show(result: "Versions") -> None:
        from tokenmill.cli.summary import print_releases

        print_releases(result)

    run_command(work, as_json=as_json, debug=debug, show=show)


def diff(
    first: Annotated[str, Argument(metavar="A", help="A release.")],
    second: Annotated[str, Argument(metavar="B", help="Another.")],
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Show how two releases differ: settings, data, vocabulary and scores."""

    def work() -> "Result":
        from tokenmill.pipeline.maintenance.diff import diff

        return diff(_opened(store), first, second)

    run_command(work, as_json=as_json, debug=debug)


def lineage(
    target: Annotated[
        str, Argument(metavar="TARGET", help="A shard's path or version, or a release.")
    ],
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Trace a shard back to the files that it came from."""

    def work() -> "Result":
        from tokenmill.pipeline.maintenance.lineage import lineage
        from tokenmill.store.location import store_holding

        return lineage(_opened(store or store_holding(target)), target)

    run_command(work, as_json=as_json, debug=debug)


def verify(
    release: Annotated[str | None, Argument(metavar="[RELEASE]", help="Only this one.")] = None,
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Check every hash. Exits with 1, naming the files, if any is damaged."""

    def work() -> "Verified":
        from tokenmill.pipeline.maintenance.verify import verify

        return verify(_opened(store), release)

    if not run_command(work, as_json=as_json, debug=debug).ok:
        raise Exit(1)


def pin(
    release: Release,
    remove: Annotated[bool, Option("--remove", help="Remove the pin.")] = False,
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Keep gc from ever removing a release."""

    def work() -> "Result":
        from tokenmill.pipeline.maintenance.versions import set_pin

        return set_pin(_opened(store), release, pinned=not remove)

    run_command(work, as_json=as_json, debug=debug)


def gc(
    keep: Annotated[int, Option(min=1, metavar="N", help="Releases to keep of each name.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would be removed.")] = False,
    store: options.StoreFlag = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Remove old releases, and the artifacts that nothing needs. Safe beside a run."""

    def work() -> "Result":
        from tokenmill.pipeline.maintenance.gc import collect

        return collect(_opened(store), keep, dry_run=dry_run)

    run_command(work, as_json=as_json, debug=debug)


COMMANDS = (versions, diff, lineage, verify, pin, gc)
