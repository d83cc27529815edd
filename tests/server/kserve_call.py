"""Prints what the kserve client gets. It runs in kserve's own environment.

python kserve_call.py URL MODEL NODES_AS_JSON
"""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def main(url, model, nodes):
    found = []
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        assert await client.is_server_live(url)
        assert await client.is_server_ready(url)
        assert await client.is_model_ready(url, model)
        assert not await client.is_model_ready(url, "none")
        for binary in (False, True):
            tensor = InferInput("nodes", [len(nodes)], "INT64")
            tensor.set_data_from_numpy(np.array(nodes), binary_data=binary)
            parameters = {"accuracy_tolerance": "fast", "binary_data_output": binary}
            reply = await client.infer(
                url, InferRequest(model, [tensor], parameters=parameters), model
            )
            found.append([reply.parameters["variant"], reply.outputs[0].as_numpy().tolist()])
    print(json.dumps(found))


asyncio.run(main(*sys.argv[1:3], json.loads(sys.argv[3])))
