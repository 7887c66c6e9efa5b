"""Each reader turns one format into a `Table` or `Arrays`. `formats.py` lists them."""
