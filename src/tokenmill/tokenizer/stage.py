"""The tokenizer stage: `train_tokenizer` trains, loads, extends or prunes a tokenizer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from tokenmill.checks.text_loss import warn_of_script_damage
from tokenmill.core.errors import InputError
from tokenmill.corpus.sampling import draw_sample, sample_warnings
from tokenmill.corpus.sources import naming_long_documents
from tokenmill.corpus.stage import BuiltCorpus, CorpusResult
from tokenmill.execution.run import Run
from tokenmill.io.unused_settings import unused_when_frozen
from tokenmill.recipe import TokenizerSettings
from tokenmill.recipe.kinds import LIKE_OPTIONS, LOAD_OPTIONS, get_kind
from tokenmill.recipe.sources import SampleSettings
from tokenmill.store.records import Record
from tokenmill.store.releases import REFERENCE, find_release
from tokenmill.tokenizer.adapt.added_tokens import AddTokensStep, additions
from tokenmill.tokenizer.adapt.kept_ids import KeptIdsStep
from tokenmill.tokenizer.adapt.steps import adapt_each, load_base
from tokenmill.tokenizer.card import BaseComparison, CardStep
from tokenmill.tokenizer.freeze import frozen_release, keep_step, with_released_ids
from tokenmill.tokenizer.load.origin import Hints
from tokenmill.tokenizer.load.step import LoadStep, load_step
from tokenmill.tokenizer.result import BaseResult, BuiltTokenizer, TokenizerResult
from tokenmill.tokenizer.stored import DEFINITION, StoredTokenizer
from tokenmill.tokenizer.train.balance_sets import count_balance_sets
from tokenmill.tokenizer.train.steps import Counted, CountStep, TrainStep, training_settings

_CUT_IN_ONE_WORKER = 5
"""Up to this many smaller sizes are cut in turn, which is faster than starting more workers."""


def train_tokenizer(
    run: Run, corpus: CorpusResult | None, settings: TokenizerSettings
) -> TokenizerResult:
    """Train a tokenizer on a corpus's train split, or load, extend or prune an existing one."""
    run = run.for_stage(corpus)
    if settings.load or corpus is None:
        [loaded] = run.build(load_steps(run, settings))
        built = BuiltTokenizer(_add_tokens(run, loaded, settings), settings, loaded=loaded)
    else:
        built = _train(run, corpus.details, settings)
    built = with_released_ids(run, built)
    loads, base = _releases_loaded(run, settings), load_base(run, settings)
    built = replace(built, loads=loads, base=base)
    return run.finish(_result(run, built), built)


def load_steps(run: Run, settings: TokenizerSettings) -> list[LoadStep]:
    """Return the step for `load`, `like`, `extend` or `prune`, if one is set."""
    references = {"base": settings.base, "tokenizer": settings.load, "like": settings.like}
    hints = Hints.of(settings)
    return [load_step(run, name, stage, hints) for stage, name in references.items() if name]


def load_like(run: Run, settings: TokenizerSettings) -> StoredTokenizer | None:
    """Load the tokenizer that `like` names, and check that the settings apply to its kind."""
    if not settings.like:
        return None
    [like] = run.build(load_steps(run, settings))
    run.warn(*like.warnings)
    for key in settings.given():
        if key in LIKE_OPTIONS and key not in get_kind(like.kind).options:
            raise InputError(
                f"tokenizer.{key}: does not apply to {like.label}, whose kind is {like.kind}. "
                "Remove it."
            )
    return like


def train_each(
    run: Run, corpus: BuiltCorpus, candidates: Mapping[str, TokenizerSettings]
) -> dict[str, StoredTokenizer | Exception]:
    """Train a tokenizer for each candidate. Return the tokenizer or the error, by label."""
    results = _adapt_in_groups(run, corpus, candidates)
    counts: dict[tuple[str, ...], list[Counted | Exception]] = {}
    steps: dict[str, TrainStep] = {}
    for label, settings in candidates.items():
        if label in results:
            continue
        try:
            balance = count_balance_sets(run, corpus, settings)
            like, sample = load_like(run, settings), draw_sample(corpus, settings).shards
        except InputError as error:
            results[label] = error
            continue
        run.warn(*sample_warnings(corpus, settings))
        count_steps = [CountStep(shard, settings, str(n), like) for n, shard in enumerate(sample)]
        if (keys := tuple(step.key for step in count_steps)) not in counts:
            counts[keys] = run.try_each(count_steps)
        if errors := [result for result in counts[keys] if isinstance(result, Exception)]:
            results[label] = errors[0]
        else:
            counted = tuple(result for result in counts[keys] if isinstance(result, Counted))
            steps[label] = TrainStep(sample, counted, settings, label, like, balance=balance)

    def train(batch: Sequence[str]) -> None:
        results.update(zip(batch, run.try_each([steps[name] for name in batch]), strict=True))

    # Where a kind allows it, only its largest size is trained, and the others are cut from that.
    by_size = sorted(steps, key=lambda label: candidates[label].vocab_size)
    # Two candidates are sizes of one tokenizer only if their keys would be equal at one size.
    family = {
        label: replace(step, tokenizer_settings=_without_size(step.tokenizer_settings)).key
        for label, step in steps.items()
    }
    largest = {family[label]: label for label in by_size}
    train(
        [
            label
            for label, step in steps.items()
            if not step.can_truncate or label in largest.values()
        ]
    )
    smaller = [label for label in steps if label not in results]
    for label in smaller:
        if isinstance(larger := results[largest[family[label]]], StoredTokenizer):
            steps[label] = replace(steps[label], larger=larger)
    for batch in [smaller] if len(smaller) > _CUT_IN_ONE_WORKER else [[name] for name in smaller]:
        train(batch)
    return results


def _adapt_in_groups(
    run: Run, corpus: BuiltCorpus, candidates: Mapping[str, TokenizerSettings]
) -> dict[str, StoredTokenizer | Exception]:
    """Build the candidates that extend or prune. Those that differ only in size share counts."""
    groups: dict[str, dict[str, TokenizerSettings]] = {}
    for label, settings in candidates.items():
        if settings.base:
            groups.setdefault(repr(_without_size(settings)), {})[label] = settings
    results: dict[str, StoredTokenizer | Exception] = {}
    for group in groups.values():
        try:
            if base := load_base(run, next(iter(group.values()))):
                results |= adapt_each(run, corpus, base, group)
        except InputError as error:
            results |= dict.fromkeys(group, error)
    return results


def _without_size(settings: TokenizerSettings) -> TokenizerSettings:
    return settings.model_copy(update={"vocab_size": 1, "new_tokens": settings.new_tokens and 1})


def add_model_card(
    run: Run,
    tokenizer: TokenizerResult,
    scores: Sequence[Record] = (),
    chat_version: str | None = None,
) -> TokenizerResult:
    """Return the result with a `path` that also has the model card and the other formats.

    `chat_version` names a copy of the tokenizer with a chat template and a stop token. If it is
    given, the folder holds that copy.
    """
    built, store = tokenizer.details, run.store
    stored, frozen = built.stored, built.frozen
    if chat_version and (chat := store.artifact(chat_version)):
        stored = StoredTokenizer.of(stored.label, chat)
    # A frozen tokenizer keeps its card, which describes the text that it was trained on.
    is_same = frozen and frozen.parts.get("chat tokenizer") == chat_version
    if frozen and is_same and store.artifact(card := frozen.parts["card"]):
        run.build([keep_step(frozen, "card")])
    else:
        data = _training_data(built.corpus) if built.corpus and not built.frozen else []
        comparison = None
        if built.base and tokenizer.base:
            name, base_name = run.name or "tokenizer", _base_name(built.base)
            comparison = BaseComparison(name, built.base, base_name, tokenizer.base.kept_ids)
        settings = _card_settings(built.settings)
        [card] = run.build([CardStep(stored, settings, _origin(built), data, scores, comparison)])
    shown = {"special_tokens": stored.roles, "vocab_size": stored.vocab_size}
    return tokenizer.model_copy(update={"card_version": card, "path": store.address(card), **shown})


def _train(run: Run, corpus: BuiltCorpus, settings: TokenizerSettings) -> BuiltTokenizer:
    like, label = load_like(run, settings), run.name or "tokenizer"
    if frozen := frozen_release(run, settings, corpus):
        [kept] = run.build([keep_step(frozen, "tokenizer")])
        run.warn(*unused_when_frozen(corpus.given, frozen))
        return BuiltTokenizer(StoredTokenizer.of(label, kept), settings, corpus, like, frozen)
    with naming_long_documents(run.store, corpus.sources):
        trained = train_each(run, corpus, {label: settings})[label]
        if isinstance(trained, Exception):
            raise trained
    trained = _add_tokens(run, trained, settings)
    warn_of_script_damage(run, corpus, trained)
    return BuiltTokenizer(trained, settings, corpus, like)


def _add_tokens(
    run: Run, tokenizer: StoredTokenizer, settings: TokenizerSettings
) -> StoredTokenizer:
    if additions(settings):
        [tokenizer] = run.build([AddTokensStep(tokenizer, settings)])
    run.warn(*tokenizer.warnings)
    return tokenizer


def _releases_loaded(run: Run, settings: TokenizerSettings) -> tuple[str, ...]:
    """Return the releases that `gc` must keep for as long as this tokenizer's release."""
    found = []
    references = filter(None, (settings.load, settings.like, settings.base))
    for reference in filter(REFERENCE.fullmatch, references):
        with suppress(InputError):  # It was the name of a folder.
            found.append(str(find_release(run.store, reference)))
    return tuple(found)


def _result(run: Run, built: BuiltTokenizer) -> TokenizerResult:
    settings, stored, sample = built.settings, built.stored, None
    if built.frozen:
        shown: Record = {"load": settings.load} if settings.load else settings.adaptation
        shown = (shown or training_settings(settings)) | {"kept from": str(built.frozen)}
    else:
        names = {"load", "like", "extend", "prune"}.intersection(settings.given())
        origin = settings.model_dump(include=names)
        shown = origin | _card_settings(settings)
        sample = draw_sample(built.corpus, settings).result if built.corpus else None
    return TokenizerResult(
        version=stored.version,
        card_version=stored.version,
        path=run.store.address(stored.version),
        kind=stored.kind,
        vocab_size=stored.vocab_size,
        special_tokens=stored.roles,
        settings=shown,
        sample=sample,
        base=_base_result(run, built.base, stored) if built.base else None,
        llama_cpp=built.in_llama_cpp(run.store),
    )


def _base_result(run: Run, base: StoredTokenizer, own: StoredTokenizer) -> BaseResult:
    [kept] = run.build([KeptIdsStep(base, own)])
    size = base.vocab_size
    return BaseResult(name=base.label, version=base.version, vocab_size=size, kept_ids=kept)


def _base_name(base: StoredTokenizer) -> str:
    """Return the base's Hub id or release, or the last part of its path."""
    path = PurePath(base.label)
    path = path.parent if path.name == DEFINITION else path
    return base.label if base.hub else path.name or "its base"


def _card_settings(settings: TokenizerSettings) -> Record:
    """Return the settings that shape the tokenizer. None of them is a path."""
    others = LOAD_OPTIONS if settings.load else SampleSettings.model_fields
    given = settings.model_dump(mode="json", include=set(settings.given()).intersection(others))
    if settings.balanced:
        given["balance_sets"] = sorted({text.language for text in settings.balance_sets})
    shaping = {} if settings.load else settings.adaptation or training_settings(settings)
    return shaping | given | additions(settings)


def _origin(built: BuiltTokenizer) -> str | None:
    """Return the card's sentence that names the existing tokenizer which this one comes from."""
    settings = built.settings
    if not (built.like or built.base or settings.load):
        return None
    hub = (built.like or built.base or built.stored).hub
    source = f"`{hub}` on the Hub" if hub else "an existing tokenizer"
    if built.base:
        pruned = "Pruned and extended" if settings.new_tokens else "Pruned"
        return f"{pruned if settings.prune else 'Extended'} from {source}."
    if built.like:
        return f"Retrained with the splitting rules and special tokens of {source}."
    return f"Loaded from {source}."


def _training_data(corpus: BuiltCorpus) -> list[Record]:
    """Return a row for each source. An unnamed one gets a number, since no key may hold a path."""
    rows = []
    for index, ingested in enumerate(corpus.sources):
        members = [member for member in corpus.members if member.source == index]
        rows.append(
            {
                "name": ingested.source.name or f"source {index + 1}",
                "language": ingested.source.language,
                "documents": sum(member.documents["train"] for member in members),
                "bytes": sum(member.shard.bytes for member in members),
            }
        )
    return rows
