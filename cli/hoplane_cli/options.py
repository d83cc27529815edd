"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder that `build` wrote.")]
Threads = Annotated[
    int | None,
    Option(
        min=1,
        max=1024,
        envvar="HOPLANE_THREADS",
        help="Threads for each worker. [default: the cores, shared among the workers]",
    ),
]
Device = Annotated[
    str, Option(envvar="HOPLANE_DEVICE", help="auto (a GPU if there is one), cpu, cuda or cuda:N.")
]
DeviceCache = Annotated[
    int,
    Option(
        min=0,
        envvar="HOPLANE_DEVICE_CACHE",
        metavar="MB",
        help="GPU memory for the most-read feature rows, in each worker.",
    ),
]
Fanout = Annotated[
    str | None,
    Option(
        help="Neighbours sampled, the last layer first, or `all`. "
        "[default: 25,10; all with --model, or from 4 layers]"
    ),
]
Precision = Annotated[str | None, Option(help="[default: fp32,fp16]")]
ModelArgs = Annotated[
    str | None,
    Option(metavar="JSON", help="The model's constructor arguments that its weights cannot tell."),
]
CheckLogits = Annotated[
    Path | None, Option(help="Refuse unless every node gets these logits (.npy or .pt).")
]
Encoding = Annotated[str | None, Option(help="Of delimited files. [default: UTF-8]")]
StateDir = Annotated[
    Path, Option(envvar="HOPLANE_STATE_DIR", help="Where updates are kept, without Redis.")
]
RedisUrl = Annotated[
    str | None, Option(envvar="HOPLANE_REDIS_URL", help="Keep updates here, for several replicas.")
]
RedisAssumeDurable = Annotated[
    bool,
    Option(
        "--redis-assume-durable",
        envvar="HOPLANE_REDIS_ASSUME_DURABLE",
        help="Accept a Redis whose settings cannot be read.",
    ),
]
