"""Converts the NumPy arrays that the metrics accept."""

import numpy as np
import torch
from torch import Tensor

TensorOrArray = Tensor | np.ndarray


def find_device(*values: object) -> torch.device:
    """Returns the device of the first tensor among `values`, or the CPU if there is none."""
    for value in values:
        if isinstance(value, Tensor):
            return value.device
    return torch.device("cpu")


def convert_array(name: str, array: np.ndarray, device: torch.device) -> Tensor:
    """Shares the array's memory if it can. Copies a read-only, strided or byte-swapped array."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, whose mask would be ignored; use {name}.filled()"
        )
    try:
        native = np.require(array, array.dtype.newbyteorder("="), ["C", "ALIGNED", "WRITEABLE"])
        return torch.from_numpy(native).to(device)
    except TypeError:
        raise TypeError(f"{name} has dtype {array.dtype}, which torch does not have") from None
