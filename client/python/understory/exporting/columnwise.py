"""Reads what each library's one-column steps know, so that tabulating.py can run them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting.tabulating import Columnwise
from understory.exporting.traced import Traced, as_frame
from understory.libraries import is_a

# These give each new text a result of its own.
OPEN_ENDED = ("HashingEncoder", "MultiHotEncoder", "StringSimilarityEncoder")


def _by_name(
    inputs: Sequence[Any], outputs: Iterable[Any], **known: Mapping[Any, Any]
) -> Columnwise:
    """For a step that names its outputs as their inputs, or as "city_Oslo" for "city"."""
    positions = {str(label): i for i, label in enumerate(inputs)}
    handled = [str(label) for each in known.values() for label in each]
    names = list(map(str, outputs))

    def owner(name: str) -> int:
        starts = [each for each in handled if name.startswith(f"{each}_")]
        if name not in positions and not starts:
            raise ExportError(f'its output "{name}" comes from no one input; leave that out')
        return positions[name if name in positions else max(starts, key=len)]

    result = Columnwise(list(map(owner, names)), names)
    for kind, each in known.items():
        found = {positions[str(label)]: list(own) for label, own in each.items()}
        setattr(result, kind, list(found) if kind == "smooth" else found)
    return result


def _categories_in(encoder: Any, label: Any) -> list[Any]:
    """Those that one of category_encoders' classes knows, before any merging of rare ones."""
    known = list(getattr(encoder, "min_group_lumping_", {}).get(label, ()))
    mapping = (getattr(encoder, "ordinal_encoder", None) or encoder).mapping
    if not isinstance(mapping, Mapping):
        mapping = {each["col"]: each["mapping"] for each in mapping}
    table = mapping.get(label, {})
    return [*known, *(table if isinstance(table, Mapping) else table.index)]


def _category_encoders(step: Any, traced: Traced) -> Columnwise:
    if getattr(step, "composite_members_", None):
        raise ExportError("composite_cols joins columns into one category; leave it out")
    inner = getattr(step, "encoder_list", [step])[0]
    known = {label: _categories_in(inner, label) for label in step.cols}
    inputs = list(getattr(traced.data, "columns", inner.feature_names_in_))
    outputs = as_frame(step.transform(traced.data)).columns
    return _by_name(
        inputs, outputs if step.return_df else step.get_feature_names_out(), categories=known
    )


def _bin_ends(binner: Any) -> Any:
    tree = getattr(getattr(binner, "best_estimator_", None), "tree_", None)
    return binner if tree is None else tree.threshold[tree.feature >= 0]


def _feature_engine(step: Any, family: str, traced: Traced, output: Any) -> Columnwise | None:
    known: dict[str, Any]
    if family == "encoding" or type(step).__name__ == "MatchCategories":
        known = {"categories": getattr(step, "encoder_dict_", None) or step.category_dict_}
    elif family == "discretisation":
        known = {"bins": {label: _bin_ends(each) for label, each in step.binner_dict_.items()}}
    elif family == "transformation" and type(step).__name__ != "ReciprocalTransformer":
        known = {"smooth": dict.fromkeys(step.variables_, ())}
    else:
        return None  # Its code is plain pandas, which is traced.
    inputs = list(getattr(traced.data, "columns", step.feature_names_in_))
    return _by_name(inputs, output.columns, **known)


def _optbinning(step: Any, traced: Traced) -> Columnwise:
    if is_a(step, "optbinning", "BinningProcess"):
        inputs = list(getattr(traced.data, "columns", step.variable_names))
        binners = {name: step.get_binned_variable(name) for name in step.get_support(names=True)}
    else:
        inputs, binners = [0], {0: step}
    categories, bins = {}, {}
    for name, binner in binners.items():
        if not is_a(binner, "optbinning", "OptimalBinning") or "2D" in type(binner).__name__:
            raise ExportError(
                f"a {type(binner).__name__} is not constant in its bins; use OptimalBinning"
            )
        special = binner.special_codes if binner.special_codes is not None else []
        groups = special.values() if isinstance(special, Mapping) else [special]
        codes = [code for group in groups for code in np.ravel(np.array(group, object))]
        if binner.dtype == "categorical":
            own = [each for group in binner.splits for each in group]
            is_text = any(isinstance(each, str) for each in own)
            categories[name] = [*own, *(each for each in codes if isinstance(each, str) == is_text)]
        else:
            bins[name] = [*binner.splits, *(each for each in codes if not isinstance(each, str))]
    return _by_name(inputs, binners, categories=categories, bins=bins)


def read_columnwise(step: Any, traced: Traced, output: Any) -> Columnwise | None:
    """Returns None for a step that is not of this kind. A subclass is not, being anyone's code."""
    library, family, *_ = *type(step).__module__.split("."), ""
    kind, inputs = type(step).__name__, list(range(len(traced.values)))
    if library in ("category_encoders", "feature_engine") and kind in OPEN_ENDED:
        raise ExportError(
            "it gives each new text a result of its own, so it is no table; use an encoder that "
            "learns its categories, such as a target or one-hot encoder"
        )
    if library == "sklearn" and kind in ("PowerTransformer", "QuantileTransformer"):
        return Columnwise(inputs, smooth=inputs)
    if library == "sklearn" and kind == "Binarizer":
        return Columnwise(inputs, bins={i: [step.threshold] for i in inputs})
    if library == "sklearn" and kind == "LabelEncoder":
        return Columnwise(inputs, categories={0: step.classes_.tolist()})
    if library == "category_encoders" and family != "wrapper":
        return _category_encoders(step, traced)
    if library == "feature_engine":
        return _feature_engine(step, family, traced, output)
    return _optbinning(step, traced) if library == "optbinning" else None
