"""One module per data set layout. Each locates the files and returns a `DatasetIndex`."""
