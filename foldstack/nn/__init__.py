"""Encoders, heads and the training loop. Requires only torch, transformers and numpy, on Python 3.12 or later.

Bundles store weights under their `state_dict` keys, so the name of an attribute that holds a parameter or a buffer is
part of the bundle format. `tests/nn/test_stored_keys.py` pins every such key.
"""
