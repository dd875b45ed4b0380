"""The columns of any library as typed views: numbers, labels and times."""
