"""Records and utilities that every layer uses. This layer imports no other."""
