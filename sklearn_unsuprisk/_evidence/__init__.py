"""Score rows by fits that never saw them, and weigh alternatives by those scores."""
