"""A step that says where it was built. A worker process can import it."""

import os
from dataclasses import dataclass

from tokenmill.execution.steps import Outcome, Step


@dataclass(frozen=True)
class WhereStep(Step):
    kind = "encode"
    code_version = 1

    title: str
    size: int = 0
    is_threaded: bool = False

    def settings(self):
        return {}

    def inputs(self):
        return self.title

    def build(self, context):
        return Outcome({}, {"where": [os.getpid(), context.cores]})

    def open(self, store, artifact):
        return artifact.notes["where"]
