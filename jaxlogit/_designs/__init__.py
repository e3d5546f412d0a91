"""Designs: the linear map from parameters to logits, for each kind of X. A file for each."""
