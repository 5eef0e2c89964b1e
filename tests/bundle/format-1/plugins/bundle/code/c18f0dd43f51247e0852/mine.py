import torch

from foldstack.nn.pooling import segment_mean


class Spread(torch.nn.Module):
    """The standard deviation of each row's tokens: (tokens, width) -> (rows, width)."""

    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(width))

    def forward(self, states, row_of_token, rows):
        mean = segment_mean(states, row_of_token, rows)
        return self.gain * (segment_mean((states - mean[row_of_token]) ** 2, row_of_token, rows) + 1e-6).sqrt()


def worst_error(labels, scores):
    return abs(labels - scores).max()


worst_error.greater_is_better = False
