"""Where torch computes."""

import torch

from conxp.errors import ConxpError


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def find_device(name: torch.device | str | None) -> torch.device:
    try:
        return torch.empty(0, device=name).device if name else default_device()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ConxpError(
            f"The device {str(name)!r} is not available here. Use 'cpu', or 'cuda' on a GPU."
        ) from error
