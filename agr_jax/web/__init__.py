"""What a browser shows: the report, the audit's page and the server."""
