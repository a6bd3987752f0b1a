"""What all experiments share: the record, the runner, the result files and the corpora."""
