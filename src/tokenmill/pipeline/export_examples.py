"""`tokenmill export` for fine-tuning examples, in a format that holds their labels."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.exports.formats import FORMATS, shuffle_seed
from tokenmill.exports.rows import Row
from tokenmill.exports.saved_tokens import SavedExport
from tokenmill.exports.target import ExportTarget, with_checksum
from tokenmill.features.folder import read_listing
from tokenmill.features.reader import open_features
from tokenmill.tokenizer.stored import CONFIG, DEFINITION
from tokenmill.tokens.listing import ShardVocabulary, describe
from tokenmill.tokens.permutation import Permutation

_COLUMNS = ("input_ids", "labels", "attention_mask", "position_ids")


def export_examples(
    features: str,
    format_name: str,
    out: str,
    *,
    split: str | None = None,
    shuffle: int | None = None,
    pack: int | None = None,
    store: str | None = None,
) -> SavedExport:
    """Write the examples of a folder or a release, one in each row."""
    target = ExportTarget.at(FORMATS[format_name], out, Path.cwd())
    write_rows = target.format.rows_writer("labels")
    if pack:
        raise InputError(
            f"{features}: examples are packed when they are made. Remove --pack here, and give it "
            "to `tokenmill features`."
        )
    split = split or "train"
    examples = open_features(features, split, store)  # type: ignore[arg-type]
    if not examples:
        raise InputError(
            f"{features}: its {split} split has no examples. Export another split, or make them "
            "with --holdout."
        )
    target.check()
    listing, seed = read_listing(Path(examples.tokenizer)), shuffle_seed(format_name, shuffle)
    order = int if seed is None else Permutation(len(examples), "examples", seed)
    counts = {"documents": 0, "tokens": 0}

    def rows() -> Iterator[Row]:
        for number in map(order, range(len(examples))):
            example = examples[number]
            counts["documents"] += len(examples.idx_in(number))
            counts["tokens"] += len(example["input_ids"])
            yield {name: example[name] for name in _COLUMNS if name in example}

    length, hashes = listing["settings"]["max_seq_length"], dict[Path, str]()
    with target.staging(hashes) as prefix:
        write_rows(rows(), prefix if target.format.suffix else prefix.with_name(split), length)
        for name in () if target.format.suffix else (DEFINITION, CONFIG):
            shutil.copyfile(Path(examples.tokenizer, name), prefix.with_name(name))
        vocabulary = ShardVocabulary("int32", tokenizer=listing["tokenizer"])
        is_packed = "position_ids" in examples[0]
        description = {
            **describe(vocabulary, **counts),
            "export": format_name,
            "split": split,
            "shuffle": seed,
            "release": examples.release,
            **({"pack": length, "sequences": len(examples)} if is_packed else {}),
            "files": sorted(path.name for path in prefix.parent.iterdir()),
        }
        target.describe(prefix, description := with_checksum(description, prefix.parent, hashes))
    return SavedExport(**SavedExport.fields_of(target, description), warnings=[])
