"""Whether a request thinks, how the model is told so, and for how long."""
