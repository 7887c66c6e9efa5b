"""Results, and the forms that they take: a report, a CSV, JSON, a data frame and a chart."""
