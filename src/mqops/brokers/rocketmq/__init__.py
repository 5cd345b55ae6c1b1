"""Apache RocketMQ, through a small client of its remoting protocol."""
