"""schemathesis against our own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

from tests.support import serving


def test_schemathesis_finds_no_server_error(bundle, tmp_path):
    # Most requests name the served model, so that they reach its code.
    settings = """
        [parameters]
        "path.model" = "shop"
        "header.X-Min-Graph-Version" = "0"
        "header.X-Deadline-Ms" = "60000"
    """
    (tmp_path / "schemathesis.toml").write_text(settings)
    options = ["--checks", "not_a_server_error", "--max-examples", "30", "--seed", "0"]
    with serving(bundle) as (url, log):
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout
        assert "Traceback" not in log()
