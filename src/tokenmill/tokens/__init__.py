"""Token shards: the steps that write them, and the reader for training loops."""
