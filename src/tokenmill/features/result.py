"""What a run says about its features."""

from tokenmill.summary import Result


class FeaturesResult(Result):
    version: str
