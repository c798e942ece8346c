/* Layers that read and write 8-bit activations. */
