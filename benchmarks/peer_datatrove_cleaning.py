"""Language, Gopher's rules and MinHash with datatrove. It runs in datatrove's own environment.

WARC files also go through trafilatura, ftfy and the masking of personal data. With no rules, they
go through trafilatura alone.
"""

import json
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter, LanguageFilter
from datatrove.pipeline.formatters import FTFYFormatter, PIIFormatter
from datatrove.pipeline.readers import JsonlReader, WarcReader
from datatrove.pipeline.writers import JsonlWriter

CODES = {"hi": "hin_Deva", "bn": "ben_Beng", "ta": "tam_Taml", "te": "tel_Telu"}
CODES |= {"zh": "cmn_Hani", "en": "eng_Latn"}


def reason_only(_, document):
    reason = document.metadata.get("filter_reason")
    return {"id": document.id, "reason": reason}


def clean(source, out, workers, model, rules):
    code, tasks = CODES[source.name], len(list(source.iterdir()))
    is_warc = any(source.glob("*.warc.gz"))
    reading = [WarcReader(str(source)), Trafilatura()] if is_warc else [JsonlReader(str(source))]
    kept = JsonlWriter(f"{out}/kept", compression=None)
    if not rules:
        LocalPipelineExecutor([*reading, kept], tasks, workers, f"{out}/logs").run()
        return

    def dropped(step):
        return JsonlWriter(f"{out}/dropped/{step}", compression=None, adapter=reason_only)

    language = LanguageFilter(source.name, rules["language"], dropped("language"))
    language.model.MODEL_URL = model or language.model.MODEL_URL
    quality = GopherQualityFilter(
        min_doc_words=rules["min_words"],
        max_doc_words=rules["max_words"],
        min_avg_word_length=None if source.name == "zh" else rules["min_word_length"],
        max_avg_word_length=rules["max_word_length"],
        max_non_alpha_words_ratio=rules["min_letters"],
        min_stop_words=None,
        exclusion_writer=dropped("quality"),
        language=code,
    )
    repetition = GopherRepetitionFilter(
        dup_line_frac=None,
        dup_para_frac=None,
        top_n_grams=[(n, rules["max_frequent_ngram"]) for n in (2, 3, 4)],
        dup_n_grams=[(5, rules["max_repeated_ngrams"])],
        exclusion_writer=dropped("repetition"),
        language=code,
    )
    config = minhash.MinhashConfig(num_buckets=16)
    filtered, signatures, buckets, remove = (f"{out}/{name}" for name in ("a", "b", "c", "d"))
    filters = [language, quality, repetition]
    first = reading + ([FTFYFormatter(), *filters, PIIFormatter()] if is_warc else filters)
    first += [JsonlWriter(filtered, compression=None)]
    first += [minhash.MinhashDedupSignature(signatures, config, code)]
    last = [JsonlReader(filtered), minhash.MinhashDedupFilter(remove, dropped("near_duplicate"))]
    stages = [
        (first, tasks),
        ([minhash.MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(buckets, remove, config)], 1),
        ([*last, kept], tasks),
    ]
    for number, (steps, count) in enumerate(stages):
        logs = f"{out}/logs/{number}"
        LocalPipelineExecutor(steps, count, min(workers, count), logs).run()


if __name__ == "__main__":
    corpus, out, workers, model, rules = sys.argv[1:]
    for source in sorted(Path(corpus).iterdir()):
        clean(source, f"{out}/{source.name}", int(workers), model, json.loads(rules))
