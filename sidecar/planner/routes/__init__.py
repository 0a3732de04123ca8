"""Plans the routes whose replies are not parsed."""
