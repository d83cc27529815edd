"""What can be checked without a Docker engine."""

import json
import os
import shutil
import subprocess

import pytest

from hoplane_server.keys import parse_keys
from tests.support import ROOT, needs

SECRETS = {
    name: f"{index}123456789abcdef"
    for index, name in enumerate(
        ("HOPLANE_API_KEY", "SCRAPE_KEY", "REDIS_PASSWORD", "GRAFANA_PASSWORD")
    )
}


def compose_config(secrets):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    is_there = (
        shutil.which(program[0])
        and not subprocess.run([*program, "version"], capture_output=True).returncode
    )
    needs(is_there, "Docker Compose is not installed")
    command = [*program, "--env-file", os.devnull, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"]} | secrets
    return subprocess.run(
        command, cwd=ROOT / "docker", env=environment, capture_output=True, text=True
    )


def test_compose_publishes_on_loopback_and_mounts_what_exists():
    services = json.loads(compose_config(SECRETS).stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    mounts = [v for service in services.values() for v in service["volumes"] if v["type"] == "bind"]
    assert [(ROOT / "docker" / mount["source"]).exists() for mount in mounts] == [True] * 3
    keys = parse_keys(services["hoplane"]["environment"]["HOPLANE_API_KEYS"], "compose")
    assert [len(key.scopes) for key in keys] == [3, 1]


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_password(missing):
    result = compose_config({name: value for name, value in SECRETS.items() if name != missing})
    assert result.returncode
    assert missing in result.stderr


def test_the_dockerfile_passes_its_linter():
    needs(shutil.which("hadolint"), "hadolint is not installed")
    result = subprocess.run(
        ["hadolint", ROOT / "docker/Dockerfile"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
