"""Files: snapshots as JSON, and the DOT dumps that the driver writes."""
