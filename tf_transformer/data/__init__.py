"""From a corpus to batches: tokenised once, shuffled whole, cut by tokens, packed into rows."""

from tf_transformer.data.dataset import make_dataset

__all__ = ["make_dataset"]
