"""Runs the code in the manual. With UNDERSTORY_REDRAW=1, the tutorial's pictures are replaced."""

import os
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import trustme
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder

import understory
from tests.python.loans import make_loans, xgb
from tests.support.binary import CENSUS, DEMO, ROOT, serve
from tests.support.manual import code_blocks, example, shell


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = code_blocks("docs/start/tutorial.md", "python"), {}
    first_call = next(i for i, block in enumerate(blocks) if "localhost:50051" in block)
    exec("".join(blocks[:first_call]), names)
    with serve("models") as server:
        exec("".join(blocks[first_call:]).replace("localhost:50051", server.address), names)
        assert understory.verify(names["model"], names["X_test"], names["client"], "credit")
        served = names["client"].explain("credit", names["X_test"])
    np.testing.assert_array_equal(served.contributions, names["why"].contributions)
    assert np.isfinite(served.to_shap()[:, "debt to income"].data).mean() > 0.9
    for picture in ("waterfall.png", "beeswarm.png"):
        assert plt.imread(picture)[..., :3].std() > 0.05
        if os.environ.get("UNDERSTORY_REDRAW"):
            shutil.copy(picture, ROOT / "docs/images")
        assert (ROOT / "docs/images" / picture).is_file()


def test_the_readmes_notebook_and_the_examples_without_a_server(credit, tmp_path, monkeypatch):
    model, table = credit
    monkeypatch.chdir(tmp_path)
    names = {"model": model, "X_train": table[:400], "X_test": table[400:]}
    exec(example("README.md", "waterfall"), names)
    exec(
        example("docs/reference/python.md", "understory.load(pipeline"), names | {"pipeline": model}
    )
    plt.close("all")
    again = understory.load("models/credit/1").explain(table[400:])
    np.testing.assert_array_equal(again.contributions, names["why"].contributions)


def test_the_page_on_shap():
    exec("".join(code_blocks("docs/start/shap.md", "python")), names := {})
    assert plt.get_fignums()
    plt.close("all")
    np.testing.assert_array_equal(names["explainer"](names["X"]).values, names["values"])


def test_the_example_of_recourse(client, credit):
    names = {"client": client, "rows": credit[1][:9]}
    exec(example("docs/tasks/what-if.md", "recourse"), names)
    assert names["found"].proven.all()
    assert any(names["found"].changes)


def test_the_pricing_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("".join(code_blocks("docs/tasks/pricing.md", "python")), names := {})
    claims = names["motor"].predict(names["policies"]).prediction / names["severity"].predict(
        names["X"]
    )
    assert claims.sum() == pytest.approx(names["claims"].sum(), rel=0.01)
    why = names["why"]
    np.testing.assert_allclose(why.baseline * why.contributions.prod(axis=1), why.prediction, 1e-5)
    assert capsys.readouterr().out == "".join(code_blocks("docs/tasks/pricing.md", "text"))


def test_the_traced_example():
    exec(example("docs/tasks/pipelines.md", "add_features"), names := {"np": np, "pd": pd})
    table, risk = make_loans()
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    texts = make_column_transformer((encoder, ["city", "job", "age band"]), remainder="passthrough")
    model = make_pipeline(FunctionTransformer(names["add_features"]), texts, xgb("Regressor"))
    assert "burden" in understory.load(model.fit(table, risk), sample=table).explain(table).names


def test_the_export_example(credit, tmp_path, monkeypatch):
    model, table = credit
    monkeypatch.chdir(tmp_path)
    understory.export(model, "models/credit")
    with serve("models", "--poll", "0") as server, understory.Client(server.address) as client:
        names = {"understory": understory, "client": client, "model": model}
        names |= {"X_train": table[:400], "X_test": table[400:]}
        exec(example("docs/reference/python.md", "load_model"), names)
        assert client.get_model("credit").id.version == 2


def test_the_connection_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", "a-token-for-the-callers")
    (tmp_path / "tokens").write_text(os.environ["TOKEN"])
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("both.pem")
    with serve(DEMO, "--tls-cert=both.pem", "--tls-key=both.pem", "--tokens=tokens") as server:
        script = example("docs/reference/python.md", "Tls")
        names = {"understory": understory, "os": os}
        exec(script.replace("understory.internal:50051", server.address), names)
        with names["client"] as client:
            assert client.get_model("census").outputs == 1


def test_the_batch_example(people, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CENSUS, "models/fraud/3")
    (tmp_path / "day").mkdir()
    people.assign(txn_id=range(300)).to_parquet("day/0.parquet")
    exec(example("docs/tasks/batch.md", "model.score_files"), {})
    assert capsys.readouterr().out == "fraud:3 300 0 0\n"
    scored = pd.read_parquet("scored.parquet")
    shell(example("docs/tasks/batch.md", "txn_id", "sh"), tmp_path)
    pd.testing.assert_frame_equal(pd.read_parquet("scored.parquet"), scored)


def test_the_dask_example(credit, tmp_path, monkeypatch):
    model, table = credit
    monkeypatch.chdir(tmp_path)
    understory.export(model, "models/credit")
    (tmp_path / "loans").mkdir()
    for part in range(3):
        table[part * 200 : part * 200 + 200].to_parquet(f"loans/{part}.parquet", index=True)
    exec(example("docs/reference/python.md", "dask"), {"__name__": "__main__"})
    scores = pd.read_parquet("scores").sort_index()
    assert scores.index.equals(table.index)
    np.testing.assert_allclose(scores["prediction"], model.predict_proba(table)[:, 1], atol=1e-6)
