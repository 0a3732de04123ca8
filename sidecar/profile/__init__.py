"""What follows from the rules, the engine, the model and the caller, worked out once."""
