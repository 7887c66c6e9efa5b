"""From results or arrays to figures."""
