"""The machinery under the operations. Nothing here is public except through `tensorlib`."""
