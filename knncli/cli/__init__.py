"""The `knn` process: its flags and help, config files of runs, and all that it writes."""
