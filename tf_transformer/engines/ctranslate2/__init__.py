"""CTranslate2: its writer, and the engine that runs it without TensorFlow."""
