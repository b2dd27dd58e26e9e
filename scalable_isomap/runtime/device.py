"""Opening a PyTorch device, and copying arrays to it."""

from functools import cache
from typing import Any

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array


def open_device(name: str) -> Any:
    """Return the PyTorch device `name`, or raise InputError if it is not available."""
    try:
        import torch
    except ImportError as error:
        raise InputError(
            f"{format_option('device', name)} needs PyTorch; install the [gpu] extra, or leave "
            f"out {format_option('device')}"
        ) from error
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"{format_option('device', name)} is not available ({cause}); "
            f"leave out {format_option('device')}"
        ) from error


def get_free_device_memory(device: Any) -> float | None:
    """Return the free bytes on `device`, or None if it has no memory of its own."""
    import torch

    if device.type == "cuda":
        return float(torch.cuda.mem_get_info(device)[0])
    if device.type == "mps":
        return float(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return None


def upload_array(values: Array, device: Any) -> Any:
    """Return `values` as a tensor on `device`. On CUDA the copy overlaps other threads' kernels."""
    import torch

    if device.type != "cuda":
        return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device)
    dtype = torch.from_numpy(np.empty(0, values.dtype)).dtype
    staged = torch.empty(values.shape, dtype=dtype, pin_memory=True)
    np.copyto(staged.numpy(), values)
    compute_stream = torch.cuda.current_stream(device)
    copy_stream = _get_copy_stream(device)
    with torch.cuda.stream(copy_stream):
        tensor = staged.to(device, non_blocking=True)
        copy_stream.record_event().synchronize()
    tensor.record_stream(compute_stream)  # or a later upload could reuse it while it is being read
    return tensor


@cache
def _get_copy_stream(device: Any) -> Any:
    import torch

    return torch.cuda.Stream(device)
