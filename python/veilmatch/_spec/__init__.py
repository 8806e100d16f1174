"""The match rule: a metric, its thresholds, and the encoding that follows from them."""
