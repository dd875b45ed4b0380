"""Arrays, frames, batches and files, each as a Source of row blocks."""
