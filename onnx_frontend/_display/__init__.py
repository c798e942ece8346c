"""Plans, profiles, tables and progress, for people to read."""
