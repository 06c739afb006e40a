"""Each cast is written once, as an expression on bits, which every backend renders."""
