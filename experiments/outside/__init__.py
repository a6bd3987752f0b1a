"""Explaining models from elsewhere, beside other libraries that do."""
