"""Studies: named variants × axes × seeds over one recipe."""
