"""Mixed-precision training on CPUs that have bfloat16 instructions."""

import torch

# Emulated bfloat16 is several times slower than float32.
_HAS_BFLOAT16 = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
COMPUTE_DTYPE = torch.bfloat16 if _HAS_BFLOAT16 else torch.float32


def to_compute_dtype(inputs: torch.Tensor) -> torch.Tensor:
    """GPU tensors stay in float32, since these small networks are not the bottleneck there."""
    return inputs.to(COMPUTE_DTYPE) if inputs.is_cpu else inputs


def autocast_context() -> torch.autocast:
    """For the networks' matrix products in training. The exported file is float32 throughout."""
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.bfloat16 == COMPUTE_DTYPE)
