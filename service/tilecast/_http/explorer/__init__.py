"""The layout explorer: the page's files, and what the server works out for it."""
