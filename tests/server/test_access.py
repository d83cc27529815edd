"""Keys, scopes, rates, limits and logs."""

import json
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import pytest

from hoplane_client import Client, Forbidden, RateLimited, Unauthorized
from hoplane_server.keys import KeysError, load_keys
from tests.support import hoplane, serving, wait_for

READER, WRITER, ADMIN, SLOW = (f"{name}-0123456789abcdef" for name in ("r", "w", "a", "s"))
KEYS = f"# the team's\n{READER}\n{WRITER} write\n{ADMIN} admin  # on call\n"
PREDICT = "/v1/models/shop/predict"


@pytest.fixture(scope="module")
def guarded(bundle, tmp_path_factory):
    (keys := tmp_path_factory.mktemp("keys") / "keys").write_text(KEYS)
    options = ("--keys-file", keys, "--workers", 2, "--access-log")
    with serving(bundle, *options, env=os.environ | {"HOPLANE_API_KEYS": f"{SLOW} read 0.2"}) as up:
        wait_for(lambda: up[1]().count("startup complete") == 2)
        yield up


def test_each_scope_allows_its_own_calls(guarded, bundle):
    calls = {
        "predict": lambda client: client.predict([1]),
        "report": lambda client: client.report(),
        "update": lambda client: client.update(),
        "feedback": lambda client: client.feedback([1], [0]),
        "roll_out": lambda client: client.roll_out(bundle),
    }
    allowed = {READER: {"predict", "report"}, WRITER: {"update", "feedback"}, ADMIN: set(calls)}
    for key in (*allowed, "", READER[:-1]):
        with Client(guarded[0], model="shop", api_key=key) as client:
            for name, call in calls.items():
                if name in allowed.get(key, ()):
                    call(client)
                    continue
                with pytest.raises(Forbidden if key in allowed else Unauthorized):
                    call(client)


def test_only_health_and_the_documents_need_no_key(guarded):
    for path in ("/healthz", "/readyz", "/docs", "/openapi.json"):
        assert httpx.get(guarded[0] + path).status_code == 200
    for path in ("/metrics", "/v1/models", "/v1/models/none", "/nothing"):
        response = httpx.get(guarded[0] + path)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_a_rate_is_shared_by_the_workers(guarded):
    refusals = []
    for _ in range(12):
        with Client(guarded[0], model="shop", api_key=SLOW, retries=0) as client:
            try:
                client.predict([1])
            except RateLimited as error:
                refusals.append(error.retry_after)
    assert len(refusals) == 11
    assert 1 <= min(refusals) <= max(refusals) <= 5


def test_logs_are_json_with_request_ids_and_without_keys_or_forged_lines(guarded):
    url, log = guarded
    headers = {"Authorization": f"Bearer {READER}", "X-Request-Id": "trace-7"}
    assert (
        httpx.post(url + PREDICT, json={"nodes": ["a\nb"]}, headers=headers).headers["X-Request-Id"]
        == "trace-7"
    )
    odd = httpx.get(
        f"{url}/v1/models/%0a{ADMIN}?key={ADMIN}", headers=headers | {"X-Request-Id": '"} x'}
    )
    wait_for(lambda: odd.headers["X-Request-Id"] in log())
    entries = [json.loads(line) for line in log().partition("Serving shop\n")[2].splitlines()]
    (traced,) = (entry for entry in entries if entry.get("request_id") == "trace-7")
    assert (traced["status"], traced["code"], traced["model"]) == (400, "unknown_node", "shop")
    assert "0123456789abcdef" not in log()


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", PREDICT),
        ("POST", "/v1/models/shop/feedback"),
        ("PUT", "/v1/models/shop"),
        ("GET", "/metrics"),
    ],
)
def test_without_keys_no_web_page_is_served(url, method, path):
    for headers in ({"Origin": "https://example.com"}, {"Host": "example.com"}):
        assert httpx.request(method, url + path, content="{}", headers=headers).status_code == 403
    own = httpx.request(method, url + path, content="{}", headers={"Origin": url})
    assert own.status_code in (200, 400)


def test_endless_headers_are_cut_off(url):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=10) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"a" * 70_000)
        with suppress(ConnectionResetError):
            assert b"over the limit" in connection.recv(1_000)


@pytest.mark.parametrize(
    "text",
    [
        KEYS.replace("\n", "\r\n"),
        "\ufeff" + KEYS,
        KEYS.replace(" write", "\tWrite "),
        f"{READER};{WRITER},write; {ADMIN} admin",
    ],
)
def test_a_keys_file_as_people_save_it(tmp_path, text):
    (clean := tmp_path / "clean").write_text(KEYS)
    (saved := tmp_path / "saved").write_bytes(text.encode())
    assert load_keys(saved) == load_keys(clean)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("secret", "line 1: a key is 16"),
        (f"\n{READER} reed", "line 2: scopes are"),
        (f"{READER},{WRITER}", "line 1: scopes are"),
        (f"{READER} read 0", "above 0"),
        (f"{READER}\n{READER} admin", "listed twice"),
        ("# none yet", "holds no key"),
    ],
)
def test_a_bad_keys_file_is_named_without_quoting_it(tmp_path, text, cause):
    (path := tmp_path / "keys").write_text(text)
    with pytest.raises(KeysError, match=cause) as raised:
        load_keys(path)
    assert "0123456789" not in str(raised.value)


def test_keys_and_no_auth_do_not_go_together(bundle):
    result = hoplane("serve", bundle, "--no-auth", env=os.environ | {"HOPLANE_API_KEYS": READER})
    assert "--no-auth makes no sense" in result.stderr
