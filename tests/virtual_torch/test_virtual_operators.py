"""A sample of the sweep in benchmarks/virtual_gpu.py, and the operators that need special care."""

import random

import pytest

from torch_sweep import compare, operators

OPERATORS = operators()
SPECIAL = """nonzero unique unique_consecutive bincount repeat_interleave masked_select isin mode
    matrix_exp ldexp logaddexp2 searchsorted bucketize linalg.qr linalg.eig linalg.lstsq
    linalg.svd fft.rfftn index_put nn.functional.embedding_bag nn.functional.ctc_loss
    nn.functional.logsigmoid nn.functional.batch_norm nn.functional.conv_transpose2d
    nn.functional.scaled_dot_product_attention nn.functional.rms_norm"""
REFUSED = ("sparse", "to_sparse", "jiterator", "linalg.lu")
ORDINARY = sorted(name for name in OPERATORS if not name.startswith(REFUSED))
SAMPLE = {*random.Random(0).sample(ORDINARY, 100), *set(SPECIAL.split()) & set(OPERATORS)}


@pytest.mark.parametrize("name", sorted(SAMPLE))
def test_it_gives_the_cpus_values_forward_and_backward(name):
    assert compare(OPERATORS[name], most_samples=25) in ("same", "random")


@pytest.mark.parametrize("name", ["to_sparse", "jiterator_unary", "linalg.lu_factor"])
def test_what_cannot_be_computed_is_refused(name):
    assert compare(OPERATORS[name]) == "refused"
