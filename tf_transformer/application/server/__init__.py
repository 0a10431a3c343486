"""The HTTP server behind `tf-transformer serve`. It needs no TensorFlow.

`app` receives a request and gives it a thread. There `libretranslate` or `tf_serving` reads it and
translates it with a `Job` from `service`, as `Translator` would. Only the calls to the model are
shared: `batching` merges those of all requests, and runs them on one thread for short requests
and one for long ones.
"""
