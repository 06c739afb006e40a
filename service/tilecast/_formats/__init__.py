"""File formats as bytes: headers are read and written here, and nothing is planned."""
