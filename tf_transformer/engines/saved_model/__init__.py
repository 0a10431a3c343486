"""The SavedModel, for TF Serving: its writer, and the engine that runs it."""
