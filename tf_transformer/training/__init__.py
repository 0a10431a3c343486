"""A run from start to end: `model.fit`, plus all that keeps it from being lost."""
