import numpy as np
import torch

import gpu_bench
import gpu_peers


def test_the_baselines_compute_pygs_forward_pass(card, tiny):
    bundle, nodes = tiny(), np.array([3, 47, 0])
    adjacency = bundle.adjacency("full")
    assert np.diff(adjacency.indptr).max() <= min(gpu_peers.FANOUT)
    peer = gpu_bench.make_peer(card, bundle, bundle.manifest.variants[0])
    calls = peer.gather_on_host, peer.resident_sampled_on_host, peer.resident_sampled_on_device
    answers = [call(nodes) for call in calls]
    (first, last), edge_index = peer._convs.cpu(), torch.from_numpy(adjacency.edge_index).long()
    expected = last(first(peer._host, edge_index).relu(), edge_index)[nodes].detach()
    torch.testing.assert_close(answers, [expected] * 3, atol=1e-4, rtol=0)


def test_the_benchmark_prints_a_row_for_each_case(card, tiny, monkeypatch, capsys):
    for name, value in {"_ROUNDS": 1, "_TURN_SECONDS": 0, "_COPIED_BYTES": 1_024}.items():
        monkeypatch.setattr(gpu_bench, name, value)
    card.runs_triton = lambda: False  # the interpreter would take most of the time
    gpu_bench.run(card, {"tiny": tiny()}, batches=[1, 4])
    assert capsys.readouterr().out.count("| tiny |") == 4
