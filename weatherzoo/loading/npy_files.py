"""Statistics and maps that come as `.npy` files beside foreign weights."""

from pathlib import Path

import numpy as np


def read_array(
    path: Path, shape: tuple[int, ...], problems: list[str], positive: bool = False
) -> np.ndarray:
    """Finite float32 values of this shape; what is wrong with them is added to `problems`.

    Axes of length 1, as in (1, 69, 1, 1), are ignored.
    """
    try:
        with path.expanduser().open("rb") as file:
            values = np.lib.format.read_array(file, allow_pickle=False).astype(np.float32)
    except OSError as error:
        problems.append(f"{path}: {error.strerror}")
    except (ValueError, TypeError):
        problems.append(f"{path} is cut short, or is not a .npy file of numbers")
    else:
        if values.squeeze().shape != tuple(size for size in shape if size != 1):
            problems.append(f"{path} has the shape {values.shape}, not {shape}")
        elif not np.isfinite(values).all():
            problems.append(f"{path} has values that are not finite")
        elif positive and values.min() <= 0:
            problems.append(f"{path} has values that are not positive")
        else:
            return values.reshape(shape)
    return np.ones(shape, np.float32)
