"""The attention variants of `doctor --full`, against their formulas taken a token at a time."""

import math

import numpy as np
import pytest
import torch

from draftgraph._doctor.suite import attention, models

HEADS, TOKENS, WIDTH = 6, 32, 16


@pytest.fixture
def qkv():
    torch.manual_seed(0)
    return tuple(torch.randn(3, 2, HEADS, TOKENS, WIDTH))


def direct(qkv, affinity, eps=0.0):
    """out_i = sum_j a_ij v_j / (sum_j a_ij + eps), with a = affinity(q_i, k_j, i, j), in fp64."""
    q, k, v = (each.double().numpy() for each in qkv)
    out = np.zeros_like(v)
    for batch, head, i in np.ndindex(*q.shape[:3]):
        weights = [affinity(q[batch, head, i], key, i, j) for j, key in enumerate(k[batch, head])]
        out[batch, head, i] = np.dot(weights, v[batch, head]) / (sum(weights) + eps)
    return out


def by_elu(q, k, *_):
    return np.where(q > 0, q + 1, np.exp(q)) @ np.where(k > 0, k + 1, np.exp(k))


def by_softmax(q, k, *_):
    return math.exp(q @ k / math.sqrt(WIDTH))


def by_features(features):
    def f(x):
        x = x / WIDTH**0.25
        return np.exp(features.double().numpy() @ x - x @ x / 2) / math.sqrt(len(features))

    return lambda q, k, *_: f(q) @ f(k)


def test_linear_attention_is_its_formula(qkv):
    expected = direct(qkv, by_elu, attention.EPS)
    np.testing.assert_allclose(attention.linear(*qkv), expected, atol=1e-5)


def test_its_sums_do_not_overflow_fp16(qkv):
    large = [(100 * each.abs()).half() for each in qkv]
    with torch.autocast("cpu", torch.float16):
        out = attention.linear(*large)
    np.testing.assert_allclose(out, direct(large, by_elu), rtol=2e-3)


@pytest.mark.parametrize("count", [8, 40])
def test_performer_is_its_formula_with_no_shift(qkv, count):
    features = attention.random_features(count, WIDTH)
    expected = direct(qkv, by_features(features))
    np.testing.assert_allclose(attention.performer(*qkv, features), expected, atol=2e-3)


def test_performer_approaches_softmax(qkv):
    mild = [qkv[0] / 2, qkv[1] / 2, qkv[2]]
    softmax = direct(mild, by_softmax)
    errors = [
        np.abs(
            attention.performer(*mild, attention.random_features(count, WIDTH)).numpy() - softmax
        )
        for count in (16, 256, 16384)
    ]
    few, more, many = (error.mean() for error in errors)
    assert many < more / 3 < few / 6
    assert many < 0.03 * np.abs(softmax).mean()


def test_features_are_gaussian_with_orthogonal_blocks():
    torch.manual_seed(0)
    features = attention.random_features(4096 * WIDTH, WIDTH)
    block = features[WIDTH : 2 * WIDTH]
    products = block @ block.T
    np.testing.assert_allclose(products, products.diag().diag(), atol=1e-4)
    np.testing.assert_allclose(features.reshape(-1, WIDTH, WIDTH).mean(0), 0, atol=0.07)
    np.testing.assert_allclose(features.T.cov(), np.eye(WIDTH), atol=0.03)


def test_local_global_is_a_window_in_two_thirds_of_the_heads(qkv):
    def in_window(q, k, i, j):
        return by_softmax(q, k) if j == 0 or abs(i - j) <= attention.WINDOW else 0

    features = attention.random_features(8, WIDTH)
    out = attention.local_global(*qkv, features)
    local, rest = [each[:, :4] for each in qkv], [each[:, 4:] for each in qkv]
    np.testing.assert_allclose(out[:, :4], direct(local, in_window), atol=1e-5)
    np.testing.assert_allclose(out[:, 4:], direct(rest, by_features(features)), atol=2e-3)


@torch.no_grad()
def test_svd_linear_is_linear_attention_over_truncated_projections():
    torch.manual_seed(0)
    bert, hidden = models.build("bert", torch.device("cpu")), torch.randn(2, TOKENS, 64)
    block = bert.base_model.encoder.layer[0].attention

    def projected(dense):
        dense.bias.normal_()
        u, s, vh = np.linalg.svd(dense.weight.double().numpy())
        rows = hidden.double() @ torch.tensor(u[:, :8] * s[:8] @ vh[:8]).T + dense.bias
        return rows.reshape(2, TOKENS, models.HEADS, -1).transpose(1, 2)

    qkv = [projected(dense) for dense in (block.self.query, block.self.key, block.self.value)]
    attention.install(bert, "svd-linear", 8)
    expected = direct(qkv, by_elu).transpose(0, 2, 1, 3).reshape(hidden.shape)
    np.testing.assert_allclose(block.self(hidden)[0], expected, atol=1e-4)
