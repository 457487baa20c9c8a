"""JSON Lines to token files with datatrove. It runs in datatrove's own environment."""

import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

if __name__ == "__main__":
    corpus, tokenizer, out, workers = sys.argv[1:]
    steps = [
        JsonlReader(corpus, glob_pattern="*.jsonl"),
        DocumentTokenizer(out, tokenizer, eos_token="<|endoftext|>", shuffle_documents=False),
    ]
    # A task for each file keeps the documents in order, so that the ids can be compared.
    files = len(list(Path(corpus).glob("*.jsonl")))
    LocalPipelineExecutor(steps, tasks=files, workers=int(workers), logging_dir=f"{out}/logs").run()
