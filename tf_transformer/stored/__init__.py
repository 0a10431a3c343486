"""What a model or an export is on disk, apart from its weights. No TensorFlow is needed."""
