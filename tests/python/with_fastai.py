"""Run by test_fastai.py in the Python of environment.yml: with_fastai.py ADDRESS MODELS."""

import sys
import unittest
import warnings

import numpy as np
import pandas as pd
import torch
import treelite
import xgboost
from fastai.tabular import core as fastai
from scipy.special import expit
from sklearn import calibration, compose, ensemble, impute, pipeline, preprocessing

import understory
from tests.python.loans import NUMBERS, as_categories, labels_of, make_loans, with_surprises, xgb
from tests.support.manual import example

ADDRESS, MODELS = sys.argv[1:3]
CLIENT = understory.Client(ADDRESS)
TABLE, RISK = make_loans(1000)
LABELS = labels_of("binary", RISK)
SPLITS = (list(range(700)), list(range(700, 1000)))
ALL_PROCS = [fastai.Categorify, fastai.FillMissing, fastai.Normalize]


def publish(model, **options):
    version = understory.export(model, f"{MODELS}/second-python", **options)
    CLIENT.load_model(str(version))
    return str(version)


def tabular(table, procs, continuous=NUMBERS, **options):
    table = table.assign(outcome=labels_of("named", RISK))
    categorical = ["city", "job", "branch"]
    return fastai.TabularPandas(
        table, procs, categorical, list(continuous), "outcome", splits=SPLITS, **options
    )


class Fastai(unittest.TestCase):
    def check(self, model, procs, **options):
        """The rows of the validation split have categories that training never saw."""
        table = pd.concat([TABLE[:700], with_surprises(TABLE[700:])])
        steps = tabular(table, procs, **options)
        model.fit(steps.train.xs, steps.train.y)
        name = publish(model, preprocessing=steps, background=table)
        np.testing.assert_array_equal(CLIENT.transform(name, table), steps.xs.astype(float))
        served = CLIENT.explain(name, table)
        np.testing.assert_allclose(served.probabilities, model.predict_proba(steps.xs), atol=1e-6)
        assert served.classes == ["fine", "risky"]
        assert "income_na" not in served.names
        assert understory.verify(model, table, CLIENT, name, preprocessing=steps)
        return name

    def test_all_steps(self):
        name = self.check(xgb(), ALL_PROCS)
        shown = CLIENT.transform(name, TABLE).show(30)
        np.testing.assert_allclose(shown["income"], TABLE["income"][:30], rtol=1e-6)
        assert CLIENT.predict(name, TABLE[:1].assign(debt=None), keep_going=True).problems[0].error

    def test_float64_columns(self):
        self.check(xgb(), ALL_PROCS, reduce_memory=False)

    def test_float32_columns_alone(self):
        self.check(xgb(), ALL_PROCS, continuous=["income", "debt"])

    def test_a_forest_with_the_mode_and_no_flags(self):
        fill = fastai.FillMissing(fastai.FillStrategy.mode, add_col=False)
        self.check(ensemble.RandomForestClassifier(5, random_state=0), [fastai.Categorify, fill])

    def test_a_step_of_the_owners_own(self):
        class Round(fastai.TabularProc):
            def encodes(self, to):
                to.conts = to.conts.round()

        steps = tabular(TABLE, [*ALL_PROCS, Round])
        with self.assertRaisesRegex(understory.ExportError, "fastai step Round"):  # noqa: PT027
            publish(xgb().fit(steps.xs, steps.y), preprocessing=steps)


class Torch(unittest.TestCase):
    def test_tensors(self):
        matrix = TABLE[NUMBERS].to_numpy(np.float32)
        model = xgb("Regressor").fit(matrix, RISK)
        name, tensor, base = publish(model), torch.tensor(matrix), torch.linspace(0, 1, 1000)
        for rows in (tensor.T.contiguous().T, tensor.clone().requires_grad_(), tensor.bfloat16()):
            expected = model.predict(rows.detach().float().numpy(), base_margin=base.numpy())
            served = CLIENT.predict(name, rows, base_margins=base)
            np.testing.assert_allclose(served.prediction, expected, atol=1e-5)

    def test_the_manuals_example(self):
        script = example("docs/reference/python.md", "client.fit(").replace(
            "models/", f"{MODELS}/manual-"
        )
        making, exporting = script.split("    ...\n")
        names = {"client": CLIENT, "torch": torch, "understory": understory}
        names |= {"df": TABLE.assign(y=LABELS), "is_training": np.arange(1000) < 700}
        exec(f"{making}    pass", names)
        names["model"] = xgb("Regressor").fit(names["matrix"].numpy(), LABELS)
        exec(exporting, names)
        CLIENT.load_model("manual-credit")
        expected = names["model"].predict(names["matrix"].numpy())
        served = CLIENT.predict("manual-credit", TABLE)
        np.testing.assert_allclose(served.prediction, expected, atol=1e-6)

    def test_a_training_loop(self):
        table = TABLE.assign(risk=RISK)
        fitted = CLIENT.fit(table, categorical=["job"], continuous=NUMBERS, label="risk")
        features = CLIENT.transform(fitted, table, targets=True)
        assert torch.from_dlpack(features).data_ptr() == features.matrix.ctypes.data
        torch.manual_seed(0)
        embedding, layer = torch.nn.Embedding(4, 1), torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD([*embedding.parameters(), *layer.parameters()], 0.05)
        for epoch in range(10):
            for batch in features.batches(100, seed=epoch):
                categories, continuous, targets = map(torch.from_dlpack, batch)
                outputs = embedding(categories[:, 0]) + layer(continuous)
                loss = torch.nn.functional.mse_loss(outputs[:, 0], targets)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        assert loss.item() < 0.85 * RISK.var()


class OlderLibraries(unittest.TestCase):
    def test_treelite_that_drops_missing_directions(self):
        train = TABLE[NUMBERS]
        model = ensemble.RandomForestRegressor(5, random_state=0).fit(train, RISK)
        lossy = treelite.gtil.predict(treelite.sklearn.import_model(model), train.to_numpy())
        assert abs(lossy.ravel() - model.predict(train)).max() > 0.1
        served = CLIENT.predict(publish(model), train)
        np.testing.assert_allclose(served.prediction, model.predict(train), atol=1e-6)

    def test_xgboost_that_does_not_store_categories(self):
        assert xgboost.__version__.startswith("2.")
        train = as_categories(TABLE)
        model = xgb(enable_categorical=True).fit(train, LABELS)
        served = CLIENT.predict(publish(model, sample=train), TABLE)
        np.testing.assert_allclose(served.probabilities, model.predict_proba(train), atol=1e-6)

    def test_a_scaler_that_rounds_later_and_a_sigmoid_of_the_probability(self):
        train = TABLE.astype(dict.fromkeys(NUMBERS, np.float32))
        encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
        steps = compose.make_column_transformer(
            (preprocessing.StandardScaler(), NUMBERS),
            (pipeline.make_pipeline(impute.SimpleImputer(strategy="constant"), encoder), ["city"]),
        )
        calibrated = calibration.CalibratedClassifierCV(xgb(), cv=2, ensemble=False)
        model = pipeline.make_pipeline(steps, calibrated).fit(train, LABELS)
        name = publish(model, sample=train)
        np.testing.assert_array_equal(CLIENT.transform(name, TABLE), steps.transform(train))
        served, sigmoid = (
            CLIENT.predict(name, TABLE),
            calibrated.calibrated_classifiers_[0].calibrators[0],
        )
        np.testing.assert_allclose(
            served.prediction, sigmoid.predict(expit(served.margin)), atol=1e-6
        )
        assert understory.verify(model, train, CLIENT, name)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    unittest.main(argv=sys.argv[:1], warnings=False)
