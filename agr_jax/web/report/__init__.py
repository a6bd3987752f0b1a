"""One offline HTML page for a run or a sweep."""
