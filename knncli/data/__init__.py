"""From a registry name or a path to arrays."""
