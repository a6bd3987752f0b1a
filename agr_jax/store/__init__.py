"""What a run folder holds, and how it is written so that nothing is lost."""
