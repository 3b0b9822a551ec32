"""A bundle: the folder that an export writes, and every other command reads."""
