"""A static folder that translates in a browser, with a TFLite export of fixed shapes."""
