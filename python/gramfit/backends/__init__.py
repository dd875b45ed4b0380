"""The two back ends, and the choice between them."""
