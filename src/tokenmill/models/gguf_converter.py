"""Runs llama.cpp's converter in this process, with a vocabulary that tokenmill gives it.

    python -P gguf_converter.py CONVERTER FIELDS.json ARGUMENTS...

The converter knows a split pattern by a hash of some ids, so it refuses every new vocabulary. Here
its `set_vocab` is not called, and none of its files is changed. It brings its own version of
`gguf`, so nothing may import that package before it does.
"""

import json
import runpy
import sys
from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Fields = Mapping[str, Any]
"""The values of a GGUF's `tokenizer.ggml.*` keys by their last part, and `chat_template`."""

UNUSED = 5
"""The type of a token that only fills an id."""


def padded(fields: Fields, tokens: list[str], token_type: int) -> Fields:
    """Return the fields with more tokens, all of one type."""
    more: dict[str, list[Any]] = {"tokens": tokens, "token_type": [token_type] * len(tokens)}
    more |= {"scores": [0.0] * len(tokens)} if "scores" in fields else {}
    return {**fields, **{name: [*fields[name], *values] for name, values in more.items()}}


def add_fields(writer: Any, fields: Fields) -> None:
    """Add the fields to a `gguf.GGUFWriter`."""
    adders = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}
    for name, value in fields.items():
        if name == "chat_template":
            writer.add_chat_template(value)
        elif name == "precompiled_charsmap":
            writer.add_precompiled_charsmap(b64decode(value))
        else:
            adders.get(type(value), writer.add_array)(f"tokenizer.ggml.{name}", value)


def main(converter: str, fields_file: str, *arguments: str) -> None:
    sys.path.insert(0, str(Path(converter).parent))
    sys.argv = [converter, *arguments]
    script = runpy.run_path(converter)
    if "ModelBase" not in script:
        sys.exit("This version of the converter has no ModelBase. Update llama.cpp.")
    fields, initialize = json.loads(Path(fields_file).read_bytes()), script["ModelBase"].__init__

    def with_our_vocabulary(model: Any, *args: object, **kwargs: object) -> None:
        def set_vocab() -> None:
            # llama.cpp needs a token for each row, and the tensors are known by now.
            tensors = {n: t for part in model.gguf_writer.tensors for n, t in part.items()}
            rows = tensors["token_embd.weight"].shape[0]
            fillers = [f"[PAD{id_}]" for id_ in range(len(fields["tokens"]), rows)]
            add_fields(model.gguf_writer, padded(fields, fillers, UNUSED))
            if "token_types.weight" in tensors:
                model.gguf_writer.add_token_type_count(model.hparams.get("type_vocab_size", 1))

        initialize(model, *args, **kwargs)
        model.set_vocab = set_vocab

    script["ModelBase"].__init__ = with_our_vocabulary
    script["main"]()


if __name__ == "__main__":
    main(*sys.argv[1:])
