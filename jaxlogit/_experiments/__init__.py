"""Many fits at once: batches, resamples, paths and folds."""
