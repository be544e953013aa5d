"""What every section of the configuration has in common."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, ValidationInfo

from sim_adapters.base_model import FrozenModel


class Section(FrozenModel):
    """A part of the configuration. It refuses unknown keys, and never repeats a value, which might be a secret."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


def locate(path: Path, info: ValidationInfo) -> Path:
    """A path made absolute from the configuration file's folder, or without a file from the working directory."""
    return (Path(info.context or ".") / path.expanduser()).resolve()


Location = Annotated[Path, AfterValidator(locate)]
