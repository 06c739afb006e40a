"""From a request to loop nests. Pure: it sees no tensor data, and raises every refusal it can."""
