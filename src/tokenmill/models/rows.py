"""Says for each row of the new embeddings which old rows it is the mean of."""

from dataclasses import dataclass

from tokenmill.core.errors import InputError
from tokenmill.core.text import counted, some
from tokenmill.models.pieces import OldPieces
from tokenmill.models.tokenizer_files import LoadedTokenizer
from tokenmill.models.vocabulary import TokenMatch

_MAX_PADDING = 128


@dataclass(frozen=True)
class RowPlan:
    sources: list[tuple[int, ...]]
    """For each new row. A single old row is copied bit for bit."""
    kept: dict[int, int]
    """The new row of each token that had one before, by its old row."""
    warnings: list[str]


def plan_rows(
    old: LoadedTokenizer, new: LoadedTokenizer, match: TokenMatch, old_rows: int
) -> RowPlan:
    """Return the plan for a model that has `old_rows` embeddings."""
    # Some tokenizers have a few added tokens that their model has no row for.
    if any(number >= old_rows and token not in old.added for token, number in old.ids.items()):
        raise InputError(
            f"model {old.label}: has {old_rows:,} embeddings, but the tokenizer beside it has "
            f"{len(old.ids):,} tokens. Put back the tokenizer that the model was trained with."
        )
    kept = {before: after for before, after in match.old_to_new.items() if before < old_rows}
    sources: dict[int, tuple[int, ...]] = {after: (before,) for before, after in kept.items()}
    used = tuple(sorted(number for number in old.ids.values() if number < old_rows))
    pieces, unknown = OldPieces(old, old_rows), []
    for token, number in sorted(new.ids.items(), key=lambda item: item[1]):
        if number not in sources:
            found = pieces.of_text(token) if token in new.added else pieces.of_piece(token)
            sources[number] = tuple(found) or used
            if not found or pieces.unknown in found:
                unknown.append(repr(token))

    # Zeros would not do for padding: GPT-2's logits are near -100, so a zero row would always win.
    spare = set(range(old_rows)).difference(used)
    filler = tuple(sorted(spare)) or used
    rows = range(_row_count(max(sources) + 1, used[-1] + 1, old_rows))
    warnings = [
        f"The model's own tokenizer cannot spell {counted(len(unknown), 'new token')} "
        f"({some(unknown)}). They start from its unknown token, or else from the mean of all rows."
    ]
    return RowPlan(
        [sources.get(row) or ((row,) if row in spare else filler) for row in rows],
        kept,
        warnings if unknown else [],
    )


def _row_count(size: int, old_size: int, old_rows: int) -> int:
    """Return the number of rows for `size` ids. A padded vocabulary stays padded."""
    if old_size <= size <= old_rows:
        return old_rows
    multiple = min(old_rows & -old_rows, _MAX_PADDING) if old_rows > old_size else 1
    return size + -size % multiple
