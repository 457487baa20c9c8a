"""The `language` filter, which asks CLD2 or a fastText model about each script of a document."""

import re
from collections.abc import Iterator
from functools import lru_cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.text import some
from tokenmill.core.urls import is_url, user_path, without_secrets
from tokenmill.corpus.filters import DocumentBatch, Drop, Filter, PreparedFilter, Verdict
from tokenmill.corpus.filters.spread import SHARES, Measure, spreads_of
from tokenmill.execution.run import Run
from tokenmill.io.locations import stored_copy
from tokenmill.recipe import Source
from tokenmill.recipe.filters import FilterSettings
from tokenmill.store import Store, StoredFile

if TYPE_CHECKING:
    from tokenmill.corpus.filters.language_codes import Tag

_VERSION = 2
_LABEL = "__label__"
_MAX_FOR_MODEL, _SLICE = 4_000_000, 4_000
"""fastText holds every n-gram of a text, so it is given evenly spaced slices of a longer one."""
_GLANCE = 1_000
"""The bytes that are enough to name the language of text in a script that is not wanted."""
_MAX_FOR_SLICES = 0.7
"""Above this threshold, a passage between the slices that CLD2 is shown could change a verdict."""
_MINOR = 0.1
"""Scripts with less than this share of a dropped document are not worth naming."""
_USE_A_MODEL = "name a model that knows it, as in `{language: {model: cis-lmu/glotlid}}`"


class _Options(NamedTuple):
    wanted: frozenset[tuple[str, str]]
    """The identifier's own label for each language to keep, with its script, or "" for any."""
    threshold: float
    model: StoredFile | None


def _prepare(entry: FilterSettings, source: Source, label: str, run: Run) -> PreparedFilter:
    from tokenmill.corpus.filters import cld2
    from tokenmill.corpus.filters.language_codes import labels_for, part_for, tag_of

    settings = entry.value
    names = settings.languages or ([source.language] if source.language else [])
    if not names:
        raise InputError(
            f"{label}: the language filter needs the source's language. Add it, as in "
            "`language: hi`, or give the source `filters: [{language: false}]`."
        )
    model = _stored_model(run, settings.model) if settings.model else None
    known = _model_labels(run.store, model, settings.model) if model else cld2.labels()
    identifier = without_secrets(settings.model) if model else "CLD2"
    tags = {name: tag_of(known.get(name.lower(), name)) for name in names}
    labels = {name: labels_for(tag, known.values()) for name, tag in tags.items()}
    wanted: set[tuple[str, str]] = set()
    for name, tag in tags.items():
        script = part_for(tag.script) if tag.script else ""
        scripts = [script]
        if labels[name] and not model:
            scripts = _told_scripts(run, label, name, tag, set().union(*labels.values()))
        if not (labels[name] and scripts):
            raise InputError(
                f'{label}: the language identifier, {identifier}, does not know "{name}". Use '
                f"one of its codes ({some(sorted(set(known.values())), 200)}), or {_USE_A_MODEL}."
            )
        # A model's label that names a script needs no second test of it.
        wanted |= {
            (code, "" if model and tag_of(code).script else script)
            for code in labels[name]
            for script in scripts
        }
    key = {"version": _VERSION, "languages": sorted(wanted), "threshold": settings.threshold}
    key["model"] = model.sha256 if model else f"pycld2=={version('pycld2')}"
    options = _Options(frozenset(wanted), settings.threshold, model)
    return PreparedFilter("language", options, key, (model.version,) if model else ())


def _told_scripts(run: Run, label: str, name: str, tag: "Tag", kept: set[str]) -> list[str]:
    """Return the scripts in which CLD2 can tell a language, or raise InputError if it cannot."""
    from tokenmill.corpus.filters import cld2
    from tokenmill.corpus.filters.language_codes import part_for, tag_of

    found = cld2.mistakes(tag, kept)
    found = {s: why for s, why in found.items() if not tag.script or s == part_for(tag.script)}
    told = [script for script, why in found.items() if not why]
    if found and not told:
        raise InputError(
            f'{label}: the language identifier, CLD2, cannot tell "{name}": '
            f"{next(iter(found.values()))}. Instead, {_USE_A_MODEL}."
        )
    if why := found.get("Latn"):
        run.warn(
            f'{label}: CLD2 cannot tell "{name}" in Latin letters ({why}), so only text in '
            f"{' or '.join(told)} is kept. If that is meant, write {tag.language}-{told[0]}. "
            f"If not, {_USE_A_MODEL}."
        )
    if told and all(tag_of(code).language != tag.language for code in kept):
        run.warn(
            f'{label}: CLD2 knows "{name}" only as a kind of {tag.macrolanguage}, and cannot tell '
            f"it from the other kinds. To keep them all, write {tag.macrolanguage}-{told[0]}. "
            f"If not, {_USE_A_MODEL}."
        )
    return told


HUB_MODEL = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\S+))?")


def _stored_model(run: Run, model: str) -> StoredFile:
    """Return the model as a file in the store, from which every worker can read it."""
    from huggingface_hub import hf_hub_url

    is_file = (run.folder / user_path(model)).exists() or model.endswith((".bin", ".ftz"))
    if not (is_url(model) or is_file) and (hub := HUB_MODEL.fullmatch(model)):
        model = hf_hub_url(hub["repo"], "model.bin", revision=hub["revision"])
    return stored_copy(run, model)


def _model_labels(store: Store, model: StoredFile, name: str) -> dict[str, str]:
    topic = ["fasttext labels", model.sha256]
    if not (memo := store.read_memo(topic)):
        try:
            labels, _ = _load.__wrapped__(store, model).predict("a", k=-1, threshold=-1e-5 + 1e-12)
        except (ValueError, RuntimeError, MemoryError):
            raise InputError(
                f"{without_secrets(name)}: not a fastText classifier. Name a model such as "
                "lid.176.bin, or remove `model` to use CLD2."
            ) from None
        store.write_memo(topic, memo := {"labels": sorted(labels)})
    codes = (label.removeprefix(_LABEL) for label in memo["labels"])
    return {code.lower(): code for code in codes}


@lru_cache(maxsize=1)
def _load(store: Store, model: StoredFile) -> Any:
    import fasttext

    return fasttext.load_model(str(store.path(model, keep=True)))


def _model_shares(model: Any, text: str) -> list[tuple[str, float]]:
    if len(text) > _MAX_FOR_MODEL:
        starts = range(0, len(text), len(text) * _SLICE // _MAX_FOR_MODEL)
        text = " ".join(text[start : start + _SLICE] for start in starts)
    labels, chances = model.predict(text.replace("\n", " "), k=10)
    return [(label.removeprefix(_LABEL), p) for label, p in zip(labels, chances, strict=True)]


def _apply(batch: DocumentBatch, options: _Options) -> list[Verdict]:
    import numpy as np

    from tokenmill.corpus.filters import cld2
    from tokenmill.corpus.filters.scripts import Part, split_by_script

    model = options.model and _load(batch.store, options.model)
    labels, scripts = (set(column) for column in zip(*options.wanted, strict=True))
    ask_cld2 = cld2.quick_shares if options.threshold <= _MAX_FOR_SLICES else cld2.shares

    def identify(part: Part) -> Iterator[tuple[float, bool, str]]:
        """Yield each language's share of all the words, whether it is wanted, and its name."""
        script, weight, text = part
        own = _model_shares(model, text.decode()) if model else ask_cld2(text, script, labels)
        for code, share in own:
            is_wanted = (code, script) in options.wanted or (code, "") in options.wanted
            name = f"{code}-{script}" if code in labels and not is_wanted else code
            yield weight * share, is_wanted, name

    verdicts: list[Verdict] = []
    shares = np.empty(len(batch))
    for index, parts in enumerate(split_by_script(batch.texts)):
        others = [] if "" in scripts else [part for part in parts if part.script not in scripts]
        found = [row for part in parts if part not in others for row in identify(part)]
        shares[index] = round(sum(share for share, is_wanted, _ in found if is_wanted), 6)
        if shares[index] >= options.threshold:
            verdicts.append(True)
            continue
        for part in (part for part in others if part.share >= _MINOR):
            found += identify(
                part._replace(text=part.text[:_GLANCE].decode(errors="ignore").encode())
            )
        main = (f"{name} {share:.0%}" for share, _, name in sorted(found)[:-4:-1] if share >= 0.01)
        verdicts.append(Drop("language", ", ".join(main) or "no language was recognised"))
    batch.spreads.extend(
        spreads_of([Measure("threshold", options.threshold, True, SHARES, shares)])
    )
    return verdicts


FILTER = Filter(apply=_apply, prepare=_prepare, text_only=True)
