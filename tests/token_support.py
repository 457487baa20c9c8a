"""Token shards for the tests of the reader and the exports."""

import json
import struct
import zipfile
from pathlib import Path

import numpy as np

from support import example_texts, run_here, write_jsonl


def write_shard(path, documents, dtype="uint16"):
    ids = np.array([id_ for document in documents for id_ in document], dtype)
    np.savez(path, ids=ids, lens=np.array([len(one) for one in documents], "int32"))
    return path


def write_folder(folder, shards, sources=None, labels=()):
    """An exported folder in format 1, made without tokenmill. A shard is a list of documents."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for number, documents in enumerate(shards):
        path = write_shard(folder / f"train-{number:05}.npz", documents)
        with zipfile.ZipFile(path) as archive:
            crc32 = {member.filename[:-4]: member.CRC for member in archive.infolist()}
        entries.append(
            {
                "file": path.name,
                "source": sources[number] if sources else None,
                "documents": len(documents),
                "tokens": sum(map(len, documents)),
                "size": path.stat().st_size,
                "crc32": crc32,
            }
        )
    manifest = {
        "format": 1,
        "dtype": "uint16",
        "eod_id": None,
        "bos_id": None,
        "eod_token": None,
        "tokenizer": {
            "name": "t",
            "version": "",
            "sha256": "",
            "vocab_size": 2**16,
            "largest_id": 2**16 - 1,
        },
        "sources": list(labels),
        "files": [entry["file"] for entry in entries],
        "splits": {"train": entries},
    }
    (folder / "tokenmill.json").write_text(json.dumps(manifest))
    return folder


def counting(sizes):
    """Shards with these lengths of documents, in which each id is its own place."""
    numbers = iter(range(2**16))
    return [[[next(numbers) for _ in range(length)] for length in shard] for shard in sizes]


def two_sources(folder, tokenizer, **sections):
    """A recipe of the demo's paragraphs, with both splits and several shards to a source."""
    texts = example_texts()
    sources = [
        {"name": name, "path": str(write_jsonl(folder / "text" / f"{name}.jsonl", some))}
        for name, some in (("hindi", texts[:24]), ("english", texts[24:]))
    ]
    return {
        "sources": sources,
        "corpus": {"holdout": 0.2, "shard_mb": 0.003},
        "tokenizer": {"load": str(tokenizer)},
        "evaluate": False,
        "folder": str(folder),
        **sections,
    }


def release_in(folder, tokenizer, **sections):
    return run_here(two_sources(folder, tokenizer, **sections), folder / "store")


def wide_tokenizer(folder):
    """Words that the demo uses, with ids above 65,535 and a hole below them."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = sorted({word for text in example_texts() for word in text.split()})
    vocabulary = {"<unk>": 0, "</s>": 1, **{word: 65_000 + n for n, word in enumerate(words)}}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<unk>", "</s>"])
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}'
    )
    return folder


def invoke(*arguments):
    """A command in this process, for the many that start no worker."""
    import signal

    from typer.testing import CliRunner

    from support import Ran
    from tokenmill.cli import app

    handler = signal.getsignal(signal.SIGTERM)
    try:
        done = CliRunner().invoke(app, list(map(str, arguments)))
    finally:
        signal.signal(signal.SIGTERM, handler)
    return Ran(done.exit_code, done.stdout, done.stderr)


def flat(documents):
    return [id_ for document in documents for id_ in document]


def read_megatron(prefix):
    index, data = Path(f"{prefix}.idx").read_bytes(), Path(f"{prefix}.bin").read_bytes()
    assert index[:9] == b"MMIDIDX\0\0"
    version, code, count, boundaries = struct.unpack_from("<QBQQ", index, 9)
    assert (version, boundaries) == (1, count + 1)
    numbers = struct.unpack(f"<{count}i{count}q{boundaries}q", index[34:])
    assert numbers[2 * count :] == tuple(range(count + 1))
    letter = {8: "H", 4: "i"}[code]
    assert len(data) == sum(numbers[:count]) * struct.calcsize(letter)
    entries = zip(numbers[:count], numbers[count : 2 * count], strict=True)
    return [list(struct.unpack_from(f"<{length}{letter}", data, at)) for length, at in entries]


def read_llmc(path):
    data = Path(path).read_bytes()
    magic, version, count, *rest = struct.unpack_from("<256i", data)
    assert not any(rest)
    letter = {(20240520, 1): "H", (20240801, 7): "I"}[magic, version]
    return list(struct.unpack(f"<{count}{letter}", data[1024:]))


def lists(arrays):
    return [array.tolist() for array in arrays]
