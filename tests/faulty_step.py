"""A step that a real worker can import, and that dies or hangs until its gate file exists."""

import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

from tokenmill.execution.steps import Outcome, Step


@dataclass(frozen=True)
class FaultyStep(Step):
    kind = "encode"
    code_version = 1

    name: str
    gate: Path

    @property
    def label(self):
        return self.name

    def settings(self):
        return {}

    def inputs(self):
        return self.name

    def build(self, context):
        print("building", self.name, flush=True)
        (context.folder / "name").write_text(self.name)
        if self.name == "dies" and not self.gate.exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if self.name == "hangs" and not self.gate.exists():
            re.fullmatch("(a*)*b", "a" * 100)
        return Outcome({})

    def open(self, store, artifact):
        return store.read(artifact.files["name"]).decode()
