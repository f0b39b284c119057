"""Keeps the description that a call's rows are encoded by in step with the version that answers.

During a rollout one name leads to different versions on different replicas. A reply from another
version than was described is kept if that version takes and gives the same things. Otherwise the
work starts again, with the description of the version that has answered it most often.
"""

from collections.abc import Callable
from dataclasses import dataclass

from understory.calls.call import Operation, OtherVersionError, T
from understory.calls.description import Description
from understory.calls.models import ModelName, get_model, name_of
from understory.errors import InvalidArgumentError, ModelChangedError
from understory.v1.inference_pb2 import ModelVersion

# The latest few descriptions for each name that the caller has used. The first is tried first.
Catalog = dict[str, list[Description]]

MOST_KEPT = 4
MOST_TRIES = 40
MOST_ASKED = 16  # How many replicas are asked for a description before the work is tried again.


def describe(model: str) -> Operation[Description]:
    return Description((yield from get_model(model)))


@dataclass
class ModelRef:
    """The name that the caller gave, and the description of the version that is answering."""

    name: str
    info: Description
    known: list[Description]

    def adopt(self, version: ModelVersion) -> None:
        """Switches to the version that a reply came from, if the rows as sent suit it too."""
        if version == self.info.id:
            return
        other = next((each for each in self.known if each.id == version), None)
        if other is None or other.interface != self.info.interface:
            raise OtherVersionError(version)
        self.info = other


def _with_first(info: Description, known: list[Description]) -> list[Description]:
    return [info, *(each for each in known if each.id.version != info.id.version)][:MOST_KEPT]


def _find(
    model: str, version: ModelVersion, known: list[Description]
) -> Operation[Description | None]:
    """Describes the version. It asks by the caller's name, which every replica can answer."""

    def matches(info: Description) -> bool:
        return info.id.version == version.version and version.sha256 in ("", info.id.sha256)

    if (info := next(filter(matches, known), None)) is not None:
        return info
    for _ in range(MOST_ASKED):
        if matches(info := (yield from describe(model))):
            return info
    return None


def with_model(
    catalog: Catalog, named: ModelName, work: Callable[[ModelRef], Operation[T]]
) -> Operation[T]:
    """Runs `work` with a description of the model, and again while that proves to be wrong."""
    model = name_of(named)
    is_fresh = model not in catalog
    known = catalog[model] = catalog.get(model) or [(yield from describe(model))]
    answers: list[int] = []  # The version that answered each try.
    for _ in range(MOST_TRIES):
        ref = ModelRef(model, known[0], known)
        try:
            result = yield from work(ref)
        except OtherVersionError as other:
            version = other.version
        except InvalidArgumentError as error:
            if error.version not in (None, ref.info.id.version):
                version = ModelVersion(version=error.version)
            elif is_fresh or (info := (yield from describe(model))).id == ref.info.id:
                raise
            else:
                is_fresh, known = True, _with_first(info, known)
                continue
        else:
            catalog[model] = known if ref.info is known[0] else _with_first(ref.info, known)
            return result
        answers.append(version.version)
        if (found := (yield from _find(model, version, known))) is not None:
            is_rarer = answers.count(version.version) <= answers.count(ref.info.id.version)
            known = _with_first(found, known)
            if is_rarer and ref.info.id.version != version.version:
                known = _with_first(ref.info, known)
            catalog[model] = known
    raise ModelChangedError(f"{model} was another version at each of {MOST_TRIES} tries")
