"""What a run says about an export."""

from tokenmill.summary import Result


class ExportResult(Result):
    version: str
