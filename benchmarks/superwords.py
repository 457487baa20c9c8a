"""Superwords beside plain BPE and other tokenizers: fertility, and the cost of training."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from measuring import TOKENMILL, Measured, in_turn, measure, print_table

KINDS = "bpe", "superbpe"
OTHERS = "openai-community/gpt2", "FacebookAI/xlm-roberta-base"


def train(inputs: list[Path], kind: str, size: int, folder: Path) -> Measured:
    """Train in an empty store, so that reading and counting the text are timed too."""
    flags = "--kind", kind, "--vocab-size", size, "--out", kind, "--workers", 1
    return measure([*TOKENMILL, "train", *inputs, *flags], folder, env={"TOKENMILL_STORE": ""})


def fertility(tokenizer: str, lines: Path, folder: Path) -> str:
    flags = "--unit", "line", "--tokenizer", tokenizer, "--store", "store", "--json"
    result = measure([*TOKENMILL, "evaluate", lines, *flags], folder).result
    [score] = result["results"]
    return f"{score['fertility']:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", type=Path, help="the text to train on")
    parser.add_argument("--sets", nargs="+", type=Path, required=True, help="a sentence a line")
    parser.add_argument("--compare", nargs="*", default=OTHERS, help="other tokenizers to score")
    parser.add_argument("--vocab-size", type=int, default=64_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    inputs = [path.absolute() for path in arguments.inputs]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The kernels are compiled once for each installation, so that is not timed.
        examples = Path(__file__).absolute().parent.parent / "examples" / "corpus"
        train([examples], "superbpe", 1000, folder)
        runs = {kind: partial(train, inputs, kind, arguments.vocab_size, folder) for kind in KINDS}
        series = in_turn(runs, arguments.repeats)
        cpu = {kind: min(run.cpu_seconds for run in series[kind]) for kind in KINDS}
        print_table(
            ["Kind", "CPU seconds", "Times bpe's", "Peak, MB"],
            [
                [k, f"{cpu[k]:.1f}", f"{cpu[k] / cpu['bpe']:.1f}", f"{series[k].peak_mb:,.0f}"]
                for k in KINDS
            ],
        )
        print_table(
            ["Tokenizer", *(path.stem for path in arguments.sets)],
            [
                [label, *(fertility(label, path.absolute(), folder) for path in arguments.sets)]
                for label in (*arguments.compare, *KINDS)
            ],
        )


if __name__ == "__main__":
    main()
