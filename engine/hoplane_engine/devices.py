"""From `--device` to a back end. Only a machine with NVIDIA's driver pays for importing torch."""

import ctypes
import logging
import os
import re
import reprlib

from hoplane_engine.backend import Backend
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.errors import DeviceError

_DEVICE = re.compile(r"auto|cpu|cuda(:[0-9]{1,4})?")


def find_devices(device: str) -> list[str]:
    """The CPU, or each GPU that `device` allows."""
    if not _DEVICE.fullmatch(wanted := device.strip().lower()):
        raise DeviceError(f"--device must be auto, cpu, cuda or cuda:N, not {reprlib.repr(device)}")
    if wanted == "cpu":
        return ["cpu"]
    count, cause = _count_gpus()
    gpus, (_, _, index) = [f"cuda:{index}" for index in range(count)], wanted.partition(":")
    if not gpus and wanted != "auto":
        raise DeviceError(f"--device {wanted} needs a GPU, but {cause}. Pass --device cpu")
    if index and int(index) >= count:
        raise DeviceError(f"there is no {wanted}; this machine has {', '.join(gpus)}")
    return [gpus[int(index)]] if index else gpus or ["cpu"]


def open_backend(
    device: str | None = None, threads: int | None = None, cache_megabytes: float = 0
) -> Backend:
    """On the first of `find_devices`. The default is the variable HOPLANE_DEVICE, or else auto."""
    device = device or os.environ.get("HOPLANE_DEVICE") or "auto"
    kind, _, index = find_devices(device)[0].partition(":")
    if kind == "cpu":
        return CpuBackend(threads)
    from hoplane_engine.cuda.backend import CudaBackend
    from hoplane_engine.cuda.card import Card

    try:
        return CudaBackend(Card(int(index)), cache_megabytes)
    except DeviceError as error:
        if device.strip().lower() != "auto":
            raise
        logging.getLogger("hoplane").warning("Using the CPU, since %s", error)
        return CpuBackend(threads)


def _count_gpus() -> tuple[int, str]:
    """Also say why there is none."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0, "NVIDIA's driver is not installed"
    import torch

    if torch.version.cuda is None:
        return 0, f"torch {torch.__version__} was built without CUDA"
    return torch.cuda.device_count() if torch.cuda.is_available() else 0, "torch can use none"
