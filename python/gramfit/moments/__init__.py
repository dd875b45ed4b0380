"""The moments of some rows, the passes that sum them, and their normal equations."""
