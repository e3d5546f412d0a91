"""One read of the data, summed over blocks of rows, for each kind of storage."""
