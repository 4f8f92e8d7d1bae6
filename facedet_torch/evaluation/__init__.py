"""A folder for each protocol, with its metrics, its run and its report; and what they share."""
