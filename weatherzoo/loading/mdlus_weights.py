"""Translate the names and layouts of PhysicsNeMo's tensors into ours."""

import re
from collections.abc import Mapping

from torch import Tensor

MODALITIES = ("surface", "z", "r", "u", "v", "t")

# PhysicsNeMo's masks and indices are dropped, since we derive them from the sizes. Loading the
# masks would also bring back the seam in longitude.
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
    """Convert a state dict of PhysicsNeMo's Pangu or Fengwu into a state dict of our network.

    A name that is not known is kept, so that loading can report it.
    """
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
            # PhysicsNeMo's transposed convolution reads the skip connection last, and ours first.
            tensor = tensor.flatten(1).roll(len(tensor) // 2, 0).T
        elif "patchrecovery" in theirs:
            # PhysicsNeMo's bias has a value for each channel. Ours repeats it for a patch's cells.
            weight = state.get(theirs.removesuffix("bias") + "weight")
            if weight is not None:
                tensor = tensor.repeat_interleave(weight.shape[2:].numel())
        ours[name] = tensor
    return ours
