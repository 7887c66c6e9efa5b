"""`knn tune`: `candidates` says what to try, `trials` scores it, `choice` picks, `plan` runs it all."""
