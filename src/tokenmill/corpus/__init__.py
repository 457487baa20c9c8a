"""From users' files to Parquet shards of documents, and a listing of them."""
