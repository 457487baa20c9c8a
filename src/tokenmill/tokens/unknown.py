"""Notices a source that the tokenizer cannot spell."""

from collections import Counter
from collections.abc import Sequence

from tokenmill.core.errors import TokenmillError
from tokenmill.tokens.encode import TokenShard

_WORTH_A_WARNING = 0.01


def check_unknown(
    shards: Sequence[TokenShard], labels: Sequence[str], limit: float | None
) -> list[str]:
    """Warnings about sources with many unknown tokens. Raises for one that is past `limit`."""
    unknown: Counter[int] = Counter()
    tokens: Counter[int] = Counter()
    for shard in shards:
        unknown[shard.source] += shard.unknown
        tokens[shard.source] += shard.text_tokens
    warnings = []
    for source, count in unknown.items():
        share = count / max(1, tokens[source])
        fact = f"{labels[source]}: {share:.2%} of its tokens are the unknown token"
        if limit is not None and share > limit:
            raise TokenmillError(
                f"{fact}, above encode.max_unknown ({limit:.2%}). "
                "Use a tokenizer that covers its script, or raise the limit."
            )
        if share > _WORTH_A_WARNING:
            warnings.append(
                f"{fact}, so that text is lost. Use a tokenizer that covers its script."
            )
    return warnings
