"""Find out what is wrong with a tensor. A finding is stated once the whole tensor bears it out."""
