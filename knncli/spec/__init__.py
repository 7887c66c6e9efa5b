"""What users may ask for. Each option is declared once, for the command, configs and Python."""
