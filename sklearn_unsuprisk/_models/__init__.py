"""The kinds of model that can be post-tuned, behind one interface."""
