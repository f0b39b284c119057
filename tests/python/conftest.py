import contextlib
import itertools
import shutil
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import understory
from tests.python.loans import NUMBERS, as_categories, labels_of, make_loans, xgb
from tests.support.binary import DEMO, serve

matplotlib.use("Agg")
NAMES = (f"model{number}" for number in itertools.count())


@dataclass
class Service:
    """A real server, and the folder that it serves."""

    folder: Path
    address: str
    client: understory.Client

    def publish(self, model, name=None, **options):
        """Exports and loads a model, so that the server has accepted its probes."""
        name = name or next(NAMES)
        understory.export(model, self.folder / name, **options)
        self.client.load_model(name)
        return name

    def check(self, model, name, rows, sent=None):
        """Asserts that the server gives the model's own answers, by the model's own methods."""
        served = self.client.predict(name, rows if sent is None else sent)
        if hasattr(model, "predict_proba"):
            np.testing.assert_allclose(served.probabilities, model.predict_proba(rows), 0, 1e-5)
            # Where rounding alone parts the likeliest two classes, the model's choice is chance.
            lead = np.diff(np.sort(model.predict_proba(rows))[:, -2:])[:, 0]
            decided = (lead > 1e-12) | (lead == 0)
            expected = np.ravel(model.predict(rows))
            assert list(served.predicted_class[decided]) == list(expected[decided])
        else:
            expected = model.predict(rows)
            np.testing.assert_allclose(served.prediction, expected, 0, 1e-5 * abs(expected).max())
        return served


@contextlib.contextmanager
def start(folder, device):
    shutil.copytree(DEMO, folder, dirs_exist_ok=True)
    with (
        serve(folder, "--poll", "0", device=device) as server,
        understory.Client(server.address, timeout=60) as client,
    ):
        yield Service(folder, server.address, client)


@pytest.fixture(autouse=True)
def seeded():
    """For estimators that shuffle by NumPy's global generator."""
    np.random.seed(0)


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    with start(tmp_path_factory.mktemp("models"), "cpu") as running:
        yield running


@pytest.fixture(scope="package")
def cuda(tmp_path_factory):
    with start(tmp_path_factory.mktemp("models"), "cuda") as running:
        yield running


@pytest.fixture(scope="package")
def both(service, cuda):
    """Exports a model to the CPU and to the emulated GPU. Returns (client, name) for each."""

    def publish(model, **options):
        name = service.publish(model, **options)
        shutil.copytree(service.folder / name, cuda.folder / name)
        cuda.client.load_model(name)
        assert cuda.client.get_model(name).device.startswith("cuda")
        return [(each.client, name) for each in (service, cuda)]

    return publish


@pytest.fixture(scope="package")
def check_on_both(service, cuda, both):
    """Exports a model, checks it on both back ends, and returns its name."""

    def check(model, rows, sent=None, **options):
        [(_, name), _] = both(model, **options)
        for each in (service, cuda):
            each.check(model, name, rows, sent)
        explained = [
            each.client.explain(name, rows if sent is None else sent) for each in (service, cuda)
        ]
        whole = getattr(explained[0], explained[0].unit)
        for each in explained:
            total = each.baseline + each.contributions.sum(axis=1)
            np.testing.assert_allclose(total, whole, 0, 1e-5 * max(1, abs(whole).max()))
        return name

    return check


@pytest.fixture(scope="package")
def client(service):
    return service.client


@pytest.fixture(scope="package")
def credit(service):
    """The classifier that is served as "credit", and its table."""
    table, risk = make_loans()
    table = as_categories(table)
    model = xgb(enable_categorical=True).fit(table, labels_of("binary", risk))
    wording = {"debt": {"code": "R1", "text": "Too much debt"}}
    service.publish(
        model,
        "credit",
        background=table,
        background_sample=20,
        classes=["repaid", "defaulted"],
        points=understory.Points(600, 50, 20),
        serving={
            "default_background": "",
            "reasons": {"wording": wording},
            "groupings": {"money": {"groups": [{"name": "money", "columns": ["income", "debt"]}]}},
        },
    )
    return model, table


@pytest.fixture(scope="package")
def grades(service):
    """The classifier of three classes that is served as "grades", and its matrix."""
    table, risk = make_loans()
    matrix = table[NUMBERS].to_numpy()
    model = xgb().fit(matrix, labels_of("classes", risk))
    service.publish(model, "grades")
    return model, matrix
