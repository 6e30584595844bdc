"""What a run or a policy stores of the user's file. A copy is kept for the user, and is never run unasked."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from data.features.beside import Script
from ops.errors import RunError
from ops.files import write_atomically
from ops.run_folder import CODE


class CodeNeededError(RunError):
    """A policy's network is in a file that the user has not named."""


class CodeInfo(BaseModel, frozen=True):
    file: str  # its name
    digest: str  # with the modules beside it

    @classmethod
    def of(cls, script: Script) -> Self:
        return cls(file=script.path.name, digest=script.digest)

    def asked_for(self, given: Path | None, near: Path | None) -> str:
        """The end of a refusal. It names the copy that a run or a checkpoint keeps `near` a file."""
        cause = "No code is run unless you name it"
        if given:
            cause = f"{given} is not that file: it or a module beside it has been edited, or it is another"
        copies = (folder / CODE / self.file for folder in (near.parents[:3] if near else ()))
        same = (copy for copy in copies if copy.is_file() and Script.read(copy).digest == self.digest)
        return f"{self.file}. {cause}. Give --code {next(same, self.file)}, as it was in training."


def keep_code(script: Script, folder: Path) -> Path:
    """Copies it into `folder`, with the modules beside it. Returns the copy."""
    for name, module in script.modules.items():
        stem = folder.joinpath(CODE, *name.split("."))
        is_package = module.path.name == "__init__.py"
        write_atomically(stem / module.path.name if is_package else stem.with_suffix(".py"), module.code)
    write_atomically(copy := folder / CODE / script.path.name, script.main.code)
    return copy
