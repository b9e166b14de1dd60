"""Fork, join and checkpoint, as programs and threads call them."""
