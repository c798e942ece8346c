"""Reads what `torch.save` writes, without torch and without running the file's code."""
