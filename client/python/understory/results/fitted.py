"""What fit returns."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from google.protobuf import json_format

from understory.v1.preprocessing_pb2 import Preprocessing


@dataclass(frozen=True)
class Fitted:
    """Fitted preprocessing, for transform and export."""

    preprocessing: Preprocessing = field(repr=False)
    notes: tuple[str, ...] = ()  # What deserves a look, such as a constant column.
    rows: int = 0
    training_rows: int = 0

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes it as a preprocessing.json.

        Without `force`, it replaces neither a file of another kind nor one that a model depends on.
        """
        out = Path(path).resolve()
        if not force and out.is_file() and out.stat().st_size:
            self._check_replaceable(out)
        text = json_format.MessageToJson(self.preprocessing, preserving_proto_field_name=True)
        out.write_text(text + "\n", "utf-8")

    def _check_replaceable(self, out: Path) -> None:
        remedy = "save it elsewhere, or replace that with force=True"
        try:
            self.load(out)
        except ValueError:
            raise FileExistsError(f"{out} is not fitted preprocessing; {remedy}") from None
        beside = out.parent.glob("[!.]*" if out.parent.name.isdecimal() else "model.*")
        for model in beside if out.name == "preprocessing.json" else ():
            if model != out:
                raise FileExistsError(f"the answers of {model} rest on {out.name}; {remedy}")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return cls(json_format.Parse(Path(path).read_text("utf-8-sig"), Preprocessing()))
        except json_format.ParseError as error:
            raise ValueError(f"{path} is not a preprocessing.json: {error}") from None
