"""A run with nothing to do over 1,000 shards, with no server and with one."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import COLUMNS, TOKENMILL, Series, in_turn, measure, print_table, run_recipe
from servers import prefect_server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of JSON Lines files")
    parser.add_argument("--shards", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    files = sorted(arguments.corpus.absolute().glob("*.jsonl"))[-2:]
    # A shard runs on to the end of a document, so this gives somewhat more than were asked for.
    shard_mb = 0.8 * sum(file.stat().st_size for file in files) / arguments.shards / 1e6
    recipe = {"name": "idle", "sources": [{"path": list(map(str, files))}], "evaluate": False}
    recipe |= {"corpus": {"shard_mb": shard_mb}, "tokenizer": {"load": "openai-community/gpt2"}}
    with tempfile.TemporaryDirectory() as name:
        run = partial(run_recipe, recipe, Path(name))
        shards = run("--no-prefect").result["corpus"]["shards"]
        contestants = {"No server": run, "--no-prefect": partial(run, "--no-prefect")}
        bare = {"tokenmill --version": partial(measure, [*TOKENMILL, "--version"])}
        series = in_turn(bare | contestants, arguments.repeats)
        with prefect_server(Path(name, "server")) as awake, awake() as env:
            series["A running server, a task for each step"] = Series([run(env=env)])
    if any(run.result["steps"]["built"] for one in list(series.values())[1:] for run in one):
        sys.exit("A run built something.")
    first, *_ = series.values()
    print(f"{shards:,} shards.\n")
    rows = [[n, *one.cells(), f"{one.seconds / first.seconds:.1f}"] for n, one in series.items()]
    print_table(["", *COLUMNS, "Time over the first"], rows)


if __name__ == "__main__":
    main()
