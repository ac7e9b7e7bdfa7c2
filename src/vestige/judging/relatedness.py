"""Whether two networks are related. What fools one then tends to fool the other (Ho et al., arXiv 2505.03519)."""

import torch.nn.functional as F
from torch import nn

LEAST_COSINE = 0.8


def relatedness(first: object, second: object) -> str | None:
    """What they share, as far as their weights can be seen."""
    if first is not None and first is second:
        return "weights"
    if not isinstance(first, nn.Module) or not isinstance(second, nn.Module):
        return None
    ours, theirs = ([weight for weight in each.parameters() if weight.ndim > 1] for each in (first, second))
    # Either may have a head of its own.
    pairs = list(zip(ours, theirs, strict=False))[: max(len(ours), len(theirs)) - 1]
    if any(
        a.shape == b.shape and F.cosine_similarity(a.flatten(), b.flatten(), 0) > LEAST_COSINE for a, b in pairs[:3]
    ):
        return "pretraining"
    is_alike = pairs and abs(len(ours) - len(theirs)) <= 1 and all(a.shape == b.shape for a, b in pairs)
    return "architecture" if is_alike else None
