"""The step that gives a tokenizer the markers of a format, and learns how it frames a text."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError, StoreError
from tokenmill.core.outputs import write_json
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.features.step import FeatureStep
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
    """With `before`, what encoding with special tokens puts round a text."""
    words: dict[str, list[int]]
    """The ids of the prompt's fixed words."""
    tokens: list[str]
    """The markers and the EOS, as the vocabulary spells them."""
    added: list[str]
    """Those that the vocabulary lacked."""
    vocab_size: int
    """The rows that a model needs: one more than the largest id."""


@dataclass(frozen=True)
class MarkedTokenizer:
    version: str
    definition: StoredFile
    config: StoredFile
    markers: Markers


@dataclass(frozen=True)
class MarkersStep(FeatureStep[MarkedTokenizer]):
    kind = "add-markers"
    code_version = 1

    tokenizer: StoredTokenizer
    markers: tuple[str, ...]
    words: tuple[str, ...]

    @property
    def label(self) -> str:
        return self.tokenizer.label

    @property
    def needs(self) -> Sequence[str]:
        return [self.tokenizer.version]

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
        spelt = {marker: _spelling(marker, tokenizer) for marker in self.markers}
        tokens = list(dict.fromkeys([eos, *spelt.values()]))
        added = [token for token in tokens if tokenizer.token_to_id(token) is None]
        unmarked = [token for token in tokens if token not in self.tokenizer.added]

        if unmarked or roles != self.tokenizer.roles:
            from tokenmill.tokenizer.pretrained import save

            new = [AddedToken(token, special=True, normalized=False) for token in unmarked]
            tokenizer.add_special_tokens(new)
            save(tokenizer, context.folder, roles, json.loads(files[CONFIG]))
            tokenizer = Tokenizer.from_file(str(context.folder / DEFINITION))
        else:  # Saving would import transformers, which takes seconds.
            for name, data in files.items():
                (context.folder / name).write_bytes(data)

        vocabulary = tokenizer.get_vocab()
        self._refuse_shared_ids(vocabulary, added)
        markers = Markers(
            {marker: vocabulary[token] for marker, token in spelt.items()},
            vocabulary[eos],
            *_frame(tokenizer, eos),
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

    def _refuse_shared_ids(self, vocabulary: dict[str, int], added: Sequence[str]) -> None:
        """The library numbers a new token by the size of the vocabulary, whatever its holes."""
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


def _spelling(marker: str, tokenizer: "Tokenizer") -> str:
    """mT5 was trained with sentinels that are ordinary pieces, and start with the word mark."""
    marked = f"\u2581{marker}"
    has_only_marked = (
        tokenizer.token_to_id(marker) is None and tokenizer.token_to_id(marked) is not None
    )
    return marked if has_only_marked else marker


def _frame(tokenizer: "Tokenizer", probe: str) -> tuple[list[int], list[int]]:
    framed = tokenizer.encode(probe)
    own = [at for at, sequence in enumerate(framed.sequence_ids) if sequence is not None]
    return framed.ids[: own[0]], framed.ids[own[-1] + 1 :]
