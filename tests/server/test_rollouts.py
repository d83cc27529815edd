"""Bundles are swapped and workers are replaced while requests go on."""

import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from hoplane_client import Client, Forbidden, InvalidBundle, UnknownModel
from tests.support import build, serving, small_graph, total, wait_for


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    for seed, name in enumerate(("old", "new")):
        build(small_graph(), folder / name, seed=seed, precision="fp32", prune=f"1,{4 + seed}")
    build(small_graph(columns=9), folder / "other", prune="1", precision="fp32")
    return folder


@pytest.fixture
def bundles(built, tmp_path):
    return shutil.copytree(built, tmp_path / "bundles")


@contextmanager
def traffic(url, retries):
    """Yield the answers so far. Any failure fails the test."""
    answers, done = [], threading.Event()

    def keep_asking():
        fresh = httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))
        with Client(url, model="m", retries=retries, transport=fresh) as client:
            while not done.wait(0.002):
                version = client.update(add_edges=[[1, len(answers) % 300]]).graph_version
                answers.append(client.predict([1, 2], tolerance=100))
                assert answers[-1].graph_version >= version

    with ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            wait_for(lambda: answers or askers[0].done())
            yield answers
        finally:
            done.set()
        for asker in askers:
            asker.result()


def pids(log):
    entries = [json.loads(line) for line in log().splitlines() if line.startswith("{")]
    return [entry["pid"] for entry in entries if "startup complete" in entry["message"]]


@pytest.mark.parametrize("workers", [1, 2])
def test_rolling_out_and_back_fails_no_request(bundles, workers):
    with (
        serving(f"m={bundles / 'old'}", "--workers", workers) as (url, log),
        Client(url, model="m") as admin,
        traffic(url, retries=0) as answers,
    ):
        bundle = "new"
        for _ in range(4):
            result, seen = admin.roll_out(bundle), len(answers)
            wait_for(lambda seen=seen: len(answers) > seen + 8)
            assert {answer.bundle_id for answer in answers[seen + 2 :]} == {result.bundle_id}
            assert result.bundle_id != result.previous_bundle_id
            bundle = result.previous_bundle
        assert admin.roll_out(result.bundle) == result

        (bundles / "new/manifest.json").write_text("{}")
        (bundles / "link").symlink_to(bundles.parent)
        for bad, error, cause in (
            ("new", InvalidBundle, "damaged"),
            ("other", InvalidBundle, "other feature columns"),
            ("none", InvalidBundle, "no such folder"),
            ("a\0b", InvalidBundle, "not a usable path"),
            ("../elsewhere", Forbidden, "--bundle-dir"),
            ("link/elsewhere", Forbidden, "--bundle-dir"),
        ):
            with pytest.raises(error, match=cause):
                admin.roll_out(bad)
        with pytest.raises(UnknownModel):
            admin.roll_out("old", model="unheard-of")
        assert admin.report().bundle_id == result.bundle_id
        assert "Traceback" not in log()


def test_a_dead_worker_is_replaced_by_one_that_serves_the_present_bundle(bundles):
    with (
        serving(f"m={bundles / 'old'}", "--workers", 2) as (url, log),
        Client(url, model="m") as admin,
    ):
        wait_for(lambda: len(pids(log)) == 2)
        new_id = admin.roll_out("new").bundle_id
        with traffic(url, retries=5) as answers:
            for count in (3, 4):
                os.kill(pids(log)[count - 3], signal.SIGKILL)
                wait_for(lambda count=count: len(pids(log)) == count)
        assert {answer.bundle_id for answer in answers} == {new_id}
        assert len(answers) <= total(url, "hoplane_requests_total") <= len(answers) + 2

        # Workers never serve two builds: this one waits for the rollout, and the other goes on.
        shutil.rmtree(bundles / "new")
        shutil.copytree(bundles / "old", bundles / "new")
        os.kill(pids(log)[-1], signal.SIGKILL)
        wait_for(lambda: "was rebuilt" in log())
        assert admin.predict([1]).bundle_id == new_id
        assert admin.roll_out("new").bundle_id != new_id
        wait_for(lambda: len(pids(log)) == 5)
