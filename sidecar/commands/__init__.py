"""What the commands other than `serve` do. `cli` holds their flags."""
