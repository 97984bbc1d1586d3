"""In-memory tables of marks and ratings, and the comparison keys of their IDs."""
