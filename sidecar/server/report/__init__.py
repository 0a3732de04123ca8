"""What the sidecar says about itself: the log, metrics, status and captures."""
