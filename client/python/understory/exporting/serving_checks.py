"""Checks the keys that export's caller gave for serving.json, without the engine's help."""

import difflib
import math
from collections.abc import Collection, Iterable

from understory.errors import ExportError
from understory.v1 import explanation_pb2
from understory.v1.bundle_pb2 import Serving
from understory.v1.preprocessing_pb2 import Preprocessing


def _is_composite(serving: Serving) -> bool:
    """Whether the prediction is more than the link of one model's trees."""
    stage = serving.output
    has_stage = stage.calibrators or stage.target_steps or stage.HasField("inverse_temperature")
    return bool(has_stage or serving.HasField("ensemble") or serving.exposure or serving.offset)


def _check_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name and name not in known:
            nearest = sorted(difflib.get_close_matches(name, known, 20, cutoff=0))
            listed = ", ".join(f'"{each}"' for each in nearest) or "none"
            close = "".join(
                f'; did you mean "{each}"?' for each in difflib.get_close_matches(name, nearest, 1)
            )
            raise ExportError(f'serving has {what} "{name}", but the choices are: {listed}{close}')


def check_rules(serving: Serving, state: Preprocessing, hashed: Collection[str]) -> None:
    listed = {column.name: column.HasField("vocabulary") for column in state.columns}
    _check_known("rules for", serving.rules, listed)
    _check_known("recourse that varies", serving.recourse.vary, listed)
    for name, rules in serving.rules.items():
        low = rules.min if rules.HasField("min") else -math.inf
        high = rules.max if rules.HasField("max") else math.inf
        has_range = rules.HasField("min") or rules.HasField("max")
        faults = {
            "categories have no range": has_range and listed[name],
            'a range needs "out_of_range": "flag" or "reject"': has_range
            > bool(rules.out_of_range),
            "out_of_range needs a range; give min or max": has_range < bool(rules.out_of_range),
            "a range's min must be no more than its max": not low <= high,
            "the model lists no categories for it": rules.unseen > rules.POLICY_ALLOW
            and (not listed[name] or name in hashed),
        }
        if fault := next((words for words, holds in faults.items() if holds), None):
            raise ExportError(f'the rules for "{name}": {fault}')


def check_explaining(serving: Serving, state: Preprocessing) -> None:
    """Checks the groupings, and that the policy for reasons uses only what the bundle has."""
    contributors = {column.name for column in state.columns}
    contributors |= {feature.credit_to for feature in state.features if feature.credit_to}
    names = contributors | {feature.name for feature in state.features}
    for title, grouping in serving.groupings.items():
        members = [name for group in grouping.groups for name in group.columns]
        _check_known("a group with", members, contributors)
        players = [group.name for group in grouping.groups] + list(contributors - set(members))
        whole = all(group.name and group.columns for group in grouping.groups)
        repeats = len(set(members)) < len(members) or len(set(players)) < len(players)
        if title in ("", "columns", "features") or repeats or not whole:
            raise ExportError(
                f'the grouping "{title}" and each of its groups need a name of their own, and each '
                "group some columns that no other has"
            )
        names.update(players)
    policy, options = serving.reasons, serving.reasons.options
    _check_known("wording for", policy.wording, names)
    _check_known("reasons that exclude", policy.selection.exclude, names)
    _check_known("reasons by", [options.grouping], ["columns", "features", *serving.groupings])
    backgrounds = [options.background.name, serving.default_background]
    _check_known("the background", backgrounds, serving.backgrounds)
    if serving.classes:
        _check_known("reasons for", [policy.selection.outcome], serving.classes)
    in_points = options.unit == explanation_pb2.UNIT_POINTS
    if in_points and not serving.output.HasField("points"):
        raise ExportError("serving has reasons in points; give their scale as points=")
    needs_rows = options.method == explanation_pb2.METHOD_INTERVENTIONAL
    needs_rows |= options.unit == explanation_pb2.UNIT_PREDICTION and not _is_composite(serving)
    if needs_rows and not (options.background.name or serving.default_background):
        raise ExportError("serving has reasons that need a background; pass background=")
