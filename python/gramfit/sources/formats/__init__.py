"""Reading files. These modules need the io extra."""
