"""CPU versions of the fused attention ops. Their arguments are named as in PyTorch's schemas."""

from typing import Any

import torch

from pytest_halprof.virtual_gpu.torch import randomness

aten = torch.ops.aten
_ROWS_ALIGNED_TO = 32


class _Attention:
    def __init__(self, inputs: Any, bias: Any, dropout: float, causal: bool, scale: Any) -> None:
        self.query, self.key, self.value = self._inputs = inputs
        self._bias, self._dropout, self._is_causal = bias, dropout, causal
        self._scale = self.query.shape[-1] ** -0.5 if scale is None else scale
        self._groups = self.query.shape[1] // max(self.key.shape[1], 1)
        self.diagonal = 0

    def _fits_cpu_kernel(self) -> bool:
        """That kernel is faster, and does not hold all the scores at once."""
        is_plain = not (self._dropout or (self.diagonal and self._is_causal))
        has_one_width = self.query.shape[-1] == self.value.shape[-1]
        return is_plain and has_one_width and all(x.numel() for x in self._inputs)

    def forward(self, seed: int) -> Any:
        """The output, and the logarithm of each row's sum."""
        if self._fits_cpu_kernel():
            return aten._scaled_dot_product_flash_attention_for_cpu(
                *self._inputs, 0.0, self._is_causal, attn_mask=self._bias, scale=self._scale
            )
        scores = self._scores()
        weights = aten._safe_softmax(scores, -1) * self._kept(scores, seed)
        return weights @ self._for_each_head(self.value), scores.logsumexp(-1)

    def backward(self, grad: Any, out: Any, sums: Any, seed: int, for_bias: bool) -> Any:
        if self._fits_cpu_kernel() and not for_bias:
            # The kernel ignores the strides of `sums`, and assumes those that it gives them.
            sums = sums[..., : out.shape[2]].transpose(1, 2).contiguous().transpose(1, 2)
            grads = aten._scaled_dot_product_flash_attention_for_cpu_backward(
                *(grad, *self._inputs, out, sums, 0.0, self._is_causal),
                attn_mask=self._bias,
                scale=self._scale,
            )
            return *grads, None
        weights = aten._safe_softmax(self._scores(), -1)
        kept = self._kept(weights, seed)
        of_weights = grad @ self._for_each_head(self.value).mT * kept
        of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
        return (
            of_scores @ self._for_each_head(self.key) * self._scale,
            self._for_each_group(of_scores.mT @ self.query * self._scale),
            self._for_each_group((weights * kept).mT @ grad),
            of_scores if for_bias else None,
        )

    def _scores(self) -> Any:
        scores = self.query @ self._for_each_head(self.key).mT * self._scale
        if self._bias is not None:
            scores += self._bias
        if self._is_causal:
            is_later = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(self.diagonal + 1)
            scores.masked_fill_(is_later, -torch.inf)
        return scores

    def _kept(self, scores: Any, seed: int) -> Any:
        if not self._dropout:
            return 1
        share, generator = 1 - self._dropout, torch.Generator("cpu").manual_seed(seed)
        return scores.new_empty(scores.shape).bernoulli_(share, generator=generator) / (share or 1)

    def _for_each_head(self, tensor: Any) -> Any:
        return tensor.repeat_interleave(self._groups, 1) if self._groups > 1 else tensor

    def _for_each_group(self, tensor: Any) -> Any:
        return tensor.unflatten(1, (-1, self._groups)).sum(2) if self._groups > 1 else tensor


def _flash(inputs: Any, dropout: float, is_causal: bool, scale: float | None) -> _Attention:
    attention = _Attention(inputs, None, dropout, is_causal, scale)
    # Its causal mask ends in the lower right corner.
    attention.diagonal = attention.key.shape[2] - attention.query.shape[2]
    return attention


def flash(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    if return_debug_mask:
        raise NotImplementedError("there is no debug mask")
    seed = randomness.generator().initial_seed()
    out, sums = _flash((query, key, value), dropout_p, is_causal, scale).forward(seed)
    return out, sums, None, None, None, None, torch.tensor([seed, 0]), None, None


def flash_backward(*args: Any, scale: float | None = None) -> Any:
    grad, *inputs, out, sums, _, _, _, _, dropout, is_causal, state, _ = args
    seed = int(state.view(torch.int64).flatten()[0]) if dropout else 0
    return _flash(inputs, dropout, is_causal, scale).backward(grad, out, sums, seed, False)[:3]


def efficient(
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    seed = randomness.generator().initial_seed()
    out, sums = _Attention((query, key, value), attn_bias, dropout_p, is_causal, scale).forward(
        seed
    )
    sums = aten.constant_pad_nd(sums, (0, -sums.shape[-1] % _ROWS_ALIGNED_TO))
    return out, sums if compute_log_sumexp else None, torch.tensor(seed), None


def efficient_backward(*args: Any, scale: float | None = None) -> Any:
    grad, *inputs, bias, out, sums, seed, _, dropout, wanted = args[:11]
    attention = _Attention(inputs, bias, dropout, any(args[11:]), scale)
    return attention.backward(grad, out, sums, int(seed) if dropout else 0, wanted[3])
