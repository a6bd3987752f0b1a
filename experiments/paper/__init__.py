"""The tables of the AGR paper, and our studies on its tasks."""
