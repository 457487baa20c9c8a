"""The `pii` filter, which replaces e-mail addresses, phone numbers and IP addresses."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

from tokenmill.core.errors import InputError
from tokenmill.corpus.filters import DocumentBatch, Filter, PreparedFilter, Rewrite, Verdict
from tokenmill.corpus.filters.language_codes import region_of
from tokenmill.execution.run import Run
from tokenmill.recipe import Source
from tokenmill.recipe.filters import FilterSettings, PiiSettings

_VERSION = 1


def _prepare(entry: FilterSettings, source: Source, label: str, run: Run) -> PreparedFilter:
    settings = entry.value
    if settings.regions:
        from phonenumbers import SUPPORTED_REGIONS

        if unknown := [region for region in settings.regions if region not in SUPPORTED_REGIONS]:
            raise InputError(
                f'{label}: pii.regions: "{unknown[0]}" is not a country\'s code. Write two '
                "letters, as in `regions: [IN, NP]`."
            )
    elif source.language and (region := region_of(source.language)):
        settings = settings.model_copy(update={"regions": (region,)})
    versions = {"version": _VERSION, "phonenumbers": version("phonenumberslite")}
    return PreparedFilter("pii", settings, settings.model_dump(mode="json") | versions)


def _apply(batch: DocumentBatch, settings: PiiSettings) -> Iterator[Verdict]:
    from tokenmill.corpus.filters.personal_data import KINDS

    # Each kind is looked for only in the documents that pass its quick test.
    kinds = [kind for kind in KINDS if getattr(settings, kind.name) is not False]
    suspects = [batch.matches(kind.quick_test).tolist() for kind in kinds]
    for index in range(len(batch)):
        if not (own := [kind for kind, flags in zip(kinds, suspects, strict=True) if flags[index]]):
            yield True
            continue
        text, changes = batch.texts[index].as_py(), Counter[str]()
        for kind in own:
            parts, done = [], 0
            for start, stop in kind.find(text, settings.regions):
                parts += [text[done : max(start, done)], getattr(settings, kind.name)]
                done = stop
                changes[kind.name] += 1
            text = "".join([*parts, text[done:]])
        yield Rewrite(text, changes) if changes else True


FILTER = Filter(apply=_apply, prepare=_prepare)
