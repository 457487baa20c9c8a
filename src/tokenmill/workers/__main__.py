"""Where a worker process starts."""

import sys

from tokenmill.workers.child import main

# No step needs torch, and transformers imports it wherever it is installed, which makes loading a
# tokenizer four times slower. None here is how Python marks a module as not to be found.
sys.modules["torch"] = None  # type: ignore[assignment]
main()
