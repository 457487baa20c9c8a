"""WordPiece on the pure-Python BERT tokenizer that transformers keeps."""

from typing import Any

from tokenmill.engines.definition import parts
from tokenmill.evaluation.parity.implementation import NO_ID, Subject
from tokenmill.evaluation.parity.independent import Independent, UnavailableError


class PythonBert(Independent):
    name = "pure-Python BERT"

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        from transformers.models.bert import tokenization_bert_legacy

        bert: Any = tokenization_bert_legacy
        model, spec = subject.spec["model"], subject.spec
        if model["continuing_subword_prefix"] != "##":
            raise UnavailableError.of(
                self.name, "it knows only ## as the mark of a continuing piece"
            )
        # Text is never a special token, so those are not among its pieces.
        pieces = model["vocab"].keys() - set(subject.definition.as_text)
        self._wordpiece = bert.WordpieceTokenizer(
            pieces, model["unk_token"], model["max_input_chars_per_word"]
        )
        stages = [*parts(spec["normalizer"]), *parts(spec["pre_tokenizer"])]
        self._basic = None
        if [stage["type"] for stage in stages] == ["BertNormalizer", "BertPreTokenizer"]:
            self._basic = bert.BasicTokenizer(
                do_lower_case=stages[0]["lowercase"],
                tokenize_chinese_chars=stages[0]["handle_chinese_chars"],
                strip_accents=stages[0]["strip_accents"],
            )
        else:
            self.name = "pure-Python BERT (WordPiece only)"
        self._cleans_up = any(stage.get("cleanup") for stage in parts(spec["decoder"]))

    def encode_plain(self, text: str) -> list[int]:
        words = self._basic.tokenize(text) if self._basic else self._words(text)
        pieces = (piece for word in words for piece in self._wordpiece.tokenize(word))
        return [self.subject.ids.get(piece, NO_ID) for piece in pieces]

    def decode(self, ids: list[int]) -> str:
        from transformers.models.bert.tokenization_bert_legacy import BertTokenizerLegacy

        bert: Any = BertTokenizerLegacy.__new__(BertTokenizerLegacy)  # Decoding needs no state.
        text = bert.convert_tokens_to_string([self.subject.vocabulary.readable(n) for n in ids])
        return str(bert.clean_up_tokenization(text) if self._cleans_up else text)

    def _words(self, text: str) -> list[str]:
        """For a design that is not BERT's, the library finds the words."""
        normalizer, splitter = self.subject.library.normalizer, self.subject.library.pre_tokenizer
        text = normalizer.normalize_str(text) if normalizer else text
        return [word for word, _ in splitter.pre_tokenize_str(text)] if splitter else [text]
