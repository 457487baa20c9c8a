"""What a run or a command gives back. `--json` prints it."""

from pathlib import Path

from pydantic import BaseModel


class Counts(BaseModel):
    built: int = 0
    cached: int = 0

    def add(self, *, built: bool) -> None:
        self.built += built
        self.cached += not built


class CorpusResult(BaseModel):
    version: str
    documents: dict[str, int]
    """By split."""
    bytes: int
    shards: int
    skipped: dict[str, int]
    """By reason."""


class TokenizerResult(BaseModel):
    version: str
    path: Path
    vocab_size: int
    settings: dict[str, object]


class Score(BaseModel):
    """One tokenizer on one set. docs/evaluation.md defines the fields."""

    tokenizer: str
    set: str
    language: str | None
    vocab_size: int
    documents: int
    words: int
    bytes: int
    tokens: int
    fertility: float
    continued_words: float
    seen_in_training: int | None
    """Documents of the set that the tokenizer is known to have trained on. None: no record."""
    trained_on_set: bool


class EvaluationResult(BaseModel):
    version: str
    report: Path
    results: list[Score]


class TokensResult(BaseModel):
    version: str
    path: Path
    engine: str
    engine_reason: str | None
    """Why the reference ran, if it did."""
    count: int
    dtype: str
    eod_id: int | None
    bos_id: int | None
    documents: dict[str, int]
    documents_spelling_special: int
    documents_without_tokens: int
    shards: dict[str, list[Path]]


class RunResult(BaseModel):
    release: str
    new_release: bool
    tokenizer_changed: bool
    """This release's ids do not mean what the last one's did."""
    store: str
    seconds: float
    steps: Counts
    stages: dict[str, Counts]
    corpus: CorpusResult
    tokenizer: TokenizerResult
    evaluation: EvaluationResult | None
    tokens: TokensResult | None
    warnings: list[str]


class TrainResult(BaseModel):
    steps: Counts
    stages: dict[str, Counts]
    corpus: CorpusResult
    tokenizer: TokenizerResult
    warnings: list[str]


class EncodeResult(BaseModel):
    steps: Counts
    stages: dict[str, Counts]
    corpus: CorpusResult
    tokens: TokensResult
    warnings: list[str]


class EvaluateResult(BaseModel):
    results: list[Score]
    warnings: list[str]
