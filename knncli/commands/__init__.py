"""One module for each command, with its options, its job and its result; and what they share."""
