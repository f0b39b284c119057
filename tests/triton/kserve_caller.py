"""Calls ADDRESS through KServe's SDK, whose messages cannot share a process with tritonclient's.

Reads {"rows": matrix, "records": [...]} and prints the answers as JSON. A URL means REST.
"""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


def tensor(name, values, datatype, raw):
    made = InferInput(name, list(values.shape), datatype)
    made.set_data_from_numpy(values, binary_data=raw)
    return made


async def call_v1(url, sent, found):
    async with InferenceRESTClient(RESTConfig(protocol="v1")) as client:
        body = {"instances": sent["rows"]}
        found["health"] += [
            await client.is_server_live(url),
            await client.is_model_ready(url, "bare"),
        ]
        found["bare"].append((await client.infer(url, body, "bare"))["predictions"])
        found["baselines"] = [
            each["baseline"] for each in (await client.explain(url, "bare", body))["explanations"]
        ]


async def call(address, sent):
    url = [address] if address.startswith("http") else []
    client = InferenceRESTClient(RESTConfig(protocol="v2")) if url else InferenceGRPCClient(address)
    found = {
        "health": [
            await client.is_server_live(*url),
            await client.is_server_ready(*url),
            await client.is_model_ready(*url, "bare"),
        ]
    }
    for raw in (True, False):
        columns = []
        for name, first in sent["records"][0].items():
            cells = [record[name] for record in sent["records"]]
            if isinstance(first, str):
                texts = np.array([cell or "" for cell in cells], object)
                columns.append(tensor(name, texts, "BYTES", raw))
            else:
                columns.append(tensor(name, np.array(cells, float), "FP64", raw))
        matrix = tensor("input-0", np.array(sent["rows"], np.float32), "FP32", raw)
        for model, inputs in [("bare", [matrix]), ("census", columns)]:
            reply = await client.infer(
                *url, InferRequest(model, inputs, request_id="one"), *[model] * len(url)
            )
            found.setdefault(model, []).append(reply.outputs[0].as_numpy().tolist())
    await client.close()
    if url:
        await call_v1(address, sent, found)
    return found


if __name__ == "__main__":
    print(json.dumps(asyncio.run(call(sys.argv[1], json.load(sys.stdin)))))
