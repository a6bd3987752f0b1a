"""Seeds by a grid of settings: the members, two ways to train them, and their summary."""
