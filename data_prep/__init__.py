"""How each corpus and vector file is made. Run a script with `python -m data_prep.NAME`."""
