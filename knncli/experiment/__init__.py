"""Each job is a plan, which checks a spec against its data, and a `run` that gives a result."""
