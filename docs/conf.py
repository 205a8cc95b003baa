"""Sphinx settings."""

import sklearn_unsuprisk

project = "sklearn-unsuprisk"
release = sklearn_unsuprisk.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
html_theme = "furo"
exclude_patterns = ["_build"]
myst_heading_anchors = 3
default_role = "literal"
# Inherited docstrings refer to labels in scikit-learn's own manual.
suppress_warnings = ["ref.ref"]

autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator,Module,_MetadataRequester,object",
    "exclude-members": "set_fit_request,set_partial_fit_request,set_score_request,set_output",
}
numpydoc_show_class_members = False
