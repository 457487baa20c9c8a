"""Token shards: writing them, listing them, and copying them out."""
