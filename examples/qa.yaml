# Question answering features, with the tokenizer trained on the demo's corpus.
# The questions are model-written, for this example.
name: qa
sources: [corpus/hi.jsonl, corpus/en.jsonl]
tokenizer: {kind: bpe, vocab_size: 1200}
evaluate: false
encode: false
features:
  format: t5style
  sources: [qa/questions.jsonl]
  knowledge_window: answer
  holdout: 0.3
