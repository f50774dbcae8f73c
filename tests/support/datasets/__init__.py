"""Writers of miniature datasets in each dataset's real layout."""
