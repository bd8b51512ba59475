import pytest

from tests.runtime.machines import CUDA_13
from weatherzoo.runtime.gpus import has_kernels

CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.mark.parametrize(
    ("built_for", "gpu", "runs"),
    [
        pytest.param(CUDA_13, (6, 1), False, id="GTX 1080"),
        pytest.param(CUDA_13, (7, 0), False, id="V100"),
        pytest.param(CUDA_13, (7, 5), True, id="T4"),
        pytest.param(CUDA_13, (8, 9), True, id="L40 runs sm_86"),
        pytest.param(CUDA_13, (8, 7), False, id="Jetson Orin"),
        pytest.param(CUDA_13, (13, 0), True, id="a later GPU compiles the PTX"),
        pytest.param(CUDA_12_6, (6, 1), True, id="GTX 1080 runs sm_60"),
        pytest.param(CUDA_12_6, (12, 0), False, id="RTX 5090"),
        (["sm_100a", "compute_90a"], (10, 3), False),
        (["sm_100f"], (10, 3), True),
        (["compute_100f"], (12, 0), False),
    ],
)
def test_which_gpus_a_build_has_kernels_for(built_for, gpu, runs):
    assert has_kernels(built_for, gpu) == runs
