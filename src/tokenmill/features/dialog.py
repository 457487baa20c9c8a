"""`[CTSTART] turns [CTEND] [KNSTART] knowledge [KNEND]`, with a token type for each speaker."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.features.encoder import Encoder, Row, ids_of
from tokenmill.features.examples import Dialogue
from tokenmill.features.formats import KNOWLEDGE, TURNS
from tokenmill.recipe import FeatureSettings

_KNOWLEDGE_TYPE = 2


def rows(
    examples: Sequence[Dialogue], settings: FeatureSettings, encoder: Encoder
) -> Iterator[Row]:
    markers, nothing = encoder.markers, ids_of()
    start, end, knowledge_start, knowledge_end = (
        ids_of(markers.ids[marker]) for marker in (*TURNS, *KNOWLEDGE)
    )
    before, after = ids_of(*markers.before), ids_of(*markers.after)
    # A target is also a turn of the next example, so they are encoded together, and once.
    texts = list({text: None for one in examples for text in (*one.turns, one.target)})
    bare = dict(zip(texts, encoder.encode(texts), strict=True))
    framed = {text: np.concatenate([before, ids, after]) for text, ids in bare.items()}
    facts = encoder.encode([example.knowledge for example in examples])

    for example, whole in zip(examples, facts, strict=True):
        knowledge = whole[: settings.max_knowledge_length - 2]
        turns = [framed[turn] for turn in example.turns]
        said = np.concatenate([nothing, *turns])
        speakers = np.repeat(np.arange(len(turns)) & 1, [len(turn) for turn in turns])
        skip = max(0, len(said) - (settings.max_seq_length - len(knowledge) - 4))
        kept = len(said) - skip
        ids = np.concatenate([start, said[skip:], end, knowledge_start, knowledge, knowledge_end])
        types = np.full(len(ids), _KNOWLEDGE_TYPE, np.int8)
        types[0] = speakers[skip] if kept else 0
        types[1 : kept + 1] = speakers[skip:]
        types[kept + 1] = 0
        labels, cut = encoder.labels(nothing, bare[example.target], settings.max_target_length)
        yield Row(ids, labels, skip > 0 or len(whole) > len(knowledge), cut, token_type_ids=types)
