"""The classes that a plug-in uses.

Each is imported on first use, so a plug-in can import this module while a registry is loading it.
"""

from typing import TYPE_CHECKING

from tokenmill import _lazy_names

if TYPE_CHECKING:
    from tokenmill.corpus.filters import DocumentBatch as DocumentBatch
    from tokenmill.corpus.filters import Drop as Drop
    from tokenmill.corpus.filters import Filter as Filter
    from tokenmill.corpus.filters import Rewrite as Rewrite
    from tokenmill.evaluation.metrics import Metric as Metric
    from tokenmill.evaluation.metrics import TextBatch as TextBatch
    from tokenmill.evaluation.metrics import Totals as Totals
    from tokenmill.exports.formats import ExportFormat as ExportFormat
    from tokenmill.exports.selection import Selection as Selection
    from tokenmill.features.formats import Format as Format
    from tokenmill.features.formats import Seq2SeqFormat as Seq2SeqFormat
    from tokenmill.features.layouts import DIALOGUES as DIALOGUES
    from tokenmill.features.layouts import QUESTIONS as QUESTIONS
    from tokenmill.io.readers import Failure as Failure
    from tokenmill.io.readers import Input as Input
    from tokenmill.io.readers import Reader as Reader
    from tokenmill.io.readers import WithFields as WithFields
    from tokenmill.recipe.kinds import Kind as Kind
else:
    __getattr__, __dir__ = _lazy_names(__name__)
