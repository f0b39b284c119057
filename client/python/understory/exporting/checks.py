"""Checks that the bundle answers as the original does, and adds its column rules and probes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from understory.errors import ExportError
from understory.exporting.cleaning import clean
from understory.exporting.original import Original
from understory.exporting.probes import Prober, accepted, changed, record_value
from understory.exporting.program import MOST_SEEN_CATEGORIES
from understory.exporting.refusals import attempt, find_refused
from understory.exporting.trees import Trees
from understory.inputs.cells import Array
from understory.v1.batch_pb2 import ColumnRules
from understory.v1.bundle_pb2 import Serving

CELLS_AT_ONCE = 4_000_000
TOLERANCE = 1e-5
REJECT = ColumnRules.POLICY_REJECT


class Checker:
    """Runs the original and the bundle's preprocessing on the same rows, and compares them."""

    def __init__(self, original: Original, prober: Prober) -> None:
        self.original, self.prober = original, prober
        self.sample = prober.sample
        self.base = self.sample.cells[0]
        self.piece_rows = max(CELLS_AT_ONCE // len(prober.state.features), 1)
        self.answers: list[Array] = []  # The original's, for each piece of the sample.

    def _predictions(self, cells: Array) -> Array:
        return self.original.predictions(self.sample.input(cells))

    def check_sample(self) -> None:
        """Checks that bundle and original give each sample row the same features and answers."""
        for rows, cells in self.sample.pieces(self.piece_rows):
            try:
                answers = self.original.predictions(rows)
            except Exception as error:
                raise ExportError(f"the model fails on the sample: {error}") from error
            self._check_rows(rows, cells, answers)
            self.answers.append(answers)
            if len(failing := cells[~self.prober.pass_checks(cells)]):
                raise ExportError(
                    "the sample has a row with a value that is infinite, which the server would "
                    f"reject: {self._describe(failing[0], list(self.prober.columns)[:20])}"
                )

    def _describe(self, row: Array, columns: Sequence[int]) -> str:
        return ", ".join(f"{self.sample.columns[i].name} = {row[i]!r}" for i in columns)

    def _check_rows(self, rows: Any, cells: Array, answers: Array) -> None:
        original, features = self.original, self.prober.features(cells)
        if original.threshold is None and original.calibration is None:
            self._check_decisions(rows, answers)
        # What follows the trees is checked where the output stage is made, and by the engine.
        is_plain = not (
            original.calibration or original.targets or original.members or original.shift
        )
        for leaf, (trees, own) in zip(original.leaves, self.prober.models, strict=True):
            data, ours = leaf.input_at(rows), features[:, own]
            self._check_features(
                trees, own, cells, trees.unmarked(ours), trees.unmarked(trees.features(data))
            )
            self._check_trees(
                leaf, data, ours, answers if is_plain else leaf.estimator_predictions(data)
            )

    def _check_trees(self, leaf: Original, data: Any, features: Array, answers: Array) -> None:
        replay = leaf.trees.replay
        saved = replay(features) if replay else leaf.estimator_predictions(data)
        saved = saved.reshape(answers.shape)
        scale = np.abs(answers[np.isfinite(answers)]).max(initial=0)
        close = np.isclose(saved, answers, rtol=0, atol=TOLERANCE * scale, equal_nan=True)
        if not close.all():
            row, i = np.argwhere(~close)[0]
            raise ExportError(
                f"{leaf.place}its trees give {saved[row, i]} for a row, but this "
                f"{type(leaf.outer).__name__} predicts {answers[row, i]}: a setting, a "
                "subclass or the columns' dtypes change its predict; export it without them"
            )

    def _check_decisions(self, rows: Any, answers: Array) -> None:
        if (decisions := self.original.decisions(rows)) is None:
            return
        if (head := self.original.head).outputs == 1:
            cut = 0.5 if head.threshold is None else head.threshold
            answers = np.column_stack([np.full(len(answers), cut), answers])
        decided = np.take_along_axis(answers, decisions[:, None], axis=1)[:, 0]
        if (answers.max(axis=1) - decided > TOLERANCE).any():
            raise ExportError(
                f"this {type(self.original.outer).__name__} does not decide for its likeliest "
                "class; export the model inside it, with threshold= if that is all that it adds"
            )

    def _check_features(
        self, trees: Trees, own: list[int], cells: Array, ours: Array, real: Array
    ) -> None:
        close = np.isclose(ours, real, rtol=1e-5, atol=1e-6, equal_nan=True)
        # Stairs stand for a value only as finely as the trees test it.
        close |= np.isin(own, self.prober.coarse) & (np.isnan(ours) == np.isnan(real))
        wrong = ~close
        for i in np.flatnonzero(((ours != real) & ~np.isnan(real)).any(axis=0)).tolist():
            wrong[:, i] |= trees.bins(i, ours[:, i]) != trees.bins(i, real[:, i])
        if not wrong.any():
            return
        row, i = np.argwhere(wrong)[0]
        name, behind = self.prober.state.features[own[i]].name, self.prober.behind[own[i]]
        remedy = (
            "have the step or expression that makes it handle such a row, as by filling gaps first"
        )
        if close[row, i]:
            remedy = (
                "they differ by rounding, on the two sides of a split. NumPy's float32 functions "
                "are not exactly rounded, so train on float64 columns"
            )
        elif any(
            isinstance(x, int | np.integer) and abs(int(x)) > 2**53 for x in cells[row, behind]
        ):
            remedy = "a step rounds these long integers to floats; make the column text"
        elif any(cells[row, k] is None and k in self.prober.categories for k in behind):
            remedy = (
                "it tells None, NaN and other kinds of missing value apart, but a served row has "
                "one kind; give the column only one, in training and in the sample"
            )
        raise ExportError(
            f'the feature "{name}" would be {ours[row, i]}, but the '
            f"original makes it {real[row, i]}, where {self._describe(cells[row], behind)}; "
            f"{remedy}"
        )

    def _refused(self, cells: dict[int, Any]) -> list[int]:
        def is_refused(positions: Sequence[int]) -> bool:
            row = changed(self.base, {i: cells[i] for i in positions})
            return attempt(self._predictions, row) is None

        return find_refused(is_refused, list(cells))

    def add_rules(self, serving: Serving) -> None:
        """Rejects missing or unseen values that the original raises on, unless a rule is set."""
        columns = self.prober.columns
        for field, cells in (("missing", dict.fromkeys(columns)), ("unseen", self.prober.unseen)):
            for i in self._refused(cells):
                if not getattr(serving.rules[columns[i].name], field):
                    setattr(serving.rules[columns[i].name], field, REJECT)
        # Of very many texts, a vocabulary lists only those that the code names.
        for i, column in columns.items():
            raw = self.sample.columns[i]
            if (
                column.HasField("vocabulary")
                and len(raw.seen) > MOST_SEEN_CATEGORIES
                and not raw.categories
            ):
                rules = serving.rules[column.name]
                rules.unseen = rules.unseen or ColumnRules.POLICY_ALLOW
        # LightGBM reads a missing value as zero if the feature had none in training, so flag it.
        empty = self.prober.features(changed(self.base, dict.fromkeys(columns)))[0]
        zeroed = {own[k] for trees, own in self.prober.models for k in trees.zero_when_missing}
        for feature in zeroed.intersection(np.flatnonzero(np.isnan(empty)).tolist()):
            for i in self.prober.behind[feature]:
                rules = serving.rules[columns[i].name]
                rules.missing = rules.missing or ColumnRules.POLICY_FLAG

    def _breaks_rules(self, position: int, cell: Any, serving: Serving) -> bool:
        rules = serving.rules.get(self.sample.columns[position].name)
        if cell is None:
            return self.prober.columns[position].required or (
                rules is not None and rules.missing == REJECT
            )
        if rules is None:
            return False
        if position in self.prober.categories:
            [cell] = clean(self.prober.columns[position], [cell])
            return rules.unseen == REJECT and cell not in self.prober.categories[position]
        if rules.out_of_range != REJECT or position not in self.prober.numeric:
            return False
        below = rules.HasField("min") and cell < rules.min
        return bool(below or (rules.HasField("max") and cell > rules.max))

    def served(self, rows: Array, serving: Serving) -> Array:
        """For each row of cells, whether the server would score it."""
        columns = self.prober.columns.items()
        ruled = [i for i, column in columns if column.required or column.name in serving.rules]
        allowed = [not any(self._breaks_rules(i, row[i], serving) for i in ruled) for row in rows]
        return np.asarray(self.prober.pass_checks(rows) & allowed)

    def add_probes(self, serving: Serving) -> None:
        refused = {cell for cell in self.prober.odd_cells() if self._breaks_rules(*cell, serving)}
        rows = self.prober.rows(refused)
        rows = rows[self.served(rows, serving)]
        # One missing value makes pandas round a column of long integers, so such rows go apart.
        gaps = [tuple(row[i] is None for i in self.prober.long) for row in rows]
        groups = [rows[[each == pattern for each in gaps]] for pattern in dict.fromkeys(gaps)]
        runs = [run for group in groups for run in accepted(self._predictions, group)]
        if not runs:
            raise ExportError(
                "the rules reject every probe row; loosen them, or give another sample"
            )
        for rows, answers in runs:
            self._check_rows(self.sample.input(rows), rows, answers)
        self.record_probes(serving, *map(np.concatenate, zip(*runs, strict=True)))

    def record_probes(self, serving: Serving, rows: Array, answers: Array) -> None:
        usable = np.isfinite(answers).all(axis=1)
        for row, answer in zip(rows[usable], answers[usable], strict=True):
            record = {each.name: record_value(row[i]) for i, each in self.prober.columns.items()}
            serving.probes.add(prediction=answer.tolist()).record.update(record)
