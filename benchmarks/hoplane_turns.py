"""Hoplane's engine, through its public call, without reuse: its widest and narrowest variants.

python hoplane_turns.py BUNDLE
"""

import sys

from hoplane_engine import Engine
from turns import take_turns

if __name__ == "__main__":
    engine = Engine.open(sys.argv[1], reuse_megabytes=0)
    take_turns(
        engine.graph.nodes.count,
        {
            variant: lambda variant=variant: lambda nodes: engine.predict(nodes, variant).logits
            for variant in (engine.variants[0], engine.variants[-1])
        },
    )
