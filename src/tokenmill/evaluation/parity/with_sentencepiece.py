"""A SentencePiece model on the library that made it."""

from tokenmill.evaluation.parity.implementation import NO_ID, Subject
from tokenmill.evaluation.parity.independent import Independent, UnavailableError


class SentencePiece(Independent):
    name = "sentencepiece"

    def __init__(self, subject: Subject, model: bytes) -> None:
        super().__init__(subject)
        import sentencepiece

        try:
            self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        except RuntimeError:
            raise UnavailableError.of(self.name, "it cannot read the .model file") from None
        # Pieces are matched by name, since models such as XLM-R number them in their own way.
        pieces = processor.id_to_piece(list(range(processor.get_piece_size())))
        self._ids = [subject.ids.get(piece, NO_ID) for piece in pieces]
        self._pieces = {number: own for own, number in enumerate(self._ids)}

    def encode_plain(self, text: str) -> list[int]:
        return [self._ids[own] for own in self._processor.encode(text)]

    def decode(self, ids: list[int]) -> str:
        if self._pieces.keys() >= set(ids):
            return str(self._processor.decode([self._pieces[number] for number in ids]))
        return str(self._processor.decode([self.subject.vocabulary.readable(n) for n in ids]))
