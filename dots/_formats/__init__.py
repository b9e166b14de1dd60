"""What earlier releases stored, for a peer that is offered one of their results."""
