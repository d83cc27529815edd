"""Hoplane's engine, through its public call, without reuse.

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
            for variant in ("sage-1x-fp32", "sage-8x-fp16")
        },
    )
