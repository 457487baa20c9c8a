"""The step that runs one tokenizer through several implementations, or two tokenizers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.core.digests import digest_of_file
from tokenmill.corpus.origins import ShardOrigin
from tokenmill.corpus.shards import Shard
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.evaluation.parity.result import Findings
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.engines.encoded import Texts
    from tokenmill.evaluation.parity.comparison import Origin
    from tokenmill.evaluation.parity.implementation import Implementation, TokenizerUnderTest

_FINDINGS = "parity.json"


@dataclass(frozen=True)
class ParityStep(Step[Findings]):
    kind = "parity"
    code_version = 1

    tokenizer: StoredTokenizer
    against: StoredTokenizer | None
    sentencepiece_model: Path | None
    shards: tuple[Shard, ...]
    """If there are none, the built-in hard strings are used."""
    origins: tuple[ShardOrigin, ...]
    show: int

    @property
    def label(self) -> str:
        return " against ".join(tokenizer.label for tokenizer in self._tokenizers)

    @property
    def size(self) -> int:
        return sum(shard.bytes for shard in self.shards)

    @property
    def needs(self) -> Sequence[str]:
        shards = (version for shard in self.shards for version in shard.versions)
        return [*(tokenizer.version for tokenizer in self._tokenizers), *shards]

    @property
    def _tokenizers(self) -> list[StoredTokenizer]:
        return [tokenizer for tokenizer in (self.tokenizer, self.against) if tokenizer]

    def settings(self) -> Record:
        return {"show": self.show}

    def inputs(self) -> object:
        return {
            "tokenizers": [tokenizer.definition.sha256 for tokenizer in self._tokenizers],
            "sentencepiece": self.sentencepiece_model and digest_of_file(self.sentencepiece_model),
            "shards": [shard.content for shard in self.shards],
        }

    def find(self, store: Store) -> None:
        """Never reuse a result: the step checks and times the libraries that are installed now."""

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.evaluation.parity.comparison import Comparison
        from tokenmill.evaluation.parity.implementation import (
            HuggingFace,
            TokenizerUnderTest,
            Tokenmill,
        )
        from tokenmill.tokenizer.libraries import UnavailableError

        tested = [
            TokenizerUnderTest(context.store, tokenizer.definition)
            for tokenizer in self._tokenizers
        ]
        implementations: list[Implementation]
        not_run = []
        if self.against:
            labels = (tokenizer.label for tokenizer in self._tokenizers)
            implementations = list(map(HuggingFace, tested, labels))
        else:
            implementations = [HuggingFace(tested[0]), Tokenmill(tested[0])]
            try:
                implementations.append(self._independent(tested[0]))
            except UnavailableError as error:
                not_run.append(str(error))
        comparison = Comparison(implementations, self.show)
        with _on_one_thread():
            for texts, origins in self._batches(context):
                comparison.add(texts, origins)
            findings = comparison.findings()
        findings.not_run = not_run
        (context.folder / _FINDINGS).write_bytes(findings.model_dump_json().encode())
        return Outcome({"documents": findings.documents})

    def open(self, store: Store, artifact: Artifact) -> Findings:
        return Findings.model_validate_json(store.read(artifact.files[_FINDINGS]))

    def _independent(self, tokenizer: "TokenizerUnderTest") -> "Implementation":
        from tokenmill.evaluation.parity.independent import (
            PythonBert,
            SentencePiece,
            Tiktoken,
        )
        from tokenmill.tokenizer.libraries import UnavailableError

        model = tokenizer.spec["model"]["type"]
        if model == "BPE" and tokenizer.vocabulary.byte_level:
            return Tiktoken(tokenizer)
        if model == "WordPiece":
            return PythonBert(tokenizer)
        if self.sentencepiece_model:
            return SentencePiece(tokenizer, self.sentencepiece_model.read_bytes())
        if model == "WordLevel":
            raise UnavailableError("There is no independent implementation of a word vocabulary.")
        raise UnavailableError.of(SentencePiece.name, "the tokenizer has no .model file beside it")

    def _batches(self, context: BuildContext) -> Iterator[tuple["Texts", Sequence["Origin"]]]:
        from tokenmill.corpus.parquet import read_documents
        from tokenmill.engines.encoded import as_texts

        if not self.shards:
            yield as_texts(HARD_TEXTS), [(None, n + 1) for n in range(len(HARD_TEXTS))]
        for shard, origin in zip(self.shards, self.origins, strict=True):
            for documents in read_documents(context.store, shard):
                rows = (documents.rows + origin.rows_before).tolist()
                files = (origin.files[n] for n in documents.files)
                yield documents.texts, list(zip(files, rows, strict=True))
                context.advance(shard.bytes * len(documents) // shard.documents)


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Keep tokenizers on one thread, so that times compare. It reads this at every call."""
    before = os.environ.get("TOKENIZERS_PARALLELISM", "true")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    try:
        yield
    finally:
        os.environ["TOKENIZERS_PARALLELISM"] = before
