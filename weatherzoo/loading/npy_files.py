"""Read the `.npy` files of statistics and maps that come with other projects' weights."""

from pathlib import Path

import numpy as np

from weatherzoo.arguments import local_path


def read_array(
    path: Path, shape: tuple[int, ...], problems: list[str], positive: bool = False
) -> np.ndarray:
    """Read a `.npy` file as float32 of this shape, and check that its values are finite.

    Axes of length 1, as in (1, 69, 1, 1), are ignored. With `positive`, the values must be above 0.
    If anything is wrong, a message is appended to `problems` and an array of ones is returned, so
    that the caller can report all its problems together.
    """
    try:
        with local_path(path).open("rb") as file:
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
