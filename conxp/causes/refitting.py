"""A head's last layer, fitted again from the user's own weights."""

import numpy as np
import torch
from torch import Tensor, nn

from conxp.errors import ConxpError
from conxp.oracles.logits import Head

PENALTY = 200.0
"""On the change of the weights, for features scaled to a mean square of 1."""
TRUST = 30.0
"""On the logarithm of the multiple. The training images would drive it up: the head knows them by heart."""
STEPS = 60
RULED_OUT = 1e4


def last_layer(head: Head) -> tuple[nn.Module, nn.Linear]:
    """The layers before it, and itself."""
    *before, last = list(head) if type(head) is nn.Sequential else [head]
    if type(last) is not nn.Linear:
        raise ConxpError("A fix refits the head's last linear layer, and this head does not end in one.")
    return nn.Sequential(*before), last


def refit(
    inputs: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    layer: nn.Linear,
    start: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A new weight and bias for `layer`, by logistic regression that stays near a multiple of `start`.

    Classes with no images keep what they had. A layer with no bias, like CLIP's class vectors, gets none.
    """
    mean, scale, bias = inputs.mean(0), np.sqrt(inputs.var(0).mean()) or 1.0, layer.bias.numpy()
    # With no bias, an input's length along the mean stands in for the constant.
    along = np.zeros_like(mean) if bias.any() else mean / (mean @ mean)
    constant, present = inputs @ along + bias.any(), np.unique(labels)
    recentring = (layer.weight.numpy() - start) @ mean
    logits = inputs @ start.T + np.outer(constant, recentring) + bias.clip(min=bias.max() - RULED_OUT)
    spread = float(np.median(abs(logits[:, present] - logits[:, present].mean(1, keepdims=True)))) or 1.0
    terms = np.c_[(inputs - np.outer(constant, mean)) / scale, constant]
    points, known, weights = (torch.tensor(of).float() for of in (terms, logits / spread, counts))
    change, growth = (
        torch.zeros(len(present), terms.shape[1], requires_grad=True),
        torch.zeros((), requires_grad=True),
    )
    optimiser = torch.optim.LBFGS(
        [change, growth], max_iter=STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        scores = (growth.exp() * known).index_add(1, torch.tensor(present), points @ change.T)
        misfit = nn.functional.cross_entropy(scores, torch.tensor(labels), reduction="none") @ weights
        total = (
            misfit + PENALTY / 2 * change[:, :-1].square().sum() + TRUST * growth.square()
        ) / weights.sum()
        total.backward()
        return total

    with torch.enable_grad():
        optimiser.step(loss)
    # Back in the logits' own units, so that the classes that were left alone still compare.
    fitted = change.detach().double().numpy() * spread / float(growth.detach().exp())
    weight, added = start.copy(), fitted[:, :-1] / scale
    weight[present] += added
    recentring[present] += fitted[:, -1] - added @ mean
    return weight + np.outer(recentring, along), bias + recentring * bias.any()
