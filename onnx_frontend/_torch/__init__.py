"""The `torch.compile` backend. Nothing else imports torch, and only torch imports this."""
