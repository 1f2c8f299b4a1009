"""What `worldserve eval` measures in any world."""
