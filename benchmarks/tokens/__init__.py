"""The published token experiments, rerun through the real gateway with fixed scripts and no model."""
