import json
import shutil

import pytest
import torch

from scripts import golden_cases, regen_reference
from scripts.regen_reference import MANIFEST, ROOT, check, main
from tests.compiling import graphs, kernel  # noqa: F401

GOLDENS = ROOT / "reference_outputs"
SMALLEST = "attention_2d_output.pth"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the goldens, with only the quickest case in use."""
    monkeypatch.setattr(regen_reference, "CASES", {SMALLEST: golden_cases.CASES[SMALLEST]})
    return shutil.copytree(GOLDENS, tmp_path / "goldens")


def run(folder, *arguments):
    return main([*arguments, "--dir", str(folder)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_outputs_match_the_goldens():
    assert check(GOLDENS) == []
    assert sum(path.stat().st_size for path in GOLDENS.iterdir()) < 5e6


def test_the_longitude_mask_fails_every_golden(capsys):
    assert run(GOLDENS, "check", "--legacy-mask") == 1
    printed = capsys.readouterr().out
    assert all(f"FAILED: {name} differs" in printed for name in golden_cases.CASES)


@pytest.mark.usefixtures("graphs", "kernel")
def test_the_kernel_matches_a_golden_and_fails_it_under_the_longitude_mask(folder, capsys):
    assert run(folder, "check", "--compile", "--device", "cpu") == 0
    assert run(folder, "check", "--compile", "--device", "cpu", "--legacy-mask") == 1
    printed = capsys.readouterr().out
    assert printed.count("through the fused kernel: 1") == 2
    assert printed.count("FAILED") == printed.count(f"FAILED: {SMALLEST} differs") == 1


def test_weights_come_from_the_published_shake_128_stream():
    # The FIPS 202 example for the empty message starts 7f 9c 2b a4.
    expected = [(0x9C7F - 2**16) / 2**15, (0xA42B - 2**16) / 2**15]
    assert golden_cases.draw("", (2,)).tolist() == expected


def test_capturing_twice_gives_equal_tensors_whatever_the_seed(folder, capsys):
    captured = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        assert run(folder, "capture", "--device", "cpu") == 0
        captured.append(torch.load(folder / SMALLEST, weights_only=True))
    assert torch.equal(*captured)
    assert "moved by 0.0e+00" in capsys.readouterr().out
    assert check(folder) == []


def test_capture_refuses_what_disagrees_with_the_naive_attention(folder, capsys):
    before = contents(folder)
    assert run(folder, "capture", "--device", "cpu", "--legacy-mask") == 2
    assert "disagree with the naive" in capsys.readouterr().err
    assert contents(folder) == before


def test_an_altered_or_missing_golden_fails_and_is_not_made_again(folder):
    torch.save(torch.load(folder / SMALLEST, weights_only=True) + 1e-6, folder / SMALLEST)
    assert "altered" in check(folder)[0]
    (folder / SMALLEST).unlink()
    assert check(folder) == [f"{SMALLEST} is missing"]
    (folder / MANIFEST).unlink()
    assert run(folder, "check") == 1
    assert not {SMALLEST, MANIFEST} & contents(folder).keys()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_goldens_from_a_gpu_are_replaced_from_a_cpu_only_on_request(folder):
    manifest = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(manifest | {"device": "cuda"}))
    assert run(folder, "capture") == 2
    assert run(folder, "capture", "--device", "cpu") == 0
    assert json.loads((folder / MANIFEST).read_text())["device"] == "cpu"
