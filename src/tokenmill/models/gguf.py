"""`tokenmill gguf`: writes a tokenizer or a model for llama.cpp, if that gives the same ids."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

import orjson
from tokenizers import Tokenizer

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.output_folder import OutputFolder
from tokenmill.core.outputs import check_writable
from tokenmill.core.progress import current_progress
from tokenmill.core.results import JobResult, Lines
from tokenmill.core.table import Column, Table, count, percent
from tokenmill.core.urls import user_path
from tokenmill.corpus.sources import SourceReader, download
from tokenmill.execution.run import Run
from tokenmill.io.locations import locate_sources
from tokenmill.models import gguf_converter
from tokenmill.models.gguf_check import (
    Agreement,
    Attempt,
    Attempts,
    LineSet,
    LlamaTokenize,
    built_in_sets,
    lines_to_compare,
)
from tokenmill.models.gguf_converter import Fields
from tokenmill.models.gguf_vocabulary import GgufVocabulary, write_vocabulary
from tokenmill.models.source import ModelSource, find_model
from tokenmill.recipe import Recipe
from tokenmill.store.releases import REFERENCE
from tokenmill.tokenizer.load.origin import Hints
from tokenmill.tokenizer.load.step import load_step
from tokenmill.tokenizer.stored import GENERATION_CONFIG, MODEL_CONFIG, StoredTokenizer

_CONVERTER = "convert_hf_to_gguf.py"
_CONVERTED = re.compile(r"model[\w.-]*\.safetensors|(\w+/)?[\w.-]+\.(json|txt|model)|README\.md")
"""The files of a model that the converter may read."""
_PROCESSORS_TEMPLATE = "chat_template.json"


class GgufResult(JobResult):
    """The GGUF that was written, and how far llama.cpp gives the tokenizer's ids with it."""

    path: Path
    model: str | None
    """The folder or REPO@COMMIT of the model, or None if the file has only the vocabulary."""
    vocab_size: int
    """The number of the tokenizer's ids."""
    tokenizer_model: str
    """The value of `tokenizer.ggml.model`: gpt2, llama, t5 or bert."""
    pre_tokenizer: str | None
    """The value of `tokenizer.ggml.pre`, which says how llama.cpp splits the text of a BPE."""
    special_tokens: dict[str, str]
    """The special tokens, by llama.cpp's names for their roles."""
    adds_bos: bool
    """Whether llama.cpp puts the BOS before a prompt."""
    has_chat_template: bool
    checked_with: Path
    """The `llama-tokenize` that gave the ids. Another version may split text in another way."""
    sets: list[Agreement]

    def lines(self) -> Lines:
        yield "GGUF", f"The model {self.model}" if self.model else "The vocabulary, with no weights"
        yield "", str(self.path)
        split = f", split as {self.pre_tokenizer}" if self.pre_tokenizer else ""
        chat = ", with the chat template" if self.has_chat_template else ""
        yield "Tokenizer", f"{self.vocab_size:,} tokens ({self.tokenizer_model}{split}){chat}"
        yield "", ", ".join(f"{role} {token}" for role, token in self.special_tokens.items())
        yield "Checked", f"with {self.checked_with}"

    def tables(self) -> Iterator[Table]:
        columns = [Column("Text"), Column("Lines", count), Column("Same ids", count)]
        rows = [(found.name, found.lines, found.same, found.share) for found in self.sets]
        yield Table([*columns, Column("Share", percent)], rows)


def write_gguf(run: Run, recipe: Recipe, out: Path, llama_cpp: Path | None) -> GgufResult:
    """Write what `tokenizer.load` names, after checking it on the recipe's evaluation sets."""
    reference = recipe.tokenizer.load or ""
    out = user_path(os.fspath(out)).absolute()
    check_writable(out, folder=False)
    (output := OutputFolder(out.parent, out.name)).check([out.name])
    if llama_cpp and not (llama_cpp := user_path(os.fspath(llama_cpp)).absolute()).is_dir():
        raise InputError(f"{llama_cpp}: is not a folder. Give --llama-cpp llama.cpp's folder.")
    program = LlamaTokenize.find(llama_cpp)
    model = _model(reference, llama_cpp) if llama_cpp else None

    label = model.label if model else reference
    sources = locate_sources(run, recipe.evaluate.sets if recipe.evaluate else ())
    [stored] = run.build([load_step(run, label, "tokenizer", Hints.of(recipe.tokenizer))])
    vocabulary = _vocabulary(run, stored, model)
    inputs = SourceReader(run, sources).read(download(run, sources))
    sets = [LineSet(source.label, lines_to_compare(run.store, source.shards)) for source in inputs]
    sets += built_in_sets(vocabulary, has_input=any(text.lines for text in sets))

    with tempfile.TemporaryDirectory(prefix="tokenmill-") as scratch:
        current_progress().say(f"Comparing ids with {program.path}")
        attempts = Attempts(program, vocabulary, sets, Path(scratch))
        if (best := attempts.best()).failed:
            raise TokenmillError(
                _refusal(vocabulary, best, has_qwen35="qwen35" not in attempts.errors)
            )
        with output.replacing() as draft:
            if model and llama_cpp:
                _convert(
                    llama_cpp / _CONVERTER, model, best.fields, draft / out.name, Path(scratch)
                )
            else:
                write_vocabulary(draft / out.name, best.fields)
            attempts.confirm(best, draft / out.name)

    fields = best.fields
    if differences := [found.difference() for found in best.sets if found.share < 1]:
        vocabulary.warnings.append(f"llama.cpp gives other ids on {'; and '.join(differences)}.")
    run.warn(*stored.warnings, *(f"{label}: {warning}" for warning in vocabulary.warnings))
    roles = {n.removesuffix("_token_id"): v for n, v in fields.items() if n.endswith("_token_id")}
    return GgufResult(
        **run.runner.log.summary(),
        path=out,
        model=model.label if model else None,
        vocab_size=len(fields["tokens"]),
        tokenizer_model=fields["model"],
        pre_tokenizer=fields.get("pre"),
        special_tokens={role: vocabulary.pieces[id_] for role, id_ in roles.items()},
        adds_bos=fields["add_bos_token"],
        has_chat_template="chat_template" in fields,
        checked_with=program.path,
        sets=best.sets,
    )


def _model(reference: str, llama_cpp: Path) -> ModelSource | None:
    """Return the model, or None if the reference is a release, a file or a tokenizer's folder."""
    path = user_path(reference)
    if (
        not (path / MODEL_CONFIG).exists()
        if os.path.lexists(path)
        else REFERENCE.fullmatch(reference)
    ):
        return None
    if not (llama_cpp / _CONVERTER).is_file():
        raise InputError(
            f"{llama_cpp}: has no {_CONVERTER}. Give --llama-cpp the folder of llama.cpp's source, "
            "or leave it out to write only the vocabulary."
        )
    if PathFinder.find_spec("torch") is None:  # The command may have hidden it from imports.
        raise InputError(
            "llama.cpp's converter needs PyTorch, which is not installed. Install tokenmill with "
            "its extra `torch`: pip install '.[torch]' in its folder."
        )
    return find_model(reference)


def _vocabulary(run: Run, stored: StoredTokenizer, model: ModelSource | None) -> GgufVocabulary:
    tokenizer = Tokenizer.from_buffer(run.store.read(stored.definition))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    template = orjson.loads(run.store.read(stored.config)).get("chat_template")
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    own = stored.label, orjson.loads(tokenizer.to_str()), tokenizer, stored.roles
    if model is None:
        return GgufVocabulary(*own, template)
    files = (MODEL_CONFIG, GENERATION_CONFIG, _PROCESSORS_TEMPLATE)
    config, generation, processor = (model.read_json(n) if n in model.names else {} for n in files)
    config |= config.get("text_config") or {}
    stops = generation.get("eos_token_id", config.get("eos_token_id"))
    name = str((config.get("architectures") or [""])[0])
    return GgufVocabulary(
        *own,
        template or processor.get("chat_template"),
        rows=config.get("vocab_size"),
        stop_ids=[stops] if isinstance(stops, int) else stops or [],
        is_decoder=name.endswith(("ForCausalLM", "LMHeadModel")),
    )


def _refusal(vocabulary: GgufVocabulary, best: Attempt, *, has_qwen35: bool) -> str:
    """Return the error for a tokenizer that llama.cpp cannot follow, with the cause and the fix."""
    fields, normalizer = best.fields, vocabulary.tokenizer.normalizer
    fix = "Train one with kind: bpe and pattern: qwen35, which llama.cpp has exactly."
    if fields["model"] == "bert":
        cause = "Older versions lower-case the text and strip its accents for every WordPiece."
    elif fields["model"] == "t5":
        cause = "Its Unigram has no split pattern, and no byte fallback for other scripts."
        fix = f"Give INPUT to be judged on your own text. Or {fix[0].lower()}{fix[1:]}"
    elif vocabulary.exact_name is None:
        cause = "It cannot follow the merges or the splitting of this BPE."
    elif normalizer and 2 * sum(
        normalizer.normalize_str(line) != line for line in best.differing
    ) > len(best.differing):
        cause = "It does not run this tokenizer's normalizer."
        fix = "Use no normalizer, or normalize INPUT, and every prompt, yourself."
    else:
        cause = "None of its pre-tokenizers splits text as this tokenizer does."
        fix = (
            "It has pattern: qwen35 exactly, which keeps combining marks. Extend again, or train a "
            "tokenizer of kind bpe, with that setting (tokenmill train --pattern qwen35)."
        )
    if not has_qwen35:
        fix += " Update llama.cpp first: this version lacks qwen35."
    closest = f"With {fields['pre']}, the closest, they" if "pre" in fields else "They"
    return (
        f"tokenizer {vocabulary.label}: llama.cpp gives other ids, so nothing was written. "
        f"{closest} differ on {'; and '.join(found.difference() for found in best.failed)}. "
        f"{cause} {fix}"
    )


def _convert(converter: Path, model: ModelSource, fields: Fields, out: Path, scratch: Path) -> None:
    """Have llama.cpp's converter write the model with these fields."""
    current_progress().say(f"Converting the weights of {model.label}")
    # It names the model after its folder. It gets no code, which it would run for some models.
    folder = scratch / "model" / Path(model.label).resolve().name.partition("@")[0]
    for name in filter(_CONVERTED.fullmatch, model.names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(model.path(name))
    (scratch / "fields.json").write_bytes(orjson.dumps(fields))
    # The converter fills in a name that has braces, so it gets a plain one.
    paths = map(str, (gguf_converter.__file__, converter, scratch / "fields.json", folder))
    command = [sys.executable, "-BP", *paths, "--outfile", "model.gguf", "--outtype", "auto"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1"}
    ran = subprocess.run(command, cwd=out.parent, env=environment, capture_output=True)
    if ran.returncode:
        log = ran.stderr.decode(errors="replace").strip().splitlines()
        raise TokenmillError(
            f"model {model.label}: {converter} failed, so nothing was written: "
            f"{log[-1] if log else f'exit status {ran.returncode}'}. Check that this version of "
            "llama.cpp supports the model, and that the packages that it needs are installed."
        )
    out.with_name("model.gguf").replace(out)
