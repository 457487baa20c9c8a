# The recipe that `make demo` runs. Its corpus is tiny, so its vocabulary is too.
name: demo
sources:
  - {name: hindi, path: corpus/hi.jsonl, language: hi}
  - {name: english, path: corpus/en.jsonl, language: en}
corpus:
  holdout: 0.15
tokenizer:
  kind: bpe
  vocab_size: 1200
evaluate:
  sets:
    - {name: sentences-hi, path: eval/hi.txt, unit: line, language: hi}
    - {name: sentences-en, path: eval/en.txt, unit: line, language: en}
