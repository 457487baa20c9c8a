"""`search` beside grep on the same text, and `diff` after a site was excluded."""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import COLUMNS, TOKENMILL, in_turn, measure, print_table, run_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="A folder of JSON Lines with text and url.")
    parser.add_argument("site", help="A site to exclude.")
    parser.add_argument("texts", nargs="+", help="The texts to search for.")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    corpus = options.corpus.absolute()
    recipe = {
        "name": "web",
        "sources": {"path": str(corpus), "keep_fields": "url"},
        "corpus": {"dedup": True},
        "tokenizer": {"load": "openai-community/gpt2"},
        "evaluate": False,
        "encode": False,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        first = run_recipe(recipe, folder, "--no-prefect")
        excluding = {"corpus": {"dedup": True, "exclude": {"sites": options.site}}}
        second = run_recipe(recipe | excluding, folder, "--no-prefect")
        search = [*TOKENMILL, "search", "web@1", "--json"]
        commands = {f"search {text}": [*search, text] for text in options.texts}
        commands["search --field url"] = [*search, options.site, "--field", "url"]
        commands["diff"] = [*TOKENMILL, "diff", "web@1", "web@2", "--json"]
        commands |= {f"grep -cF {text}": ["grep", "-rcF", text, corpus] for text in options.texts}
        contestants = {label: lambda c=c: measure(c, folder) for label, c in commands.items()}
        series = in_turn(contestants, options.repeats)
    mb = first.result["corpus"]["bytes"] / 1e6
    rows = [[label, *runs.cells(), f"{mb / runs.seconds:,.0f}"] for label, runs in series.items()]
    print_table(["Command", *COLUMNS, "MB a second"], rows)
    print(f"{mb:,.0f} MB. The first run took {first.seconds:.1f} s.")
    skipped = json.dumps(second.result["corpus"]["skipped"])
    print(f"Adding exclude took {second.seconds:.1f} s and {second.peak_mb:,.0f} MB: {skipped}")


if __name__ == "__main__":
    main()
