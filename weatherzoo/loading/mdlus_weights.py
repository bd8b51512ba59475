"""PhysicsNeMo's names and layouts of tensors, translated into ours."""

import re
from collections.abc import Mapping

from torch import Tensor

from weatherzoo.loading.mdlus import read_mdlus as read_mdlus

MODALITIES = ("surface", "z", "r", "u", "v", "t")

# Masks and indices follow from the sizes. Loading its masks would bring the seam back.
_DERIVED = re.compile(r"(attn_mask|earth_position_index|device_buffer)$")
_RENAMES = {
    r"^layer(\d)\.blocks": r"stage\1",
    r"^patchembed2d\.proj": "embed_surface",
    r"^patchembed3d\.proj": "embed_upper",
    r"^patchrecovery2d\.conv": "recover_surface",
    r"^patchrecovery3d\.conv": "recover_upper",
    r"^fuser\.blocks": "fuser",
    r"^(encoder_\w+)\.blocks\.": r"\1.stage1.",
    r"^(encoder_\w+)\.blocks_middle": r"\1.stage2",
    r"^(decoder_\w+)\.blocks_middle": r"\1.stage3",
    r"^(decoder_\w+)\.blocks\.": r"\1.stage4.",
    **{rf"^(en|de)coder_{name}\.": f"branches.{at}." for at, name in enumerate(MODALITIES)},
    r"patchembed2d\.proj": "embed",
    r"patchrecovery2d\.conv": "recover",
    r"downsample": "down",
    r"upsample\.linear1": "up.expand",
    r"upsample\.linear2": "up.mix",
    r"upsample": "up",
    r"\.norm1": ".attention_norm",
    r"\.norm2": ".mlp_norm",
    r"attn\.earth_position_bias_table": "attention.bias_table",
    r"attn\.qkv": "attention.qkv",
    r"attn\.proj": "attention.out",
    r"mlp\.(layers\.0|fc1)": "mlp_in",
    r"mlp\.(layers\.2|fc2)": "mlp_out",
}


def translate(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A state dict of its Pangu or Fengwu as one of our network. Unknown names pass through."""
    ours = {}
    for theirs, tensor in state.items():
        if _DERIVED.search(theirs):
            continue
        name = theirs
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if theirs.endswith("earth_position_bias_table") and tensor.ndim == 3:
            tensor = tensor.permute(1, 2, 0)
        elif "patchembed" in theirs and tensor.ndim > 1:
            tensor = tensor.flatten(1)
        elif "patchrecovery" in theirs and tensor.ndim > 1:
            # A transposed convolution, whose input has the skip connection last, not first.
            tensor = tensor.flatten(1).roll(len(tensor) // 2, 0).T
        elif (
            "patchrecovery" in theirs and (weight := state.get(theirs[:-4] + "weight")) is not None
        ):
            tensor = tensor.repeat_interleave(weight.shape[2:].numel())
        ours[name] = tensor
    return ours
