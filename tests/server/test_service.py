"""The service in process, where its limits and its memory can be seen."""

import asyncio
import gc
import weakref

import pytest

from hoplane_client import RequestTooLarge
from hoplane_engine.bundle import Bundle
from hoplane_profiler.latency import Latency
from hoplane_server import refusals
from hoplane_server.asking import Ask, Question
from hoplane_server.config import Config
from hoplane_server.metrics import Metrics
from hoplane_server.service import Service
from tests.support import wait_for


@pytest.fixture
def service(tmp_path):
    made = Service(Config(state_dir=tmp_path, reuse_mb=0, shadow_share=1), 1, Metrics(0.05))
    yield made
    for model in made.models.values():
        model.stop()


def install(service, bundle, ms_a_node=None):
    """With `ms_a_node`, each variant is said to take that, times its share of the columns."""
    latency = Latency.read(opened := Bundle.open(bundle))
    if ms_a_node:
        widest = max(variant.bytes_per_node for variant in opened.manifest.variants)
        costs = {v.name: ms_a_node * v.bytes_per_node / widest for v in opened.manifest.variants}
        ms = {name: {1: cost, 1024: 1024 * cost} for name, cost in costs.items()}
        latency = latency.model_copy(update={"ms": ms})
    service.install(model := service.load("m", bundle, latency))
    return model


def ask(model, nodes, outputs=(), **options):
    return model.predict(Question(list(nodes), outputs), Ask(**options))


def test_too_much_work_or_output_is_refused_before_it_starts(service, bundle, monkeypatch):
    model = install(service, bundle, ms_a_node=10)
    with pytest.raises(RequestTooLarge, match="about 10,000 ms"):
        asyncio.run(ask(model, range(1_000), variant="sage-1x-fp32"))
    monkeypatch.setattr(refusals, "MAX_VALUES", 700)
    with pytest.raises(RequestTooLarge, match="700 numbers"):
        asyncio.run(ask(model, range(10), ["embeddings", "logits"], variant="sage-8x-fp16"))


def test_preferring_accuracy_gives_way_to_the_queue_but_never_to_the_tolerance(service, bundle):
    model = install(service, bundle, ms_a_node=0.1)
    report = model.describe()

    async def burst(count):
        asking = {"tolerance": "fast", "prefers_accuracy": True}
        with model.engine.reading.exclusive():  # nothing is computed until all are routed
            tasks = [asyncio.ensure_future(ask(model, range(400), **asking)) for _ in range(count)]
            await asyncio.sleep(0)
        return await asyncio.gather(*tasks)

    answers = asyncio.run(burst(25))
    assert answers[0]["variant"] == report.reference
    assert answers[-1]["variant"] == report.tiers["fast"] != report.reference
    assert max(answer["max_loss"] for answer in answers) <= 5
    assert asyncio.run(burst(1))[0]["variant"] == report.reference


def test_a_replaced_model_is_freed_without_the_collector(service, bundle):
    model = install(service, bundle)
    for nodes in ([1], range(3_000)):
        asyncio.run(ask(model, nodes, tolerance="fast"))
    asyncio.run(model.update(b'{"add_edges": [[1, 2]]}', ""))
    gc.collect()
    gc.disable()
    try:
        graph, model = weakref.ref(model.engine.graph), None
        assert install(service, bundle).engine.graph.version == 1
        wait_for(lambda: graph() is None, seconds=10)
    finally:
        gc.enable()
