import subprocess
import sys
import zipfile

from tests.support import ROOT


def wheel(project, folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=project, check=True, capture_output=True)
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def test_the_wheel_holds_every_source_file(tmp_path):
    sources = [
        *ROOT.glob("*/hoplane_*/**/*.py"),
        *ROOT.glob("*/hoplane_*/py.typed"),
        *ROOT.glob("*/hoplane_*/*.html"),
        *ROOT.glob("*/hoplane_*/page/*"),
    ]
    expected = {"/".join(path.relative_to(ROOT).parts[1:]) for path in sources}
    with wheel(ROOT, tmp_path) as archive:
        assert {name for name in archive.namelist() if name.startswith("hoplane_")} >= expected
    assert len(expected) > 50


def test_the_sdk_alone_needs_httpx_and_pydantic(tmp_path):
    with wheel(ROOT / "client", tmp_path) as archive:
        archive.extractall(tmp_path)
    lines = next(tmp_path.glob("*.dist-info/METADATA")).read_text().splitlines()
    needs = [line.split()[1].split(">")[0] for line in lines if line.startswith("Requires-Dist")]
    assert needs == ["httpx", "pydantic"]
    assert (tmp_path / "hoplane_client/py.typed").exists()
