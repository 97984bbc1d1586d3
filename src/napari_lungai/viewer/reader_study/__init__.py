"""The windows in which a reader study is read and adjudicated."""
