"""From a file to a `Table`: lines -> records -> layout -> columns."""
