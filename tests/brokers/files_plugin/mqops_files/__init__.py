"""A broker plug-in in which each topic is a file, with one message on each line."""
