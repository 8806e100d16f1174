"""What every layer uses, and what knows nothing of samples or galleries' rules."""
