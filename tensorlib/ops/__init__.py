"""One module for each family of operations. Their public names are those of `tensorlib`."""
