"""The peer users would write: FastAPI around XGBoost, whose file is named by MODEL."""

import os
from typing import Any

import numpy as np
import xgboost
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

app = FastAPI()
booster = xgboost.Booster({"nthread": 1}, model_file=os.environ["MODEL"])
NAMES = [f"f{i}" for i in range(booster.num_features())]


class Rows(BaseModel):
    records: list[dict[str, float | None]]


@app.post("/explain")
async def explain(rows: Rows) -> Any:
    matrix = np.array([[record[name] for name in NAMES] for record in rows.records], np.float32)
    values = booster.predict(xgboost.DMatrix(matrix, nthread=1), pred_contribs=True)
    chances = 1 / (1 + np.exp(-values.sum(axis=1)))
    results = [
        {
            "prediction": chance,
            "baseline": row[-1],
            "contributions": dict(zip(NAMES, row, strict=False)),
        }
        for chance, row in zip(chances.tolist(), values.tolist(), strict=True)
    ]
    return JSONResponse({"results": results})
