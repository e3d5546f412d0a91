"""Families: the likelihood of one row, in terms of its logits. A file for each."""
