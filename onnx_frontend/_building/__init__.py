"""What happens to a node as it is read: lowering, inference and folding."""
