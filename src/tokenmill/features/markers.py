"""The step that adds a format's marker tokens to a tokenizer, and records its special ids."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.outputs import write_json
from tokenmill.core.user_cache import Entry, cached
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import CONFIG, DEFINITION, StoredTokenizer

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_NEW_EOS = "</s>"


@dataclass(frozen=True)
class Markers:
    """All that a format needs to know of a tokenizer, besides how it encodes text."""

    ids: dict[str, int]
    eos: int
    before: list[int]
    after: list[int]
    """`before` and `after` are the ids that the post-processor puts around a text."""
    words: dict[str, list[int]]
    """The ids of the prompt's fixed words."""
    tokens: list[str]
    """The markers and the EOS, as they are written in the vocabulary."""
    added: list[str]
    """The tokens that were not in the vocabulary."""
    vocab_size: int
    """The rows that a model needs: one more than the largest id."""

    @property
    def prompt_length(self) -> int:
        """The number of tokens in all of `words`."""
        return sum(map(len, self.words.values()))


@dataclass(frozen=True)
class MarkedTokenizer:
    """A stored tokenizer that has a format's markers."""

    version: str
    definition: StoredFile
    config: StoredFile
    markers: Markers

    @property
    def versions(self) -> list[str]:
        """The artifacts that hold the tokenizer's files."""
        return [self.version, self.config.version]

    @property
    def definitions(self) -> list[StoredFile]:
        """Each tokenizer.json that an engine runs to encode examples."""
        return [self.definition]


@dataclass(frozen=True)
class MarkersStep(Step[MarkedTokenizer]):
    """Adds the markers and an EOS to a tokenizer, where it lacks them."""

    kind = "add-markers"
    group = "features"
    code_version = 1

    tokenizer: StoredTokenizer
    markers: tuple[str, ...]
    words: tuple[str, ...]

    @property
    def label(self) -> str:
        return self.tokenizer.label

    def settings(self) -> Record:
        return {"markers": list(self.markers), "words": list(self.words)}

    def inputs(self) -> object:
        return self.tokenizer.version

    def build(self, context: BuildContext) -> Outcome:
        from tokenizers import AddedToken, Tokenizer

        stored = context.store.artifact(self.tokenizer.version)
        if stored is None:
            folder = context.store.address(self.tokenizer.version)
            raise StoreError(f"{folder}: damaged. Run again to rebuild it.")
        files = {name: context.store.read(stored.files[name]) for name in (DEFINITION, CONFIG)}
        tokenizer = Tokenizer.from_buffer(files[DEFINITION])
        roles = dict(self.tokenizer.roles)
        eos = roles.get("eos_token") or roles.get("sep_token")
        eos = eos or roles.setdefault("eos_token", _NEW_EOS)
        marker_tokens = {marker: _marker_token(marker, tokenizer) for marker in self.markers}
        tokens = list(dict.fromkeys([eos, *marker_tokens.values()]))
        added = [token for token in tokens if tokenizer.token_to_id(token) is None]
        not_special = [token for token in tokens if token not in self.tokenizer.added]

        if not_special or roles != self.tokenizer.roles:

            def saved() -> Entry:
                from tokenmill.tokenizer.load.pretrained import save

                new = [AddedToken(token, special=True, normalized=False) for token in not_special]
                tokenizer.add_special_tokens(new)
                save(tokenizer, context.folder, roles, json.loads(files[CONFIG]))
                return {name: (context.folder / name).read_bytes() for name in files}

            # Saving checks the files with transformers, which takes seconds to import.
            files = cached(["markers", self.key], saved)
            tokenizer = Tokenizer.from_buffer(files[DEFINITION])
        for name, data in files.items():
            (context.folder / name).write_bytes(data)

        vocabulary = tokenizer.get_vocab()
        self._check_unique_ids(vocabulary, added)
        markers = Markers(
            {marker: vocabulary[token] for marker, token in marker_tokens.items()},
            vocabulary[eos],
            *_post_processor_ids(tokenizer, eos),
            {word: self._ids_of(tokenizer, word) for word in self.words},
            tokens,
            added,
            max(vocabulary.values()) + 1,
        )
        write_json(context.folder / "markers.json", asdict(markers))
        return Outcome(asdict(markers))

    def open(self, store: Store, artifact: Artifact) -> MarkedTokenizer:
        files, markers = artifact.files, Markers(**artifact.statistics)
        return MarkedTokenizer(artifact.version, files[DEFINITION], files[CONFIG], markers)

    def _check_unique_ids(self, vocabulary: dict[str, int], added: Sequence[str]) -> None:
        """Raise if a new token got an id that is taken: tokenizers just counts the vocabulary."""
        new = {vocabulary[token]: token for token in added}
        for piece, number in vocabulary.items():
            if new.get(number, piece) != piece:
                raise InputError(
                    f"tokenizer {self.label}: has holes in its ids, so {new[number]} would share "
                    f"the id {number} with {piece!r}. Add it yourself, with an id of its own."
                )

    def _ids_of(self, tokenizer: "Tokenizer", word: str) -> list[int]:
        if hasattr(tokenizer.model, "dropout"):
            tokenizer.model.dropout = None
        try:
            ids: list[int] = tokenizer.encode(word, add_special_tokens=False).ids
        except Exception as error:  # tokenizers raises no narrower type.
            raise InputError(
                f'tokenizer {self.label}: cannot encode the prompt\'s "{word}" ({error}). '
                "Use one with an unknown token or with byte fallback."
            ) from None
        return ids


def _marker_token(marker: str, tokenizer: "Tokenizer") -> str:
    """Return a marker as the vocabulary spells it. mT5's sentinels start with U+2581."""
    prefixed = f"\u2581{marker}"
    only_prefixed = (
        tokenizer.token_to_id(marker) is None and tokenizer.token_to_id(prefixed) is not None
    )
    return prefixed if only_prefixed else marker


def _post_processor_ids(tokenizer: "Tokenizer", probe: str) -> tuple[list[int], list[int]]:
    encoding = tokenizer.encode(probe)
    text = [index for index, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
    return encoding.ids[: text[0]], encoding.ids[text[-1] + 1 :]
