"""Models as files: `save` and `load`. docs/saving.md defines the format."""
