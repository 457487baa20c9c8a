"""The check `config_mismatch`: `AutoTokenizer` gives the ids that tokenizer.json gives."""

from collections.abc import Iterator, Sequence

from tokenizers import Tokenizer

from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.evaluation.audit.result import Finding, percent
from tokenmill.tokenizer.differences import short_example
from tokenmill.tokenizer.plain_config import GENERIC_CLASS
from tokenmill.tokenizer.pretrained import Pretrained, ids_or_none
from tokenmill.tokenizer.stored import CONFIG, DEFINITION, MODEL_CONFIG

FIX = (
    f'Set "tokenizer_class": "{GENERIC_CLASS}" in {CONFIG}. If the model_type in {MODEL_CONFIG} '
    f"overrides that, load the folder with {GENERIC_CLASS}.from_pretrained."
)
_MANY_LINES = 0.01
_EXAMPLES, _SHOWN = 5, 12


def check_auto_tokenizer(
    tokenizer: Tokenizer, auto: Pretrained, lines: Sequence[str], *, given: bool
) -> Iterator[Finding]:
    """`given`: the lines are the user's, and not the built-in probes."""
    other = auto.backend_tokenizer
    tokenizer.encode_special_tokens = other.encode_special_tokens
    start = f"AutoTokenizer loads it as {type(auto).__name__}, which"

    def differs(text: str) -> bool:
        return ids_or_none(tokenizer, text) != ids_or_none(other, text)

    def examples(texts: Sequence[str]) -> Iterator[str]:
        for text in dict.fromkeys(short_example(text, differs) for text in texts[:_EXAMPLES]):
            ours, theirs = (list(ids_or_none(t, text) or ())[:_SHOWN] for t in (tokenizer, other))
            yield f"{text[:60]!r}: {ours} by {DEFINITION}, {theirs} by AutoTokenizer"

    name = "lines of the input" if given else "built-in probe lines"
    if changed := list(filter(differs, lines)):
        yield Finding.of(
            "config_mismatch",
            f"{start} gives other ids than {DEFINITION} for {percent(len(changed), len(lines))} of "
            f"the {name} ({len(changed):,} of {len(lines):,}). {FIX}",
            examples(changed),
            error=len(changed) >= _MANY_LINES * len(lines),
            count=len(changed),
            total=len(lines),
        )
    elif unusual := list(filter(differs, HARD_TEXTS)):
        message = (
            f"{start} gives other ids than {DEFINITION} for some unusual text, though for 0% of "
            f"the {len(lines):,} {name}. {FIX}"
        )
        yield Finding.of("config_mismatch", message, examples(unusual), error=False, count=0)
    ours, theirs = (t.encode("").ids for t in (tokenizer, other))
    if ours != theirs:
        yield Finding.of(
            "config_mismatch",
            f"{start} puts other special tokens around every line than {DEFINITION} does. Make "
            f"the post-processor agree with the special tokens in {CONFIG}. Or: {FIX}",
            [f"an empty text: {ours} by {DEFINITION}, {theirs} by AutoTokenizer"],
            error=True,
            count=len(lines),
            total=len(lines),
        )
