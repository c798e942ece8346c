"""The layers. `tensorlib.nn` is their public place."""
