"""The loss of connectionist temporal classification, in operators that autograd can follow."""

import math
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

#: The logarithm of no chance. An infinite one would make the gradients NaN.
_NEVER = -1e30


def ctc_loss(
    log_chances: Any, targets: Any, lengths: Any, target_lengths: Any, blank: int = 0, zero_infinity: bool = False
) -> tuple[Any, Any]:
    """Returns each sample's loss; and in place of PyTorch's table, which only its own gradient reads, nothing."""
    lengths, counts = (torch.as_tensor(each).reshape(-1, 1).long() for each in (lengths, target_lengths))
    if not len(lengths) == len(counts) == log_chances.shape[1] or lengths.max() > len(log_chances):
        raise RuntimeError("ctc_loss needs one length and one target length for each sample, within the input")
    if targets.ndim == 1:
        targets = pad_sequence(targets.split(counts.flatten().tolist()), batch_first=True)
    targets = targets.long().masked_fill(torch.arange(targets.shape[1]) >= counts, blank)

    # A path goes through the labels, with a blank before, between and after them.
    states = targets.new_full((len(targets), 2 * targets.shape[1] + 1), blank)
    states[:, 1::2] = targets
    cannot_skip = states == pad(states, (2, 0), value=blank)[:, :-2]
    paths = log_chances.new_full(states.shape, _NEVER)
    paths[:, 0] = 0
    for time, emitted in enumerate(log_chances.gather(2, states.expand(len(log_chances), -1, -1))):
        before = pad(paths, (2, 0), value=_NEVER)
        ways = torch.stack([paths, before[:, 1:-1], before[:, :-2].masked_fill(cannot_skip, _NEVER)])
        paths = torch.where(time < lengths, ways.logsumexp(0) + emitted.clamp_min(_NEVER), paths)

    ends = pad(paths, (1, 0), value=_NEVER).gather(1, torch.cat([2 * counts, 2 * counts + 1], 1))
    # PyTorch's gradient also has the chances themselves, which a log-softmax before it takes away again.
    mass = (log_chances.exp().sum(2).T * (torch.arange(len(log_chances)) < lengths)).sum(1)
    losses = (mass - mass.detach()) - ends.logsumexp(1)
    return losses.masked_fill(losses > -_NEVER / 2, math.inf), log_chances.new_empty(0)
