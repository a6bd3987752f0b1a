"""The output formats of the commands that write a row for each text."""
