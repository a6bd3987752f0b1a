"""The one trainer that every method uses."""
