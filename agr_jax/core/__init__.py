"""What every layer shares: documents, the error, the cache folder, and functions of arrays."""
