"""tensorflow-text, which loads only beside the release of TensorFlow that it was built for."""

import tensorflow as tf

from tf_transformer.errors import UserError

try:
    import tensorflow_text
except (ImportError, tf.errors.NotFoundError) as error:
    release = ".".join(tf.__version__.split(".")[:2])
    raise UserError(
        f"tensorflow-text is missing, or does not fit TensorFlow {tf.__version__} ({error}). "
        f"Run: pip install --force-reinstall --no-deps 'tensorflow-text=={release}.*'"
    ) from None

__all__ = ["tensorflow_text"]
