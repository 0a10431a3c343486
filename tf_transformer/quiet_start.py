"""Importing this loads TensorFlow without the lines that it prints before it reads its log level.

Ruff sorts it before all other imports, so it comes before TensorFlow and Keras in any file.
"""

from tf_transformer import runtime

runtime.load_tensorflow()
