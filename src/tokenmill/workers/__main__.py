"""Where a worker process starts."""

import gc
from importlib import import_module

from tokenmill.workers.child import main
from tokenmill.workers.lean import keep_out_heavy_imports

gc.set_threshold(100_000)  # As in the command.
keep_out_heavy_imports()
import_module("tokenmill.recipe")  # Nearly every step needs it, and the first may be yet to come.
main()
