"""Compare a tensor with a golden one: bring both to one layout, measure, and explain."""
