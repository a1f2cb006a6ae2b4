"""How each kind of field starts, what a batch adds, how two merge, and its saved form."""
