"""Replays public chat templates through the sidecar. The templates come from their packages and are never kept here."""
