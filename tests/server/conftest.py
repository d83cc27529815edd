import os
from dataclasses import replace

import numpy as np
import pytest

from hoplane_variants.data.dataset import from_arrays
from hoplane_variants.data.labels import Labels
from tests.support import HOSTILE, TEXT_KEY, build, serving, small_graph


@pytest.fixture(scope="session")
def text_url(tmp_path_factory):
    """With a key. `words` has HOSTILE text for ids and classes, and `tags` is multi-label."""
    folder, arrays = tmp_path_factory.mktemp("text"), small_graph()
    ids = [*HOSTILE, *(f"n{row}" for row in range(len(HOSTILE), len(arrays["y"])))]
    words = replace(from_arrays(arrays), ids=ids, labels=Labels(arrays["y"], HOSTILE))
    tags = arrays | {"y": np.stack([arrays["y"] == 0, arrays["y"] < 2], axis=1).astype(int)}
    bundles = [
        build(data, folder / name, epochs=30).path
        for name, data in (("words", words), ("tags", tags))
    ]
    with serving(*bundles, env=os.environ | {"HOPLANE_API_KEYS": TEXT_KEY}) as (url, log):
        yield url
        assert "Traceback" not in log()
