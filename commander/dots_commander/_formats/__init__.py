"""What earlier releases stored. Only a state folder that has some of it imports this package."""
