"""Near-deduplication of JSON Lines with rensa. It runs in rensa's own environment.

rensa takes tokens, and not text. Hashing each word once and joining five hashes in NumPy is several
times as fast as giving it each 5-gram as a string.
"""

import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import orjson
from rensa import RMinHash, RMinHashLSH

BASE = np.uint64(0x9E3779B97F4A7C15)


def shingles(file):
    """Return the hashes of the 5-grams of a file's documents, and where each document's start."""
    found, offsets = [], [0]
    with file.open("rb") as rows:
        while batch := list(islice(rows, 1000)):
            words, counts = [], []
            for row in batch:
                own = orjson.loads(row)["text"].lower().encode().split()
                own += [b""] * (5 - len(own))
                words += own
                counts.append(len(own))
            hashes = np.fromiter(map(hash, words), np.int64, len(words)).view(np.uint64)
            grams, ends = hashes.copy(), np.cumsum(counts)
            for shift in range(1, 5):
                grams[:-shift] = grams[:-shift] * BASE + hashes[shift:]
            found.append(np.delete(grams, (ends[:, None] - np.arange(1, 5)).ravel()))
            offsets += (offsets[-1] + np.cumsum(np.array(counts) - 4)).tolist()
    return np.concatenate(found), np.array(offsets, np.uint64)


def main(corpus, out, workers):
    files, index = sorted(Path(corpus).glob("*.jsonl")), RMinHashLSH(0.8, 128, 16)
    count = kept = seconds = 0
    with ProcessPoolExecutor(int(workers)) as pool, Path(out).open("wb") as written:
        for file, (grams, offsets) in zip(files, pool.map(shingles, files), strict=True):
            started = time.process_time()
            matrix = RMinHash.digest_matrix_from_flat_token_hashes(grams, offsets, 128, 42)
            seconds += time.process_time() - started
            flags = index.insert_matrix_and_query_duplicate_flags(matrix, count)
            with file.open("rb") as rows:
                written.writelines(row for row, flag in zip(rows, flags, strict=True) if not flag)
            count, kept = count + len(flags), kept + flags.count(False)
    print(json.dumps({"documents": count, "kept": kept, "signing": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
