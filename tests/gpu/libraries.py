"""The part of check.py that needs other libraries. Whatever is not installed is skipped.

libraries.py MODEL          times XGBoost's own SHAP on the GPU
libraries.py MODEL arrays   passes CuPy's, PyTorch's and cuDF's arrays in and out
"""

import importlib
import importlib.util
import json
import sys
import time
from pathlib import Path
from typing import Any

MANY_ROWS = 65536


def installed(*names: str) -> bool:
    lacking = [name for name in names if importlib.util.find_spec(name) is None]
    if lacking:
        print(f"Skipped what needs {', '.join(lacking)}, which is not installed", flush=True)
    return not lacking


def rows_of(model: Path, columns: int) -> Any:
    import numpy as np

    return np.resize(np.fromfile(model.with_suffix(".rows"), np.float32), (MANY_ROWS, columns))


def time_xgboost(model: Path) -> None:
    import xgboost

    booster = xgboost.Booster({"device": "cuda"}, model_file=model)
    rows = xgboost.DMatrix(rows_of(model, booster.num_features()))
    booster.predict(rows.slice([0]), pred_contribs=True)
    if not json.loads(booster.save_config())["learner"]["generic_param"]["device"].startswith(
        "cuda"
    ):
        print("Skipped XGBoost, which found no GPU")
        return
    seconds: list[float] = []
    while sum(seconds) < 1:
        start = time.perf_counter()
        booster.predict(rows, pred_contribs=True)
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"task": "explain", "rows": MANY_ROWS, "seconds": min(seconds)}))


def check_arrays(path: Path) -> None:
    import numpy as np

    import understory

    model = understory.load(path, device="cuda")
    rows = rows_of(path, len(model.get_model().columns))
    expected = model.explain(rows).contributions

    def check(name: str, array: Any, to_host: Any) -> None:
        model.on_device.explain(array)
        start = time.perf_counter()
        answer = model.on_device.explain(array).contributions
        seconds = time.perf_counter() - start
        np.testing.assert_allclose(to_host(answer), expected, 0, 1e-5)
        print(f"{name}: right, and {MANY_ROWS:,} rows took {seconds * 1e3:.2f} ms", flush=True)

    if installed("cupy"):
        cupy = importlib.import_module("cupy")
        with cupy.cuda.Stream(non_blocking=True):  # Not waited for, so the protocol must see to it.
            by_columns = cupy.asarray(rows, "float64", order="F") * 2 / 2
            check("CuPy by DLPack", by_columns, lambda x: cupy.from_dlpack(x).get())
            plain = cupy.asarray(rows)
            bare = type("Bare", (), {"__cuda_array_interface__": plain.__cuda_array_interface__})
            check("CuPy by the interface", bare(), lambda x: cupy.asarray(x).get())
    if installed("torch"):
        torch = importlib.import_module("torch")
        with torch.cuda.stream(torch.cuda.Stream()):
            strided = torch.from_numpy(rows).cuda().repeat_interleave(2, 1)[:, ::2]
            check("PyTorch", strided, lambda x: torch.from_dlpack(x).cpu().numpy())
    if installed("cudf"):
        frame = importlib.import_module("cudf").DataFrame(rows, nan_as_null=True)
        check("cuDF", frame, lambda x: x.to_numpy())


if __name__ == "__main__":
    if sys.argv[2:] == ["arrays"]:
        if installed("numpy", "grpc"):
            check_arrays(Path(sys.argv[1]))
    elif installed("xgboost"):
        time_xgboost(Path(sys.argv[1]))
