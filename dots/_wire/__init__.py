"""The connection to the Commander, and the access file that opens it."""
