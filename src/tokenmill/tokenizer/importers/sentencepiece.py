"""A tokenizer from a bare SentencePiece model, with the ids that SentencePiece gives."""

from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokenmill.core.errors import InputError
from tokenmill.engines.probes import HARD_TEXTS
from tokenmill.recipe.special_tokens import stated_roles, usual_roles
from tokenmill.tokenizer.importers import ImportedTokenizer
from tokenmill.tokenizer.libraries import SENTENCEPIECE
from tokenmill.tokenizer.origin import SourceFormat
from tokenmill.tokenizer.pipeline import Json, assemble, post_processor, spec_of, special

_UNIGRAM, _BPE = 1, 2
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4


def read_sentencepiece(path: Path, label: str, config: Json) -> ImportedTokenizer:
    """Convert a Unigram or BPE model of SentencePiece, and warn if its ids differ on probes."""
    data = path.read_bytes()
    try:
        reference = SentencePieceProcessor()
        reference.LoadFromSerializedProto(data)
    except (RuntimeError, OSError, ValueError):
        raise InputError(
            f"tokenizer {label}: not a SentencePiece model. If it is a Git LFS pointer or was cut "
            "short, get a complete copy. Otherwise give the tokenizer.json."
        ) from None
    proto = sentencepiece_model_pb2.ModelProto.FromString(data)  # type: ignore[attr-defined]
    trainer = proto.trainer_spec
    if trainer.model_type not in (_UNIGRAM, _BPE) or trainer.treat_whitespace_as_suffix:
        raise InputError(
            f"tokenizer {label}: only unigram and bpe models with spaces as prefixes can be "
            "converted. Give the tokenizer.json of its model."
        )
    pieces = [piece.piece for piece in proto.pieces]
    numbers = {name: getattr(reference, f"{name}_id")() for name in ("unk", "bos", "eos", "pad")}
    declared = {f"{name}_token": pieces[number] for name, number in numbers.items() if number >= 0}
    marked = [
        piece.piece for piece in proto.pieces if piece.type in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    ]
    roles = usual_roles(marked) | declared | stated_roles(config, set(pieces))
    added = [
        special(p.piece) for p in proto.pieces if p.type == _CONTROL or p.piece in roles.values()
    ]
    if trainer.model_type == _BPE:  # No merge makes these. Unigram finds them by their scores.
        user = [p.piece for p in proto.pieces if p.type == _USER_DEFINED]
        added += [AddedToken(p, normalized=False) for p in user if p not in roles.values()]

    template = Tokenizer(_model(proto, reference.unk_id()))
    _add_pipeline(template, proto)
    # The file does not say which a model expects. T5's has only an EOS, and Llama's needs its BOS.
    if first := declared.get("bos_token"):
        template.post_processor = post_processor(first, None)
    elif last := declared.get("eos_token"):
        template.post_processor = post_processor(None, last)
    imported = ImportedTokenizer(assemble(spec_of(template), {}, added), roles)
    imported.source = SourceFormat(SENTENCEPIECE, path.name)
    imported.warnings.append(
        "a bare SentencePiece model keeps its own ids. What a model's class adds, such as T5's "
        "sentinels or XLM-R's shift by one, needs that model's config.json beside it."
    )
    matched = [f"a{token.content}b" for token in added if not token.special]
    for text in (*HARD_TEXTS[:6], *matched[:1]):
        if imported.tokenizer.encode(text, add_special_tokens=False).ids != reference.encode(text):
            imported.warnings.append(
                f"SentencePiece itself gives other ids for {text[:40]!r}. "
                "`tokenmill parity` shows how often that happens in your text."
            )
            break
    return imported


def _model(proto: Any, unknown: int) -> models.Model:
    fallback = proto.trainer_spec.byte_fallback
    if proto.trainer_spec.model_type == _UNIGRAM:
        scored = [(piece.piece, piece.score) for piece in proto.pieces]
        return models.Unigram(scored, unknown, byte_fallback=fallback)
    vocab = {piece.piece: number for number, piece in enumerate(proto.pieces)}
    # SentencePiece keeps no merges. It joins the neighbours that make the best-scored piece.
    ranked = sorted((p for p in proto.pieces if p.type == _NORMAL), key=lambda p: -p.score)
    halves = ((p.piece[:at], p.piece[at:]) for p in ranked for at in range(1, len(p.piece)))
    merges = [pair for pair in halves if pair[0] in vocab and pair[1] in vocab]
    name = proto.pieces[unknown].piece
    return models.BPE(vocab, merges, unk_token=name, fuse_unk=True, byte_fallback=fallback)


def _add_pipeline(tokenizer: Tokenizer, proto: Any) -> None:
    rules = proto.normalizer_spec
    steps: list[normalizers.Normalizer] = []
    if rules.precompiled_charsmap:
        steps.append(normalizers.Precompiled(rules.precompiled_charsmap))
    spans_words = any("▁" in piece.piece.lstrip("▁") for piece in proto.pieces)
    removes_extra_spaces = rules.remove_extra_whitespaces
    if (
        removes_extra_spaces
        and rules.add_dummy_prefix
        and rules.name.startswith("nmt")
        and not spans_words
    ):
        # As T5 and XLM-R are on the Hub. These rules turn other white space into spaces.
        words = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(words)
    else:
        if removes_extra_spaces:
            steps.append(normalizers.Replace(Regex(r"\A +| +\z| (?= )"), ""))
        if rules.add_dummy_prefix:
            steps.append(normalizers.Prepend("▁"))
        steps.append(normalizers.Replace(" ", "▁"))
    tokenizer.normalizer = normalizers.Sequence(steps) if len(steps) > 1 else steps[0]
    undo = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*undo, decoders.Strip(" ", int(rules.add_dummy_prefix))])
