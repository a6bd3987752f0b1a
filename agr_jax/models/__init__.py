"""What can be explained: the default model, trained players, and models from elsewhere."""
