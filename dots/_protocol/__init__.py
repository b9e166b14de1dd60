"""What the Commander and its peers say to each other, and the limits that both keep."""
