"""What Prefect costs: a run with nothing to do, over many shards and over one, and a small run."""

import argparse
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from measuring import (
    COLUMNS,
    TOKENMILL,
    Measured,
    Series,
    in_turn,
    measure,
    print_table,
    run_recipe,
)
from servers import prefect_server

DEMO = Path(__file__).absolute().parent.parent / "examples" / "hi-en.yaml"


def show(series: Mapping[str, Series]) -> None:
    first, *_ = series.values()
    rows = [[n, *one.cells(), f"{one.seconds / first.seconds:.2f}"] for n, one in series.items()]
    print_table(["", *COLUMNS, "Time over the first"], rows)


def built(file: Path, folder: Path, shards: int) -> tuple[int, partial[Measured]]:
    """Build a recipe of at least so many shards. Return their number, and the way to run it."""
    folder.mkdir()
    # A shard runs on to the end of a document, so its size is set somewhat low.
    shard_mb = (0.7 / shards if shards > 1 else 2) * file.stat().st_size / 1e6
    recipe = {"name": "idle", "sources": [str(file)], "evaluate": False}
    recipe |= {"corpus": {"shard_mb": shard_mb}, "tokenizer": {"load": "openai-community/gpt2"}}
    run = partial(run_recipe, recipe, folder)
    return run("--no-prefect").result["corpus"]["shards"], run


def nothing_to_do(corpus: Path, folder: Path, shards: int, repeats: int) -> None:
    file = max(corpus.absolute().glob("*.jsonl"))
    _, one = built(file, folder / "one", 1)
    shards, many = built(file, folder / "many", shards)
    with prefect_server(folder / "server") as awake, awake() as env:
        one(env=env)  # A server's first requests are slow.
        runs = {
            "A running server, 1 shard": partial(one, env=env),
            f"A running server, {shards:,} shards": partial(many, env=env),
            f"No server, {shards:,} shards": many,
            f"--no-prefect, {shards:,} shards": partial(many, "--no-prefect"),
        }
        series = in_turn(runs, repeats)
    if any(run.result["steps"]["built"] for times in series.values() for run in times):
        sys.exit("A run built something.")
    print("A run with nothing to do.\n")
    show(series)


def small_run(folder: Path, repeats: int) -> None:
    def demo(*flags: str) -> Measured:
        with tempfile.TemporaryDirectory(dir=folder) as store:
            env = {"PREFECT_HOME": str(folder / "home"), "PREFECT_API_URL": ""}
            return measure([*TOKENMILL, "run", DEMO, "--store", store, *flags], env=env)

    demo()  # Prefect makes its database once.
    series = in_turn(
        {"--no-prefect": partial(demo, "--no-prefect"), "A temporary server": demo}, repeats
    )
    print("The demo recipe, in an empty store.\n")
    show(series)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of JSON Lines files")
    parser.add_argument("--shards", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=["cached", "small"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.only != "small":
            nothing_to_do(arguments.corpus, Path(name), arguments.shards, arguments.repeats)
        if arguments.only != "cached":
            small_run(Path(name), arguments.repeats)


if __name__ == "__main__":
    main()
