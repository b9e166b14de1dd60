"""Keys: what makes two calls the same call, in any process on any machine."""
