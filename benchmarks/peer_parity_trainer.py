"""Trains with `ParityBpeTrainer`: TRAIN DEV OUT SIZE PATTERN LANGUAGE..."""

import sys
from collections.abc import Iterator
from pathlib import Path

import orjson
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers


def texts(path: Path) -> Iterator[str]:
    with path.open("rb") as lines:
        yield from filter(str.strip, (orjson.loads(line)["text"] for line in lines))


def main(train: str, dev: str, out: str, size: str, pattern: str, *languages: str) -> None:
    tokenizer = Tokenizer(models.BPE())
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.ParityBpeTrainer(
        num_merges=int(size) - 257,
        variant="base",
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    sets = (Path(dev, f"{name}.txt").read_text().split("\n") for name in languages)
    trainer.train_from_iterator(
        tokenizer,
        train_iterators=[texts(Path(train, f"{name}.jsonl")) for name in languages],
        dev_iterators=[filter(str.strip, lines) for lines in sets],
    )
    tokenizer.save(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
