"""From a corpus to batches: tokenised once, shuffled whole, cut by tokens, packed into rows."""

import tf_transformer.quiet_start

from tf_transformer.data.dataset import make_dataset

__all__ = ["make_dataset"]
