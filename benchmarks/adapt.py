"""Bits per byte of a stock model, the adapted one, and one with random new rows.

    python benchmarks/adapt.py hi.jsonl.zst en.jsonl.zst --held-out hin_Deva.txt eng_Latn.txt

It extends the model's tokenizer on the first corpus, and adapts the model. Each of the three is
scored on held-out lines, before and after its embeddings are trained on the same number of tokens.
It exits with 1 if adapting alone costs English more than 1%.
"""

import argparse
import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measuring import TOKENMILL, measure
from transformers import AutoModelForCausalLM

import tokenmill

MODELS = ["stock", "adapted", "random"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs=2, type=Path, metavar="CORPUS", help="Hindi, then English")
    parser.add_argument("--held-out", nargs=2, type=Path, required=True, help="a sentence a line")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--new-tokens", type=int, default=16_000)
    parser.add_argument("--lines", type=int, default=60, help="scored in each language")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=4, help="windows a step. A quarter is English")
    parser.add_argument("--window", type=int, default=128)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, help="keep the store and the adapted model here")
    return parser.parse_args()


def evenly(path: Path, count: int) -> list[str]:
    lines = path.read_text().splitlines()
    return lines[:: max(len(lines) // count, 1)][:count]


@torch.no_grad()
def bits_per_byte(model, tokenizer, lines: list[str]) -> float:
    """Score each line alone, after the token that starts a document."""
    rows = sorted(tokenizer(lines, add_special_tokens=False).input_ids, key=len)
    nats = 0.0
    while rows:  # Lines of a like length share a batch. Padding is on the right, so it is not seen.
        count = max(512 // len(rows[-1]), 1)
        batch, rows = [torch.tensor(row) for row in rows[-count:]], rows[:-count]
        targets = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-100)
        starts = torch.full((len(batch), 1), tokenizer.eos_token_id)
        logits = model(torch.cat([starts, targets[:, :-1].clamp(min=0)], 1)).logits
        nats += torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), reduction="sum"
        ).item()
    return nats / math.log(2) / sum(len(line.encode()) for line in lines)


def batches(texts: list[list[str]], tokenizer, options: argparse.Namespace):
    """Yield windows from random documents. Every model gets the same documents."""
    random = np.random.default_rng(options.seed)
    for step in range(options.steps):
        windows = []
        for number in range(step * options.batch, (step + 1) * options.batch):
            documents, ids = texts[number % 4 == 3], []
            position = int(random.integers(len(documents)))
            while len(ids) < options.window:
                text = documents[position % len(documents)][: 20 * options.window]
                ids += [
                    tokenizer.eos_token_id,
                    *tokenizer(text, add_special_tokens=False).input_ids,
                ]
                position += 1
            windows.append(ids[: options.window])
        yield torch.tensor(windows)


def train_embeddings(model, windows, options: argparse.Namespace) -> None:
    """Train the input and output embeddings with Adam, at a rate that falls to zero."""
    model.requires_grad_(False)
    tables = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    # With the usual eps, the rows of tokens that a short run never sees move as fast as the rest.
    optimizer = torch.optim.Adam(
        [table.requires_grad_() for table in tables], options.learning_rate, eps=1e-4, fused=True
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, options.steps)
    for batch in windows:
        model(batch, labels=batch, use_cache=False).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@torch.no_grad()
def randomize(model, first_new: int) -> None:
    """Draw the new rows as transformers does for a new model."""
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.weight[first_new:].normal_(std=model.config.initializer_range)


def extend_and_adapt(options: argparse.Namespace, work: Path) -> tokenmill.AdaptResult:
    extend = ["--extend", options.model, "--new-tokens", options.new_tokens]
    where = ["--out", work / "tokenizer", "--store", work / "store", "--workers", options.threads]
    measure([*TOKENMILL, "train", options.corpora[0], *extend, *where])
    return tokenmill.adapt_model(options.model, work / "tokenizer", work / "model")


def main(options: argparse.Namespace, work: Path) -> None:
    torch.set_num_threads(options.threads)
    adapted = extend_and_adapt(options, work) if options.only != ["stock"] else None
    corpora = (
        tokenmill.build_corpus(str(path), holdout=0, store=work / "store", workers=options.threads)
        for path in options.corpora
    )
    texts = [corpus.dataset()["text"] for corpus in corpora]
    held_out = [evenly(path, options.lines) for path in options.held_out]

    print("| Model | Hindi tokens | Hindi | English | Hindi, trained | English, trained |")
    print("|---|--:|--:|--:|--:|--:|")
    english = {}
    for name in options.only:
        source = options.model if name == "stock" else adapted.path
        model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        tokenizer = tokenmill.load_tokenizer(source)
        if name == "random":
            torch.manual_seed(options.seed)
            randomize(model, adapted.kept_tokens)
        scores = [bits_per_byte(model, tokenizer, lines) for lines in held_out]
        english[name] = scores[1]
        if options.steps:
            train_embeddings(model, batches(texts, tokenizer, options), options)
            scores += [bits_per_byte(model, tokenizer, lines) for lines in held_out]
        tokens = sum(map(len, tokenizer(held_out[0], add_special_tokens=False).input_ids))
        print(f"| {name} | {tokens:,} |", *(f"{score:.4f} |" for score in scores), flush=True)

    print(f"\n{time.process_time():.0f} CPU seconds, without extending the tokenizer.")
    if {"stock", "adapted"} <= english.keys():
        cost = english["adapted"] / english["stock"] - 1
        print(f"Adapting changes English by {cost:+.3%}.")
        sys.exit(int(cost > 0.01))


if __name__ == "__main__":
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments, (arguments.work or Path(folder)).absolute())
