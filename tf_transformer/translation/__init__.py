"""From lines to their translations, over any engine: find the spans, let the model try, check, and
repair what failed.
"""
