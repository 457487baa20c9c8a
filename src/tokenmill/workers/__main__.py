"""Where a worker process starts."""

import sys

from tokenmill.workers.child import main

# No step needs these. Wherever they are installed, transformers imports the first and pyarrow the
# second, which costs seconds. None here is how Python marks a module as not to be found.
for _name in ("torch", "pandas"):
    sys.modules[_name] = None  # type: ignore[assignment]
main()
