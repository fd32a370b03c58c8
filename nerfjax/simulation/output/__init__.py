"""What `simulate` writes: a data set, a video and a report for each variant."""
