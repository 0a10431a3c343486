"""The application: what makes a user's lines, documents and requests into work for an `Engine`.

It needs no TensorFlow, and the rest of the package, the core, never imports it.
`translation/job.py` does the work. The commands use it directly, and `translator.py` wraps it.
"""
