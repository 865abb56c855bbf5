"""What `analyze` does with time: its axis, its seasons, its trend and the naive forecast."""
