"""How well a tokenizer treats a text: the metrics, and the report on them."""
