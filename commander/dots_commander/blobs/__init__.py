"""The Commander's side of blobs: storing them, finding their holders, and deleting them."""
