"""Dynamic int8 quantization of linear layers, for prediction on a CPU."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from foldstack.errors import FoldstackError

MAX_WEIGHT_LEVEL = 63
"""Weights use 7 bits: without VNNI, a processor adds pairs of products in 16 bits, which would overflow with 8."""
MAX_INPUT_LEVEL, INPUT_ZERO_POINT = 127, 128
TOKEN_COUNT_MULTIPLE = 32
"""oneDNN compiles a kernel for each token count, which takes longer than running it, so counts are rounded up."""


class Int8Linear:
    """Replaces `nn.Linear.forward`. Scales are per token, so a row's result is independent of its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        weight = layer.weight.detach()
        self.scales = _get_max_magnitudes(weight).squeeze(1) / MAX_WEIGHT_LEVEL
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.weight = torch.ops.onednn.qlinear_prepack((weight / self.scales[:, None]).round().to(torch.int8), None)
        self.bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        self.offset = torch.tensor(INPUT_ZERO_POINT + 0.5)  # The conversion to integers truncates.

    def __call__(self, states: Tensor) -> Tensor:
        inputs = states.flatten(0, -2).float()
        input_scales = _get_max_magnitudes(inputs) / MAX_INPUT_LEVEL
        token_count, width = inputs.shape
        quantized = torch.empty(token_count + -token_count % TOKEN_COUNT_MULTIPLE, width, dtype=torch.uint8)
        # A direct conversion from float32 to uint8 is three times slower.
        quantized[:token_count] = torch.addcmul(self.offset, inputs, input_scales.reciprocal()).to(torch.int16)
        operands = quantized, 1.0, INPUT_ZERO_POINT, self.weight, self.scales, self.zero_points
        product = torch.ops.onednn.qlinear_pointwise(*operands, None, 1.0, 0, torch.float32, "none", [], "")
        product = product[:token_count]
        return torch.addcmul(self.bias, product, input_scales, out=product).unflatten(0, states.shape[:-1])


def _get_max_magnitudes(matrix: Tensor) -> Tensor:
    """(rows, columns) -> (rows, 1)."""
    return torch.maximum(matrix.amax(1, keepdim=True), -matrix.amin(1, keepdim=True)).clamp(min=1e-12)


def is_supported() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def quantize_layers(layers: Iterable[nn.Module]) -> None:
    """Make every `nn.Linear` in `layers` compute in int8, from a snapshot of its current weights."""
    if not is_supported():
        raise FoldstackError("int8 requires an Intel or AMD processor with AVX2. Predict without int8.")
    for layer in layers:
        for module in layer.modules():
            if isinstance(module, nn.Linear):
                module.forward = Int8Linear(module)  # type: ignore[assignment]
