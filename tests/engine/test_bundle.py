import json
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from hoplane_engine import Engine, mapping
from hoplane_engine.bundle import Bundle
from hoplane_engine.errors import BundleError
from hoplane_engine.manifest import identify


def reseal(folder, edit=lambda manifest: None):
    """Make the checksums fit again, so that only the deeper checks can notice."""
    manifest = json.loads((folder / "manifest.json").read_text())
    for name in manifest["files"]:
        manifest["files"][name] = xxhash.xxh3_128_hexdigest((folder / name).read_bytes())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest | {"bundle_id": identify(manifest)}))


def test_damage_to_any_file_is_refused_by_name(bundle_copy):
    rng = np.random.default_rng(0)
    for name in ["manifest.json", *Bundle.open(bundle_copy).manifest.files]:
        path = bundle_copy / name
        whole = path.read_bytes()
        flipped = [bytearray(whole) for _ in range(3)]
        for content, place in zip(flipped, (rng.integers(60), len(whole) // 2, -3), strict=True):
            content[place] ^= 0x41
        for content in (*flipped, whole[:-2], b""):
            path.write_bytes(content)
            with pytest.raises(BundleError, match=f"damaged at {name}"):
                Bundle.open(bundle_copy)
        path.unlink()
        with pytest.raises(BundleError, match=name):
            Bundle.open(bundle_copy)
        path.write_bytes(whole)


def test_a_newer_format_asks_for_an_upgrade(bundle_copy):
    (bundle_copy / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(BundleError, match=r"format 99.*Upgrade"):
        Engine.open(bundle_copy)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda m: m["variants"][0].update(columns=257), "wide"),
        (lambda m: m["variants"][0].update(table="tables/top32-fp32.npy"), "32 columns"),
        (lambda m: m["variants"][0].update(table="tables/gone.npy"), "missing"),
        (lambda m: m["variants"][0].update(weights="weights/gone.safetensors"), "missing"),
        (lambda m: m.update(num_nodes=9_000), "9000 nodes"),
        (lambda m: m["task"].update(classes=[0, 1]), "each class"),
        (lambda m: m["files"].update({"../outside.npy": ""}), "pattern"),
    ],
)
def test_a_manifest_that_does_not_fit_its_arrays_is_refused(bundle_copy, edit, cause):
    reseal(bundle_copy, edit)
    with pytest.raises(BundleError, match=cause):
        Engine.open(bundle_copy)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("adjacency/full.indices.npy", "outside the graph"),
        ("probe/sage-8x-fp16.npy", "sage-8x-fp16 does not reproduce the reference answers"),
    ],
)
def test_wrong_contents_are_refused_even_with_right_checksums(bundle_copy, name, cause):
    np.save(bundle_copy / name, np.load(bundle_copy / name) + 1)
    reseal(bundle_copy)
    with pytest.raises(BundleError, match=cause):
        Engine.open(bundle_copy)


@given(st.lists(st.integers(0, 40)))
def test_writes_are_whole_pages_and_lose_no_byte(sizes):
    content, writes = np.arange(sum(sizes)).astype(np.uint8), []
    with patch.object(mapping, "_HUGE_PAGE", 8):
        file = SimpleNamespace(write=lambda data: writes.append(bytes(data)))
        mapping.write_in_huge_pages(file, np.split(content, np.cumsum(sizes, dtype=int)))
    assert b"".join(writes) == content.tobytes()
    assert not any(len(data) % 8 for data in writes[:-1])
